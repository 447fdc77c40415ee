//! One connection's TLS, over byte buffers.

use super::authorities::Authorities;
use super::{ServerTls, TransportError};
use crate::access::api::Certificate;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, ClientConnection, Connection};
use rustls::{HandshakeKind, ServerConnection};
use std::io::{self, BufRead, ErrorKind, Write};
use std::sync::Arc;
use x509_cert::der::Decode;

/// What a handshake of ordinary size allocates at most: keys, hashes, and the first read buffer.
pub const STATE_BYTES: usize = 16 << 10;
/// rustls keeps at most one handshake message of 64 KiB, a certificate chain and a record.
const KEPT_BYTES_MAX: usize = 160 << 10;

pub struct Tls {
    connection: Connection,
    /// The authorities for client certificates. A server keeps them until the handshake ends.
    authorities: Option<Arc<Authorities>>,
    received_bytes: usize,
}

/// Why a TLS connection failed.
#[derive(Debug, thiserror::Error)]
pub enum TlsStreamError {
    #[error(transparent)]
    Protocol(#[from] rustls::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it hung up during the handshake")]
    ClosedInHandshake,
    #[error("it resumes a session: {0}")]
    Resumption(CertificateError),
    #[error("its certificate is not X.509 version 3; issue it again with an extension")]
    CertificateVersion,
    #[error("its certificate is an authority's; issue one with CA:FALSE")]
    CaAsEndEntity,
}

impl Tls {
    pub fn new(server: &ServerTls) -> Result<Self, TlsStreamError> {
        let connection = ServerConnection::new(server.current())?;
        Ok(Self { authorities: server.authorities(), ..Self::over(connection.into()) })
    }

    pub fn client(
        config: Arc<ClientConfig>,
        name: ServerName<'static>,
    ) -> Result<Self, TlsStreamError> {
        Ok(Self::over(ClientConnection::new(config, name)?.into()))
    }

    fn over(mut connection: Connection) -> Self {
        // The caller limits how much it sends at once.
        connection.set_buffer_limit(None);
        Self { connection, authorities: None, received_bytes: 0 }
    }

    pub fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    /// Returns whether the ClientHello has been answered, and the handshake has not ended.
    pub fn is_mid_handshake(&self) -> bool {
        self.is_handshaking() && self.connection.protocol_version().is_some()
    }

    /// Returns how many of the handshake's two steps are done: the hello, and the rest.
    pub fn steps_done(&self) -> u8 {
        u8::from(self.connection.protocol_version().is_some()) + u8::from(!self.is_handshaking())
    }

    /// Returns a bound on the memory that the peer's bytes take. rustls does not tell the size of its
    /// buffers, which grow by doubling.
    pub fn buffered_bytes(&self) -> usize {
        2 * self.received_bytes.min(KEPT_BYTES_MAX)
    }

    /// Decrypts `input`, and passes the result to `plain`. Returns whether the peer has closed.
    pub fn receive(
        &mut self,
        mut input: &[u8],
        mut plain: impl FnMut(&[u8]) -> Result<(), TransportError>,
    ) -> Result<bool, TransportError> {
        self.received_bytes = self.received_bytes.saturating_add(input.len());
        while !input.is_empty() {
            let was_handshaking = self.is_handshaking();
            self.connection.read_tls(&mut input).map_err(TlsStreamError::Io)?;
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
                    Err(error) => return Err(TlsStreamError::Io(error).into()),
                };
                reader.consume(count);
            }
        }
        Ok(false)
    }

    /// Verifies the certificate of a resumed session. rustls does not, and it issues a new session
    /// ticket at each resumption, so an expired certificate would otherwise work for ever.
    fn verify_resumed(&mut self) -> Result<(), TlsStreamError> {
        let is_resumed = self.connection.handshake_kind() == Some(HandshakeKind::Resumed);
        let authorities = self.authorities.take().filter(|_| is_resumed);
        if let (Some(authorities), [own, intermediates @ ..]) = (authorities, self.peer_chain()) {
            authorities
                .verify(own, intermediates, UnixTime::now())
                .map_err(TlsStreamError::Resumption)?;
        }
        Ok(())
    }

    /// Encrypts `plain` into `wire`, after any handshake message or alert that is due.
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

/// Picks out the two common mistakes in a certificate, whose messages say how to fix them.
fn explain(error: rustls::Error) -> TlsStreamError {
    let cause = match &error {
        rustls::Error::InvalidCertificate(CertificateError::Other(cause)) => cause.0.downcast_ref(),
        _ => None,
    };
    match cause {
        Some(webpki::Error::UnsupportedCertVersion) => TlsStreamError::CertificateVersion,
        Some(webpki::Error::CaUsedAsEndEntity) => TlsStreamError::CaAsEndEntity,
        _ => TlsStreamError::Protocol(error),
    }
}
