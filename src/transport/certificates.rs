//! A listener's certificate, key, client authorities and revocation lists, kept up with their files.

use super::authorities::{Authorities, BadFile, Digest};
use crate::model::EndReason;
use parking_lot::{Mutex, RwLock};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ServerConfig};
use serde::Deserialize;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, mem, thread};
use x509_cert::der::{Decode, Encode};

/// Changed files are taken once they have stayed the same for this long. Half of a file that is
/// being written could end the connections of the authorities in its other half.
const SETTLING: Duration = Duration::from_millis(100);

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
    current: RwLock<Loaded>,
    /// What the files held when they were last looked at, whether or not that was usable.
    seen: Mutex<Files>,
}

struct Loaded {
    identity: Arc<CertifiedKey>,
    authorities: Option<Arc<Authorities>>,
    config: Arc<ServerConfig>,
}

/// The two parts are renewed separately, so that a bad key does not hold up a revocation.
#[derive(PartialEq)]
struct Files {
    identity: Result<IdentityFiles, String>,
    authorities: Result<Option<AuthorityFiles>, String>,
}

#[derive(PartialEq)]
struct IdentityFiles {
    cert: File,
    key: File,
}

#[derive(PartialEq)]
struct AuthorityFiles {
    client_ca: File,
    crl: Option<File>,
    is_optional: bool,
}

#[derive(PartialEq)]
struct File {
    path: PathBuf,
    bytes: Vec<u8>,
}

impl TlsSettings {
    pub fn requires_client_cert(&self) -> bool {
        self.client_ca.is_some() && !self.client_cert_optional
    }

    fn read(&self) -> Files {
        Files { identity: self.read_identity(), authorities: self.read_authorities() }
    }

    fn read_identity(&self) -> Result<IdentityFiles, String> {
        let (Some(cert), Some(key)) = (&self.cert, &self.key) else {
            return Err("TLS needs a certificate and a key; pass --tls-cert and --tls-key".into());
        };
        Ok(IdentityFiles { cert: File::read(cert)?, key: File::read(key)? })
    }

    fn read_authorities(&self) -> Result<Option<AuthorityFiles>, String> {
        match &self.client_ca {
            None if self.crl.is_some() || self.client_cert_optional => {
                Err("tls.crl and tls.client_cert_optional need tls.client_ca".into())
            }
            None => Ok(None),
            Some(client_ca) => Ok(Some(AuthorityFiles {
                client_ca: File::read(client_ca)?,
                crl: self.crl.as_ref().map(File::read).transpose()?,
                is_optional: self.client_cert_optional,
            })),
        }
    }
}

impl File {
    fn read(path: &PathBuf) -> Result<Self, String> {
        match fs::read(path) {
            Ok(bytes) => Ok(Self { path: path.clone(), bytes }),
            Err(error) => Err(format!("{}: {error}", path.display())),
        }
    }

    fn error(&self, error: impl Display) -> String {
        format!("{}: {error}", self.path.display())
    }

    /// An error from the parser could quote the file, and a key is a secret.
    fn all<T: PemObject>(&self, what: &str) -> Result<Vec<T>, String> {
        let text = self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes);
        let found = T::pem_slice_iter(text).collect::<Result<Vec<_>, _>>().ok();
        found
            .filter(|found| !found.is_empty())
            .ok_or_else(|| self.error(format!("it holds no {what} in PEM form")))
    }
}

impl Files {
    fn identity(&self) -> Result<Arc<CertifiedKey>, String> {
        self.identity.as_ref()?.parse().map(Arc::new)
    }

    fn authorities(&self) -> Result<Option<Arc<Authorities>>, String> {
        self.authorities.as_ref()?.as_ref().map(|files| files.parse().map(Arc::new)).transpose()
    }
}

