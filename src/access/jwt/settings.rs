use super::claims::ExpectedClaims;
use super::jwks::{Jwks, JwksError, JwksSource};
use super::key::{PublicKeyError, VerifyingKey};
use super::{Jwt, Keys};
use crate::access::Revocable;
use crate::access::http::agent::{self, AgentError, ServiceUrlError};
use crate::bom;
use crate::model::Span;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

/// A link with `type = "jwt"`. Exactly one of the first five fields must say where its keys are.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JwtSettings {
    #[serde(deserialize_with = "secret")]
    pub secret: Option<String>,
    pub secret_file: Option<PathBuf>,
    pub public_key_file: Option<PathBuf>,
    pub jwks_url: Option<String>,
    pub jwks_file: Option<PathBuf>,
    pub jwks_refresh: Span,
    /// The minimum time between two reads of the key set.
    pub jwks_cooldown: Span,
    pub timeout: Span,
    pub ca_file: Option<PathBuf>,
    pub issuer: Option<String>,
    pub audience: Option<String>,
    pub user_claim: String,
    pub client_id_claim: Option<String>,
    pub leeway: Span,
    pub require_expiry: bool,
}

/// Why a `jwt` link cannot be built.
#[derive(Debug, thiserror::Error)]
pub enum JwtSettingsError {
    #[error("set exactly one of secret, secret_file, public_key_file, jwks_url and jwks_file")]
    NotOneKeySource,
    #[error("the secret is a PEM file; a public key goes in public_key_file")]
    SecretIsPem,
    #[error("the secret is empty")]
    EmptySecret,
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("{} {source}", path.display())]
    PublicKey { path: PathBuf, source: PublicKeyError },
    #[error("jwks_url {0}")]
    JwksUrl(#[from] ServiceUrlError),
    #[error("the key set {}: {source}", path.display())]
    JwksFile { path: PathBuf, source: JwksError },
    #[error("jwks_refresh and jwks_cooldown cannot be 0")]
    ZeroInterval,
    #[error(transparent)]
    Agent(#[from] AgentError),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}

impl JwtSettings {
    pub fn build(&self) -> Result<Arc<dyn Revocable>, JwtSettingsError> {
        let keys = self.keys()?;
        let expected = ExpectedClaims {
            issuer: self.issuer.clone(),
            audience: self.audience.clone(),
            user_claim: self.user_claim.clone(),
            client_id_claim: self.client_id_claim.clone(),
            leeway: self.leeway.0,
            require_expiry: self.require_expiry,
        };
        Ok(Arc::new(Jwt { keys, expected }))
    }

    fn keys(&self) -> Result<Keys, JwtSettingsError> {
        let Self { secret, secret_file, public_key_file, jwks_url, jwks_file, .. } = self;
        match (secret, secret_file, public_key_file, jwks_url, jwks_file) {
            (Some(secret), None, None, None, None) => {
                VerifyingKey::from_secret(secret.as_bytes()).map(Keys::Secret)
            }
            (None, Some(path), None, None, None) => {
                let bytes = read(path)?;
                let line = bytes.strip_suffix(b"\r\n").or(bytes.strip_suffix(b"\n"));
                VerifyingKey::from_secret(line.unwrap_or(&bytes)).map(Keys::Secret)
            }
            (None, None, Some(path), None, None) => VerifyingKey::from_pem(&read(path)?)
                .map(Keys::Public)
                .map_err(|source| JwtSettingsError::PublicKey { path: path.clone(), source }),
            (None, None, None, Some(url), None) => self.follow(JwksSource::Url {
                origin: agent::origin(url)?,
                url: url.clone(),
                agent: agent::agent(self.timeout.0, self.ca_file.as_deref())?,
            }),
            (None, None, None, None, Some(path)) => self.follow(JwksSource::File(path.clone())),
            _ => Err(JwtSettingsError::NotOneKeySource),
        }
    }

    fn follow(&self, source: JwksSource) -> Result<Keys, JwtSettingsError> {
        if self.jwks_refresh.0.is_zero() || self.jwks_cooldown.0.is_zero() {
            return Err(JwtSettingsError::ZeroInterval);
        }
        Jwks::start(source, self.jwks_refresh.0, self.jwks_cooldown.0).map(Keys::Set)
    }
}

/// Deserializes the secret without serde's own message, which would quote the value.
fn secret<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Option::deserialize(from).map_err(|_| D::Error::custom("secret must be text in quotes"))
}

fn read(path: &Path) -> Result<Vec<u8>, JwtSettingsError> {
    let bytes =
        fs::read(path).map_err(|source| JwtSettingsError::Read { path: path.into(), source })?;
    Ok(bom::strip(&bytes).to_vec())
}

impl Default for JwtSettings {
    fn default() -> Self {
        Self {
            secret: None,
            secret_file: None,
            public_key_file: None,
            jwks_url: None,
            jwks_file: None,
            jwks_refresh: Span::seconds(300),
            jwks_cooldown: Span::seconds(10),
            timeout: Span::seconds(3),
            ca_file: None,
            issuer: None,
            audience: None,
            user_claim: "sub".into(),
            client_id_claim: None,
            leeway: Span::seconds(0),
            require_expiry: true,
        }
    }
}

impl fmt::Debug for JwtSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JwtSettings")
            .field("secret", &self.secret.as_ref().map(|_| "hidden"))
            .field("secret_file", &self.secret_file)
            .field("public_key_file", &self.public_key_file)
            .field("jwks_origin", &self.jwks_url.as_deref().map(agent::origin))
            .field("jwks_file", &self.jwks_file)
            .field("issuer", &self.issuer)
            .field("audience", &self.audience)
            .field("user_claim", &self.user_claim)
            .field("client_id_claim", &self.client_id_claim)
            .finish_non_exhaustive()
    }
}
