use super::authorities::AuthoritiesError;
use super::pem::PemReadError;
use std::path::PathBuf;

/// Why the TLS settings of a server or a client, or the files that they name, cannot be used.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TlsError {
    #[error("TLS needs a certificate and a key; pass --tls-cert and --tls-key")]
    NoServerIdentity,
    #[error("a client certificate and its key go together; give both")]
    PartialClientIdentity,
    #[error("tls.crl and tls.client_cert_optional need tls.client_ca")]
    NoClientCa,
    #[error("the system has no certificate authorities; name a CA file")]
    NoSystemRoots,
    #[error("an ALPN protocol name has 1 to 255 bytes")]
    AlpnLength,
    #[error(transparent)]
    Read(#[from] PemReadError),
    #[error("{}: it holds no {what} in PEM form", path.display())]
    NoPemSection { path: PathBuf, what: &'static str },
    #[error("{}: {source}", path.display())]
    Unusable { path: PathBuf, source: rustls::Error },
    #[error("{}: it is not X.509: {source}", path.display())]
    NotX509 { path: PathBuf, source: x509_cert::der::Error },
    #[error("{}: it does not go with {}", key.display(), cert.display())]
    KeyMismatch { key: PathBuf, cert: PathBuf },
    #[error("{}: {source}", path.display())]
    Authorities { path: PathBuf, source: AuthoritiesError },
    #[error(transparent)]
    Config(#[from] rustls::Error),
}
