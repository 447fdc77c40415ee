//! The compact form of a signed token (RFC 7515).

use super::TokenError;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::Algorithm;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value};

pub type Claims = Map<String, Value>;

pub struct Token<'a> {
    header: Header,
    /// The header and the payload, as they were signed.
    message: &'a str,
    payload: &'a str,
    signature: &'a str,
}

/// `jwk`, `jku` and `x5u` are not read: a token must not supply its own key.
#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<IgnoredAny>,
}

/// The parts of a token that the signature check needs.
pub struct Signed<'a> {
    pub algorithm: Algorithm,
    pub key_id: Option<&'a str>,
    pub message: &'a [u8],
    pub signature: Vec<u8>,
}

impl<'a> Token<'a> {
    /// Splits a token into its parts. Returns `None` for an ordinary password, even one with two dots.
    pub fn recognize(password: &'a [u8]) -> Option<Self> {
        // A token that was read from a file tends to keep its line end.
        let (message, signature) = str::from_utf8(password.trim_ascii()).ok()?.rsplit_once('.')?;
        let (header, payload) = message.split_once('.')?;
        Some(Self { header: decode(header)?, message, payload, signature })
    }

    pub fn signed(&self) -> Result<Signed<'_>, TokenError> {
        if self.header.crit.is_some() {
            return Err(TokenError::Malformed); // RFC 7515, 4.1.11: no extension is known here.
        }
        Ok(Signed {
            // The algorithm `none` does not parse.
            algorithm: self.header.alg.parse().map_err(|_| TokenError::NoKey)?,
            key_id: self.header.kid.as_deref(),
            message: self.message.as_bytes(),
            signature: URL_SAFE_NO_PAD.decode(self.signature).map_err(|_| TokenError::Malformed)?,
        })
    }

    pub fn claims(&self) -> Result<Claims, TokenError> {
        decode(self.payload).ok_or(TokenError::Malformed)
    }
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}
