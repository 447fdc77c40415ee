use super::acl::Dialect;
use super::api::Authenticator;
use super::certificate::CertificateName;
use super::credentials::Credentials;
use super::http::HttpSettings;
use super::jwt::JwtSettings;
use super::password::PasswordFile;
use super::review::Revocable;
use crate::model::{Size, Span};
use serde::Deserialize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The `[auth]` table, or a listener's own.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AuthSettings {
    pub mode: Mode,
    pub timeout: Span,
    pub other_user: SessionOwner,
    #[serde(rename = "link")]
    pub links: Vec<LinkSettings>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Any,
    All,
}

/// What happens when a client id's session belongs to another user.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionOwner {
    #[default]
    Refuse,
    /// The session is discarded, as if the newcomer had asked for a clean start.
    Replace,
    HandOver,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum LinkSettings {
    PasswordFile { path: PathBuf },
    Credentials {},
    Certificate(CertificateName),
    Jwt(Box<JwtSettings>),
    Http(Box<HttpSettings>),
}

/// The `[acl]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AclSettings {
    pub file: Option<PathBuf>,
    pub dialect: Dialect,
}

/// The `[hooks]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HookSettings {
    pub workers: usize,
    pub queue: usize,
    pub intercept_timeout: Span,
    pub observer_bytes: Size,
}

impl Default for AuthSettings {
    fn default() -> Self {
        Self {
            mode: Mode::Any,
            timeout: Span::seconds(10),
            other_user: SessionOwner::Refuse,
            links: Vec::new(),
        }
    }
}

impl Default for HookSettings {
    fn default() -> Self {
        Self {
            workers: 8,
            queue: 65_536,
            intercept_timeout: Span::seconds(5),
            observer_bytes: Size::mib(32),
        }
    }
}

/// An authenticator, and the same one again if it can take its grants back.
pub type Link = (Arc<dyn Authenticator>, Option<Arc<dyn Revocable>>);

impl LinkSettings {
    pub fn build(&self, data_dir: &Path) -> Result<Link, String> {
        fn revocable(link: impl Authenticator + Revocable) -> Link {
            let link = Arc::new(link);
            (link.clone(), Some(link))
        }
        Ok(match self {
            Self::PasswordFile { path } => revocable(PasswordFile::load(path)?),
            Self::Credentials {} => revocable(Credentials::open(data_dir)?),
            Self::Certificate(link) => (Arc::new(link.clone()), None),
            Self::Jwt(settings) => (settings.build()?, None),
            Self::Http(settings) => (settings.build()?, None),
        })
    }
}
