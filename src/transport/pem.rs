//! Reads the PEM files of a TLS server or client.

use super::TlsError;
use crate::bom;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::SigningKey;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

#[derive(PartialEq)]
pub struct PemFile {
    pub path: PathBuf,
    bytes: Vec<u8>,
}

/// Two of these are equal if the same file failed for the same cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {source}", path.display())]
pub struct PemReadError {
    path: PathBuf,
    source: Arc<io::Error>,
}

impl PemFile {
    pub fn read(path: &Path) -> Result<Self, PemReadError> {
        match fs::read(path) {
            Ok(bytes) => Ok(Self { path: path.into(), bytes }),
            Err(error) => Err(PemReadError { path: path.into(), source: Arc::new(error) }),
        }
    }

    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        self.sections("certificate")
    }

    pub fn revocation_lists(&self) -> Result<Vec<CertificateRevocationListDer<'static>>, TlsError> {
        self.sections("revocation list")
    }

    /// Returns the first private key.
    pub fn signing_key(&self) -> Result<Arc<dyn SigningKey>, TlsError> {
        let keys = self.sections::<PrivateKeyDer>("unencrypted private key")?;
        any_supported_type(&keys[0])
            .map_err(|source| TlsError::Unusable { path: self.path.clone(), source })
    }

    /// Returns at least one section. The parser's error is left out, since it could quote a key.
    fn sections<T: PemObject>(&self, what: &'static str) -> Result<Vec<T>, TlsError> {
        match T::pem_slice_iter(bom::strip(&self.bytes)).collect::<Result<Vec<_>, _>>() {
            Ok(found) if !found.is_empty() => Ok(found),
            _ => Err(TlsError::NoPemSection { path: self.path.clone(), what }),
        }
    }
}

impl PartialEq for PemReadError {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path && self.source.raw_os_error() == other.source.raw_os_error()
    }
}
