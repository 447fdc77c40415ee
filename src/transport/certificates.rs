//! A listener's certificate, key, client authorities and revocation lists, reloaded when their
//! files change.

use super::TlsError;
use super::authorities::{Authorities, AuthoritiesDigest, AuthoritiesError};
use super::pem::PemFile;
use crate::model::EndReason;
use parking_lot::{Mutex, RwLock};
use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ServerConfig};
use serde::Deserialize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};
use x509_cert::der::{Decode, Encode};

/// Changed files are loaded once they have stayed the same for this long. A half-written file could
/// otherwise disconnect the clients of the authorities in its missing half.
const SETTLE_TIME: Duration = Duration::from_millis(100);

/// The `[tls]` table, or a listener's own.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TlsSettings {
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub client_ca: Option<PathBuf>,
    pub crl: Option<PathBuf>,
    pub client_cert_optional: bool,
}

pub struct ServerTls {
    settings: TlsSettings,
    current: RwLock<LoadedTls>,
    /// What the files held when they were last read, whether or not that was usable.
    seen: Mutex<TlsFiles>,
}

struct LoadedTls {
    identity: Arc<CertifiedKey>,
    authorities: Option<Arc<Authorities>>,
    config: Arc<ServerConfig>,
}

/// The two parts are renewed separately, so that a bad key does not delay a revocation.
#[derive(PartialEq)]
struct TlsFiles {
    identity: Result<IdentityFiles, TlsError>,
    authorities: Result<Option<AuthorityFiles>, TlsError>,
}

#[derive(PartialEq)]
struct IdentityFiles {
    cert: PemFile,
    key: PemFile,
}

#[derive(PartialEq)]
struct AuthorityFiles {
    client_ca: PemFile,
    crl: Option<PemFile>,
    is_optional: bool,
}

impl TlsSettings {
    pub fn requires_client_cert(&self) -> bool {
        self.client_ca.is_some() && !self.client_cert_optional
    }

    fn read(&self) -> TlsFiles {
        TlsFiles { identity: self.read_identity(), authorities: self.read_authorities() }
    }

    fn read_identity(&self) -> Result<IdentityFiles, TlsError> {
        let (Some(cert), Some(key)) = (&self.cert, &self.key) else {
            return Err(TlsError::NoServerIdentity);
        };
        Ok(IdentityFiles { cert: PemFile::read(cert)?, key: PemFile::read(key)? })
    }

    fn read_authorities(&self) -> Result<Option<AuthorityFiles>, TlsError> {
        match &self.client_ca {
            None if self.crl.is_some() || self.client_cert_optional => Err(TlsError::NoClientCa),
            None => Ok(None),
            Some(client_ca) => Ok(Some(AuthorityFiles {
                client_ca: PemFile::read(client_ca)?,
                crl: self.crl.as_deref().map(PemFile::read).transpose()?,
                is_optional: self.client_cert_optional,
            })),
        }
    }
}

impl TlsFiles {
    fn identity(&self) -> Result<Arc<CertifiedKey>, TlsError> {
        self.identity.as_ref().map_err(TlsError::clone)?.parse().map(Arc::new)
    }

    fn authorities(&self) -> Result<Option<Arc<Authorities>>, TlsError> {
        let files = self.authorities.as_ref().map_err(TlsError::clone)?;
        files.as_ref().map(|files| files.parse().map(Arc::new)).transpose()
    }
}

impl AuthorityFiles {
    fn parse(&self) -> Result<Authorities, TlsError> {
        let Self { client_ca, crl, is_optional } = self;
        let certificates = client_ca.certificates()?;
        let lists = crl.as_ref().map(PemFile::revocation_lists).transpose()?;
        let authorities = Authorities::new(&certificates, lists.unwrap_or_default(), *is_optional);
        let authorities = authorities.map_err(|source| {
            let file = match (&source, crl) {
                (AuthoritiesError::RevocationList(_), Some(crl)) => crl,
                _ => client_ca,
            };
            TlsError::Authorities { path: file.path.clone(), source }
        })?;
        let expired = authorities.count_expired(UnixTime::now());
        if expired > 0 {
            let path = client_ca.path.display();
            log::warn!("{path}: {expired} of its authorities have expired, and admit nobody");
        }
        Ok(authorities)
    }
}

impl IdentityFiles {
    fn parse(&self) -> Result<CertifiedKey, TlsError> {
        let key = self.key.signing_key()?;
        let identity = CertifiedKey::new(self.cert.certificates()?, key);
        let keys_match = match identity.keys_match() {
            // rustls reads only X.509 version 3. Older OpenSSL makes version 1 unless told not to,
            // and many clients accept that.
            Err(rustls::Error::InvalidCertificate(_)) => {
                let certified = x509_cert::Certificate::from_der(&identity.cert[0])
                    .and_then(|cert| cert.tbs_certificate().subject_public_key_info().to_der())
                    .map_err(|source| TlsError::NotX509 { path: self.cert.path.clone(), source })?;
                identity.key.public_key().is_some_and(|key| *key == *certified)
            }
            other => other.is_ok(),
        };
        if !keys_match {
            return Err(TlsError::KeyMismatch {
                key: self.key.path.clone(),
                cert: self.cert.path.clone(),
            });
        }
        Ok(identity)
    }
}

