//! The compact form of a signed token (RFC 7515).

use super::Refusal;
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

/// `jwk`, `jku` and `x5u` are not read: a token does not get to bring its own key.
#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<IgnoredAny>,
}

/// What it takes to check the signature.
pub struct Signed<'a> {
    pub algorithm: Algorithm,
    pub key_id: Option<&'a str>,
    pub message: &'a [u8],
    pub signature: Vec<u8>,
}

impl<'a> Token<'a> {
    /// `None` for an ordinary password, even one with two dots in it.
    pub fn recognize(password: &'a [u8]) -> Option<Self> {
        // A token that was read from a file tends to keep its line end.
        let (message, signature) = str::from_utf8(password.trim_ascii()).ok()?.rsplit_once('.')?;
        let (header, payload) = message.split_once('.')?;
        Some(Self { header: decode(header)?, message, payload, signature })
    }

    pub fn signed(&self) -> Result<Signed<'_>, Refusal> {
        if self.header.crit.is_some() {
            return Err(Refusal::Malformed); // RFC 7515, 4.1.11: no extension is known here.
        }
        Ok(Signed {
            // `none` is not among them.
            algorithm: self.header.alg.parse().map_err(|_| Refusal::NoKey)?,
            key_id: self.header.kid.as_deref(),
            message: self.message.as_bytes(),
            signature: URL_SAFE_NO_PAD.decode(self.signature).map_err(|_| Refusal::Malformed)?,
        })
    }

    pub fn claims(&self) -> Result<Claims, Refusal> {
        decode(self.payload).ok_or(Refusal::Malformed)
    }
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}
