//! A client's TLS settings: the authorities that it trusts, and its own certificate.

use super::TlsError;
use super::pem::PemFile;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use serde::Deserialize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A client's side of TLS. It is also the `[bridge.tls]` table.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct ClientTls {
    /// A file or a folder of certificate authorities. Without it, the system's are used.
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub alpn: Option<String>,
    /// The chain is verified, and the host name is not.
    pub any_host_name: bool,
}

impl ClientTls {
    /// Reads the files, and builds the rustls configuration.
    pub fn load(&self) -> Result<Arc<ClientConfig>, TlsError> {
        let provider = default_provider();
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider.into());
        let builder = builder.with_safe_default_protocol_versions()?;
        let roots = self.roots()?;
        let builder = if self.any_host_name {
            let verifier = Arc::new(AnyHostName { roots, algorithms });
            builder.dangerous().with_custom_certificate_verifier(verifier)
        } else {
            builder.with_root_certificates(roots)
        };
        let mut config = match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => builder.with_client_cert_resolver(identity(cert, key)?),
            (None, None) => builder.with_no_client_auth(),
            _ => return Err(TlsError::PartialClientIdentity),
        };
        if let Some(alpn) = &self.alpn {
            if !(1..=255).contains(&alpn.len()) {
                return Err(TlsError::AlpnLength);
            }
            config.alpn_protocols = vec![alpn.clone().into_bytes()];
        }
        Ok(Arc::new(config))
    }

    fn roots(&self) -> Result<RootCertStore, TlsError> {
        let found = match &self.ca {
            None => rustls_native_certs::load_native_certs().certs,
            Some(ca) if ca.is_dir() => {
                rustls_native_certs::load_certs_from_paths(None, Some(ca)).certs
            }
            Some(ca) => PemFile::read(ca)?.certificates()?,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(found);
        match &self.ca {
            _ if !roots.is_empty() => Ok(roots),
            Some(ca) => {
                Err(TlsError::NoPemSection { path: ca.clone(), what: "usable certificate" })
            }
            None => Err(TlsError::NoSystemRoots),
        }
    }
}

fn identity(cert: &Path, key: &Path) -> Result<Arc<SingleCertAndKey>, TlsError> {
    let secret = PemFile::read(key)?.signing_key()?;
    let identity = CertifiedKey::new(PemFile::read(cert)?.certificates()?, secret);
    // rustls cannot read an X.509 version 1 certificate, but can present one, and Mosquitto takes it.
    if let Err(Error::InconsistentKeys(_)) = identity.keys_match() {
        return Err(TlsError::KeyMismatch { key: key.into(), cert: cert.into() });
    }
    Ok(Arc::new(identity.into()))
}

#[derive(Debug)]
struct AnyHostName {
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyHostName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        _: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        let algorithms = self.algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, algorithms)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
