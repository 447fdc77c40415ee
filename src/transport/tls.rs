//! One connection's TLS, over byte buffers.

use super::{Fault, ServerTls};
use crate::access::api::Certificate;
use rustls::pki_types::{ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, ClientConnection, Connection};
use rustls::{HandshakeKind, ServerConnection};
use std::io::{BufRead, ErrorKind, Write};
use std::sync::Arc;
use x509_cert::der::Decode;

pub struct Tls(Connection);

impl Tls {
    pub fn new(server: &ServerTls) -> Result<Self, Fault> {
        Ok(Self::over(ServerConnection::new(server.current()).map_err(fault)?.into()))
    }

    pub fn client(config: Arc<ClientConfig>, name: ServerName<'static>) -> Result<Self, Fault> {
        Ok(Self::over(ClientConnection::new(config, name).map_err(fault)?.into()))
    }

    fn over(mut connection: Connection) -> Self {
        // The caller bounds what it gives at once.
        connection.set_buffer_limit(None);
        Self(connection)
    }

    pub fn is_handshaking(&self) -> bool {
        self.0.is_handshaking()
    }

    /// Whether the client's hello has been answered, and the handshake has not ended.
    pub fn is_mid_handshake(&self) -> bool {
        self.is_handshaking() && self.0.protocol_version().is_some()
    }

    /// Hands what `input` decrypts to on to `plain`. Returns whether the peer has closed.
    pub fn receive(
        &mut self,
        mut input: &[u8],
        mut plain: impl FnMut(&[u8]) -> Result<(), Fault>,
    ) -> Result<bool, Fault> {
        while !input.is_empty() {
            let was_handshaking = self.is_handshaking();
            self.0.read_tls(&mut input).map_err(fault)?;
            self.0.process_new_packets().map_err(explain)?;
            if was_handshaking && !self.is_handshaking() && self.resumes_past_expiry() {
                return Err(fault("it resumes a session whose client certificate has expired"));
            }
            let mut reader = self.0.reader();
            loop {
                let count = match reader.fill_buf() {
                    Ok([]) => return Ok(true),
                    Ok(chunk) => plain(chunk).map(|()| chunk.len())?,
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) => return Err(fault(error)),
                };
                reader.consume(count);
            }
        }
        Ok(false)
    }

    /// rustls verifies no certificate at resumption, and each resumption earns a new ticket.
    fn resumes_past_expiry(&self) -> bool {
        let is_resumed = matches!(self.0, Connection::Server(_))
            && self.0.handshake_kind() == Some(HandshakeKind::Resumed);
        let der = self.0.peer_certificates().filter(|_| is_resumed).and_then(<[_]>::first);
        der.and_then(|der| x509_cert::Certificate::from_der(der).ok()).is_some_and(|certificate| {
            let end = certificate.tbs_certificate().validity().not_after.to_unix_duration();
            end.as_secs() < UnixTime::now().as_secs()
        })
    }

    /// Encrypts `plain` into `wire`, behind any handshake message or alert that is due.
    pub fn send(&mut self, plain: &[u8], wire: &mut Vec<u8>) {
        // Neither can fail: both write to memory without a limit.
        let _ = self.0.writer().write_all(plain);
        while self.0.wants_write() && self.0.write_tls(wire).is_ok() {}
    }

    pub fn close(&mut self, wire: &mut Vec<u8>) {
        self.0.send_close_notify();
        self.send(&[], wire);
    }

    pub fn client_certificate(&self) -> Option<Certificate> {
        let der = self.0.peer_certificates()?.first()?;
        let common_name = x509_cert::Certificate::from_der(der).ok().and_then(|certificate| {
            Some(certificate.tbs_certificate().subject().common_name().ok()??.value().into_owned())
        });
        Some(Certificate { der: der.to_vec(), common_name })
    }
}

fn explain(error: rustls::Error) -> Fault {
    match &error {
        // The type of the cause belongs to a crate that rustls does not export.
        rustls::Error::InvalidCertificate(CertificateError::Other(cause))
            if cause.to_string() == "UnsupportedCertVersion" =>
        {
            fault("its certificate is not X.509 version 3; issue it again with an extension")
        }
        rustls::Error::InvalidCertificate(CertificateError::Other(cause))
            if cause.to_string() == "CaUsedAsEndEntity" =>
        {
            fault("its certificate is an authority's; issue one with CA:FALSE")
        }
        _ => fault(error),
    }
}

fn fault(error: impl std::fmt::Display) -> Fault {
    Fault(format!("TLS: {error}"))
}
