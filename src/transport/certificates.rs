//! A listener's certificate, key, client authorities and revocation lists, kept up with their files.

use crossbeam_channel::{RecvTimeoutError, Sender};
use parking_lot::{Mutex, RwLock};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig};
use serde::Deserialize;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, io};
use x509_cert::der::{Decode, Encode};

const RENEWAL_CHECK: Duration = Duration::from_secs(1);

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
    seen: Mutex<Result<Files, String>>,
}

/// With the time at which its certificate expires.
type Loaded = (Arc<ServerConfig>, Option<Duration>);

#[derive(PartialEq)]
struct Files {
    cert: File,
    key: File,
    client_ca: Option<File>,
    crl: Option<File>,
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

    fn read(&self) -> Result<Files, String> {
        let read = |path: &PathBuf| match fs::read(path) {
            Ok(bytes) => Ok(File { path: path.clone(), bytes }),
            Err(error) => Err(format!("{}: {error}", path.display())),
        };
        let (Some(cert), Some(key)) = (&self.cert, &self.key) else {
            return Err("TLS needs a certificate and a key; pass --tls-cert and --tls-key".into());
        };
        if self.client_ca.is_none() && (self.crl.is_some() || self.client_cert_optional) {
            return Err("tls.crl and tls.client_cert_optional need tls.client_ca".into());
        }
        Ok(Files {
            cert: read(cert)?,
            key: read(key)?,
            client_ca: self.client_ca.as_ref().map(read).transpose()?,
            crl: self.crl.as_ref().map(read).transpose()?,
        })
    }
}

impl File {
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
    /// Each has its own resumption state, so a certificate that a new list revokes cannot resume.
    fn config(&self, client_cert_optional: bool) -> Result<Loaded, String> {
        let provider = Arc::new(default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone());
        let builder =
            builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
        let builder = match &self.client_ca {
            None => builder.with_no_client_auth(),
            Some(ca) => {
                let mut roots = RootCertStore::empty();
                for certificate in ca.all::<CertificateDer>("certificate")? {
                    roots.add(certificate).map_err(|error| ca.error(error))?;
                }
                let mut verifier =
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
                if let Some(crl) = &self.crl {
                    verifier = verifier
                        .with_crls(crl.all::<CertificateRevocationListDer>("revocation list")?);
                }
                if client_cert_optional {
                    verifier = verifier.allow_unauthenticated();
                }
                let blamed = self.crl.as_ref().unwrap_or(ca);
                builder.with_client_cert_verifier(
                    verifier.build().map_err(|error| blamed.error(error))?,
                )
            }
        };
        let identity = self.identity()?;
        let parsed = x509_cert::Certificate::from_der(&identity.cert[0]).ok();
        let expiry =
            parsed.map(|cert| cert.tbs_certificate().validity().not_after.to_unix_duration());
        let identity = SingleCertAndKey::from(identity);
        let mut config = builder.with_cert_resolver(Arc::new(identity));
        config.ticketer = Ticketer::new().map_err(|error| error.to_string())?;
        config.send_tls13_tickets = 1;
        Ok((Arc::new(config), expiry))
    }

    fn identity(&self) -> Result<CertifiedKey, String> {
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

impl ServerTls {
    pub fn load(settings: &TlsSettings) -> Result<Self, String> {
        let files = settings.read()?;
        let current = RwLock::new(files.config(settings.client_cert_optional)?);
        Ok(Self { settings: settings.clone(), current, seen: Mutex::new(Ok(files)) })
    }

    /// When the certificate in use expires, since 1970.
    pub fn expiry(&self) -> Option<Duration> {
        self.current.read().1
    }

    pub fn current(&self) -> Arc<ServerConfig> {
        self.current.read().0.clone()
    }

    /// Files are compared by content, which also notices a link that now points elsewhere.
    fn renew(&self) {
        let (files, mut seen) = (self.settings.read(), self.seen.lock());
        if files == *seen {
            return;
        }
        let optional = self.settings.client_cert_optional;
        match files
            .as_ref()
            .map_err(String::clone)
            .and_then(|files| Ok((files.config(optional)?, &files.cert.path)))
        {
            Ok((config, path)) => {
                *self.current.write() = config;
                log::info!("new connections use the renewed TLS files of {}", path.display());
            }
            Err(error) => {
                log::warn!("the TLS files changed, and the old ones stay in use: {error}")
            }
        }
        *seen = files;
    }
}

/// The thread that watches the files. It ends when this is dropped.
pub struct Renewal(Option<(Sender<()>, JoinHandle<()>)>);

impl Renewal {
    pub fn start(watched: Vec<Arc<ServerTls>>) -> io::Result<Self> {
        if watched.is_empty() {
            return Ok(Self(None));
        }
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let thread = thread::Builder::new().name("tls-renewal".into()).spawn(move || {
            while stopped.recv_timeout(RENEWAL_CHECK) == Err(RecvTimeoutError::Timeout) {
                watched.iter().for_each(|tls| tls.renew());
            }
        })?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