impl AuthorityFiles {
    fn parse(&self) -> Result<Authorities, String> {
        let Self { client_ca, crl, is_optional } = self;
        let certificates = client_ca.all("certificate")?;
        let lists = crl.as_ref().map(|crl| crl.all("revocation list")).transpose()?;
        let authorities = Authorities::new(&certificates, lists.unwrap_or_default(), *is_optional);
        let authorities = authorities.map_err(|bad| match bad {
            BadFile::Authorities(why) => client_ca.error(why),
            BadFile::Lists(why) => crl.as_ref().unwrap_or(client_ca).error(why),
        })?;
        if let count @ 1.. = authorities.count_expired(UnixTime::now()) {
            let warning = format!("{count} of its authorities have expired, and admit nobody");
            log::warn!("{}", client_ca.error(warning));
        }
        Ok(authorities)
    }
}

impl IdentityFiles {
    fn parse(&self) -> Result<CertifiedKey, String> {
        let key = self.key.all::<PrivateKeyDer>("unencrypted private key")?.swap_remove(0);
        let key = any_supported_type(&key).map_err(|error| self.key.error(error))?;
        let identity = CertifiedKey::new(self.cert.all("certificate")?, key);
        let fits = match identity.keys_match() {
            // rustls reads only X.509 version 3. Older OpenSSL makes version 1 unless told not to,
            // and many clients accept that.
            Err(rustls::Error::InvalidCertificate(_)) => {
                let certified = x509_cert::Certificate::from_der(&identity.cert[0])
                    .and_then(|cert| cert.tbs_certificate().subject_public_key_info().to_der())
                    .map_err(|error| self.cert.error(format!("it is not X.509: {error}")))?;
                identity.key.public_key().is_some_and(|key| *key == *certified)
            }
            other => other.is_ok(),
        };
        let unfit = || self.key.error(format!("it does not go with {}", self.cert.path.display()));
        fits.then_some(identity).ok_or_else(unfit)
    }
}

impl Loaded {
    /// Each has its own resumption state.
    fn new(
        identity: Arc<CertifiedKey>,
        authorities: Option<Arc<Authorities>>,
    ) -> Result<Self, String> {
        let builder = ServerConfig::builder_with_provider(default_provider().into());
        let builder =
            builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
        let builder = match authorities.clone() {
            None => builder.with_no_client_auth(),
            Some(authorities) => builder.with_client_cert_verifier(authorities),
        };
        let mut config =
            builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.clone())));
        config.ticketer = Ticketer::new().map_err(|error| error.to_string())?;
        config.send_tls13_tickets = 1;
        Ok(Self { identity, authorities, config: Arc::new(config) })
    }
}

impl ServerTls {
    pub fn load(settings: &TlsSettings) -> Result<Self, String> {
        let files = settings.read();
        let current = RwLock::new(Loaded::new(files.identity()?, files.authorities()?)?);
        Ok(Self { settings: settings.clone(), current, seen: Mutex::new(files) })
    }

    /// When the certificate in use expires, since 1970.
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

    /// While it stays the same, only the time changes what `check_client` says.
    pub fn authorities_digest(&self) -> Option<Digest> {
        self.authorities().map(|authorities| authorities.digest)
    }

    /// Checks the chain that a client showed in its handshake, perhaps none, against the files as
    /// they are now. Returns the wall time at which it expires.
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

    /// Files are compared by content, which also notices a link that now points elsewhere.
    pub fn renew(&self) {
        let mut seen = self.seen.lock();
        let files = self.settings.read();
        if files == *seen {
            return;
        }
        thread::sleep(SETTLING);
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
        if let Some(loaded) = warn_if_bad(Loaded::new(identity, authorities)) {
            // The old one is freed outside the lock, which reactors take.
            let _old = mem::replace(&mut *self.current.write(), loaded);
            let path = self.settings.cert.clone().unwrap_or_default();
            log::info!("new connections use the renewed TLS files of {}", path.display());
        }
    }
}

fn warn_if_bad<T>(renewed: Result<T, String>) -> Option<T> {
    let warn =
        |why: &String| log::warn!("the TLS files changed, and the old ones stay in use: {why}");
    renewed.inspect_err(warn).ok()
}