impl LoadedTls {
    /// Builds a configuration with its own session resumption state.
    fn new(
        identity: Arc<CertifiedKey>,
        authorities: Option<Arc<Authorities>>,
    ) -> Result<Self, TlsError> {
        let builder = ServerConfig::builder_with_provider(default_provider().into());
        let builder = builder.with_safe_default_protocol_versions()?;
        let builder = match authorities.clone() {
            None => builder.with_no_client_auth(),
            Some(authorities) => builder.with_client_cert_verifier(authorities),
        };
        let mut config =
            builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.clone())));
        config.ticketer = Ticketer::new()?;
        config.send_tls13_tickets = 1;
        Ok(Self { identity, authorities, config: Arc::new(config) })
    }
}

impl ServerTls {
    pub fn load(settings: &TlsSettings) -> Result<Self, TlsError> {
        let files = settings.read();
        let current = RwLock::new(LoadedTls::new(files.identity()?, files.authorities()?)?);
        Ok(Self { settings: settings.clone(), current, seen: Mutex::new(files) })
    }

    /// Returns when the certificate in use expires, as the time since 1970.
    pub fn expiry(&self) -> Option<Duration> {
        let parsed = x509_cert::Certificate::from_der(&self.current.read().identity.cert[0]).ok();
        parsed.map(|cert| cert.tbs_certificate().validity().not_after.to_unix_duration())
    }

    pub fn current(&self) -> Arc<ServerConfig> {
        self.current.read().config.clone()
    }

    pub(super) fn authorities(&self) -> Option<Arc<Authorities>> {
        self.current.read().authorities.clone()
    }

    /// Returns a digest of the authorities. While it stays the same, only the time can change the
    /// result of `check_client`.
    pub fn authorities_digest(&self) -> Option<AuthoritiesDigest> {
        self.authorities().map(|authorities| authorities.digest)
    }

    /// Checks the chain from a client's handshake, which may be empty, against the current files.
    /// Returns the wall time at which it expires.
    pub fn check_client(&self, chain: &[CertificateDer]) -> Result<Option<u64>, EndReason> {
        let why = match (self.authorities(), chain.split_first()) {
            (Some(authorities), None) if authorities.client_auth_mandatory() => "it showed none",
            (_, None) => return Ok(None),
            (None, Some(_)) => "the listener has no client_ca",
            (Some(authorities), Some((own, intermediates))) => {
                match authorities.verify(own, intermediates, UnixTime::now()) {
                    Ok(end_s) => return Ok(Some(end_s.saturating_add(1).saturating_mul(1000))),
                    Err(CertificateError::ExpiredContext { .. }) => {
                        return Err(EndReason::CredentialsExpired);
                    }
                    Err(CertificateError::Revoked) => "it or one of its authorities is revoked",
                    Err(CertificateError::UnknownIssuer) => "its authority is not in client_ca",
                    Err(CertificateError::UnknownRevocationStatus) => {
                        "crl has no list from one of its authorities"
                    }
                    Err(_) => "it does not verify against client_ca and crl",
                }
            }
        };
        Err(EndReason::CertificateRevoked(why))
    }

    /// Reloads the files that have changed. They are compared by content, which also detects a
    /// symbolic link with a new target.
    pub fn renew(&self) {
        let mut seen = self.seen.lock();
        let files = self.settings.read();
        if files == *seen {
            return;
        }
        thread::sleep(SETTLE_TIME);
        if files != self.settings.read() {
            return;
        }
        let identity = (files.identity != seen.identity).then(|| files.identity());
        let identity = identity.and_then(warn_if_bad);
        let authorities = (files.authorities != seen.authorities).then(|| files.authorities());
        let authorities = authorities.and_then(warn_if_bad);
        *seen = files;
        if identity.is_none() && authorities.is_none() {
            return;
        }
        let identity = identity.unwrap_or_else(|| self.current.read().identity.clone());
        let authorities = authorities.unwrap_or_else(|| self.authorities());
        if let Some(loaded) = warn_if_bad(LoadedTls::new(identity, authorities)) {
            // The old one is freed outside the lock, which reactors take.
            let _old = mem::replace(&mut *self.current.write(), loaded);
            let path = self.settings.cert.clone().unwrap_or_default();
            log::info!("new connections use the renewed TLS files of {}", path.display());
        }
    }
}

fn warn_if_bad<T>(renewed: Result<T, TlsError>) -> Option<T> {
    if let Err(error) = &renewed {
        log::warn!("the TLS files changed, and the old ones stay in use: {error}");
    }
    renewed.ok()
}
