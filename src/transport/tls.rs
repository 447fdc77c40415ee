//! One connection's TLS, over byte buffers.

use super::authorities::Authorities;
use super::{Fault, ServerTls};
use crate::access::api::Certificate;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, ClientConnection, Connection};
use rustls::{HandshakeKind, ServerConnection};
use std::io::{BufRead, ErrorKind, Write};
use std::sync::Arc;
use x509_cert::der::Decode;

pub struct Tls {
    connection: Connection,
    /// A server's, until the handshake ends.
    authorities: Option<Arc<Authorities>>,
}

impl Tls {
    pub fn new(server: &ServerTls) -> Result<Self, Fault> {
        let connection = ServerConnection::new(server.current()).map_err(fault)?;
        Ok(Self { authorities: server.authorities(), ..Self::over(connection.into()) })
    }

    pub fn client(config: Arc<ClientConfig>, name: ServerName<'static>) -> Result<Self, Fault> {
        Ok(Self::over(ClientConnection::new(config, name).map_err(fault)?.into()))
    }

    fn over(mut connection: Connection) -> Self {
        // The caller bounds what it gives at once.
        connection.set_buffer_limit(None);
        Self { connection, authorities: None }
    }

    pub fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    /// Whether the client's hello has been answered, and the handshake has not ended.
    pub fn is_mid_handshake(&self) -> bool {
        self.is_handshaking() && self.connection.protocol_version().is_some()
    }

    /// Hands what `input` decrypts to on to `plain`. Returns whether the peer has closed.
    pub fn receive(
        &mut self,
        mut input: &[u8],
        mut plain: impl FnMut(&[u8]) -> Result<(), Fault>,
    ) -> Result<bool, Fault> {
        while !input.is_empty() {
            let was_handshaking = self.is_handshaking();
            self.connection.read_tls(&mut input).map_err(fault)?;
            self.connection.process_new_packets().map_err(explain)?;
            if was_handshaking && !self.is_handshaking() {
                self.verify_resumed()?;
            }
            let mut reader = self.connection.reader();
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
    fn verify_resumed(&mut self) -> Result<(), Fault> {
        let is_resumed = self.connection.handshake_kind() == Some(HandshakeKind::Resumed);
        let authorities = self.authorities.take().filter(|_| is_resumed);
        if let (Some(authorities), [own, intermediates @ ..]) = (authorities, self.peer_chain()) {
            let verdict = authorities.verify(own, intermediates, UnixTime::now());
            verdict.map_err(|error| fault(format!("it resumes a session: {error}")))?;
        }
        Ok(())
    }

    /// Encrypts `plain` into `wire`, behind any handshake message or alert that is due.
    pub fn send(&mut self, plain: &[u8], wire: &mut Vec<u8>) {
        // Neither can fail: both write to memory without a limit.
        let _ = self.connection.writer().write_all(plain);
        while self.connection.wants_write() && self.connection.write_tls(wire).is_ok() {}
    }

    pub fn close(&mut self, wire: &mut Vec<u8>) {
        self.connection.send_close_notify();
        self.send(&[], wire);
    }

    pub fn peer_chain(&self) -> &[CertificateDer<'static>] {
        self.connection.peer_certificates().unwrap_or_default()
    }

    pub fn client_certificate(&self) -> Option<Certificate> {
        let der = self.peer_chain().first()?;
        let common_name = x509_cert::Certificate::from_der(der).ok().and_then(|certificate| {
            Some(certificate.tbs_certificate().subject().common_name().ok()??.value().into_owned())
        });
        Some(Certificate { der: der.to_vec(), common_name })
    }
}

fn explain(error: rustls::Error) -> Fault {
    let cause = match &error {
        rustls::Error::InvalidCertificate(CertificateError::Other(cause)) => cause.0.downcast_ref(),
        _ => None,
    };
    match cause {
        Some(webpki::Error::UnsupportedCertVersion) => {
            fault("its certificate is not X.509 version 3; issue it again with an extension")
        }
        Some(webpki::Error::CaUsedAsEndEntity) => {
            fault("its certificate is an authority's; issue one with CA:FALSE")
        }
        _ => fault(error),
    }
}

fn fault(error: impl std::fmt::Display) -> Fault {
    Fault(format!("TLS: {error}"))
}
