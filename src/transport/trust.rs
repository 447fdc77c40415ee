//! Whom a client trusts, and how it proves who it is.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::aws_lc_rs::{default_provider, sign::any_supported_type};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use serde::Deserialize;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A client's side of TLS. It is also the `[bridge.tls]` table.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct ClientTls {
    /// A file or a folder; without it, the system's authorities.
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub alpn: Option<String>,
    /// The chain is verified, and the host name is not.
    pub any_host_name: bool,
}

impl ClientTls {
    /// Reads the files.
    pub fn load(&self) -> Result<Arc<ClientConfig>, String> {
        let provider = default_provider();
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider.into());
        let builder =
            builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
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
            _ => return Err("a client certificate and its key go together; give both".into()),
        };
        if let Some(alpn) = &self.alpn {
            if !(1..=255).contains(&alpn.len()) {
                return Err("an ALPN protocol name has 1 to 255 bytes".into());
            }
            config.alpn_protocols = vec![alpn.clone().into_bytes()];
        }
        Ok(Arc::new(config))
    }

    fn roots(&self) -> Result<RootCertStore, String> {
        let found = match &self.ca {
            None => rustls_native_certs::load_native_certs().certs,
            Some(ca) if ca.is_dir() => {
                rustls_native_certs::load_certs_from_paths(None, Some(ca)).certs
            }
            Some(ca) => read_pem(ca, "certificate")?,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(found);
        match &self.ca {
            _ if !roots.is_empty() => Ok(roots),
            Some(ca) => Err(blame(ca, "it holds no usable certificate in PEM form")),
            None => Err("the system has no certificate authorities; name a CA file".into()),
        }
    }
}

fn identity(cert: &Path, key: &Path) -> Result<Arc<SingleCertAndKey>, String> {
    let secret = read_pem::<PrivateKeyDer>(key, "unencrypted private key")?.swap_remove(0);
    let secret = any_supported_type(&secret).map_err(|error| blame(key, error))?;
    let identity = CertifiedKey::new(read_pem(cert, "certificate")?, secret);
    // rustls cannot read an X.509 version 1 certificate, but can present one, and Mosquitto takes it.
    if let Err(Error::InconsistentKeys(_)) = identity.keys_match() {
        return Err(blame(key, format!("it does not go with {}", cert.display())));
    }
    Ok(Arc::new(identity.into()))
}

/// At least one. An error from the parser could quote the file, and a key is a secret.
fn read_pem<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>, String> {
    let bytes = fs::read(path).map_err(|error| blame(path, error))?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let found = T::pem_slice_iter(text).collect::<Result<Vec<_>, _>>().ok();
    found
        .filter(|found| !found.is_empty())
        .ok_or_else(|| blame(path, format!("it holds no {what} in PEM form")))
}

fn blame(path: &Path, error: impl Display) -> String {
    format!("{}: {error}", path.display())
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
        let (parsed, algorithms) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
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
