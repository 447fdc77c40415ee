use super::acl::Dialect;
use super::certificate::CertificateName;
use super::credentials::{Credentials, FileWithRules};
use super::http::{HttpSettings, HttpSettingsError};
use super::jwt::{JwtSettings, JwtSettingsError};
use super::password::{PasswordFile, PasswordFileError};
use super::review::Revocable;
use crate::model::{Size, Span};
use serde::Deserialize;
use std::path::PathBuf;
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
    /// The session is discarded, as if the new client had asked for a clean start.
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

pub type BuiltinLink = Arc<dyn Revocable>;

/// Why a link of a chain cannot be built.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error(transparent)]
    PasswordFile(#[from] PasswordFileError),
    #[error("jwt link: {0}")]
    Jwt(#[from] JwtSettingsError),
    #[error("http link: {0}")]
    Http(#[from] HttpSettingsError),
}

impl AuthSettings {
    pub fn lists_credentials(&self) -> bool {
        self.links.iter().any(|link| matches!(link, LinkSettings::Credentials {}))
    }

    /// Returns whether, as the broker's chain, it may get an implicit link for the stored credentials.
    /// With other links a password could bypass them, and in mode `all` every client would need one.
    pub fn implies_credentials(&self) -> bool {
        let is_file = |link: &LinkSettings| matches!(link, LinkSettings::PasswordFile { .. });
        self.links.is_empty() || (self.mode == Mode::Any && self.links.iter().all(is_file))
    }

    /// Builds the links. `stored` has the credentials if the chain lists them, or is to end with them.
    pub fn build(&self, stored: Option<&Credentials>) -> Result<Vec<BuiltinLink>, LinkError> {
        let mut files = Vec::new();
        let mut links = Vec::new();
        for settings in &self.links {
            links.push(match settings {
                LinkSettings::PasswordFile { path } => {
                    let file = Arc::new(PasswordFile::load(path)?);
                    match stored.filter(|_| self.mode == Mode::Any).cloned() {
                        Some(credentials) => {
                            files.push(file.clone());
                            Some(Arc::new(FileWithRules { file, credentials }) as BuiltinLink)
                        }
                        None => Some(file as BuiltinLink),
                    }
                }
                // It is made below, when all the files are known.
                LinkSettings::Credentials {} => None,
                LinkSettings::Certificate(link) => Some(Arc::new(link.clone()) as BuiltinLink),
                LinkSettings::Jwt(settings) => Some(settings.build()?),
                LinkSettings::Http(settings) => Some(settings.build()?),
            });
        }
        if !self.lists_credentials() {
            links.push(None);
        }
        let stored =
            stored.map(|stored| Arc::new(stored.clone().with_password_files(files)) as BuiltinLink);
        Ok(links.into_iter().filter_map(|link| link.or_else(|| stored.clone())).collect())
    }
}
