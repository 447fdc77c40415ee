//! The stored form of a password. It can check both a SCRAM proof and a plain password.

use crate::access::password::{DecoyKey, ITERATIONS_MAX, RandomError, random};
use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use std::num::NonZeroU32;
use subtle::ConstantTimeEq;

/// The minimum that RFC 7677 recommends. A small device computes this many at each login.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
const SALT_BYTES: usize = 16;

type Key = [u8; 32];

/// Its text form is `SCRAM-SHA-256$ITERATIONS:SALT$STORED_KEY:SERVER_KEY`. It is secret, so it is not
/// `Debug`. `==` detects edits, and must not check a login: it does not take constant time.
#[derive(Clone, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Verifier {
    iterations: NonZeroU32,
    salt: Vec<u8>,
    stored_key: Key,
    server_key: Key,
}

#[derive(Debug, thiserror::Error)]
#[error("a password is no SCRAM-SHA-256 verifier of at most {ITERATIONS_MAX} iterations")]
pub struct ParseVerifierError;

impl Verifier {
    pub fn new(password: &[u8]) -> Result<Self, RandomError> {
        Ok(Self::derive(password, random::<SALT_BYTES>()?.into(), ITERATIONS))
    }

    pub(super) fn derive(password: &[u8], salt: Vec<u8>, iterations: NonZeroU32) -> Self {
        // An MQTT password may be any bytes. What SASLprep cannot take is hashed as it is.
        let prepared =
            str::from_utf8(password).ok().and_then(|text| stringprep::saslprep(text).ok());
        let prepared = prepared.filter(|text| !text.is_empty());
        let password = prepared.as_deref().map_or(password, str::as_bytes);
        let mut salted = Key::default();
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, &salt, password, &mut salted);
        let stored_key = sha256(&sign(&salted, "Client Key"));
        Self { iterations, salt, stored_key, server_key: sign(&salted, "Server Key") }
    }

    /// Returns a verifier that no password matches. Its cost and salt length are those of `model`, or
    /// else those of a new verifier.
    pub fn decoy(key: &DecoyKey, user: &str, model: Option<&Self>) -> Self {
        Self {
            iterations: model.map_or(ITERATIONS, Self::iterations),
            salt: key.salt(user, model.map_or(SALT_BYTES, |model| model.salt.len())),
            stored_key: Key::default(),
            server_key: Key::default(),
        }
    }

    pub fn iterations(&self) -> NonZeroU32 {
        self.iterations
    }

    pub fn salt(&self) -> &[u8] {
        &self.salt
    }

    pub fn check_password(&self, password: &[u8]) -> bool {
        self.is_same(&Self::derive(password, self.salt.clone(), self.iterations))
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.stored_key.ct_eq(&other.stored_key).into()
    }

    /// Checks the client's proof. If it is right, returns the server signature, which authenticates
    /// the server to the client.
    pub(super) fn check_proof(&self, transcript: &str, proof: &Key) -> Option<Key> {
        let client_key = xor(proof, &sign(&self.stored_key, transcript));
        let right: bool = sha256(&client_key).ct_eq(&self.stored_key).into();
        right.then(|| sign(&self.server_key, transcript))
    }

    fn parse(text: &str) -> Option<Self> {
        let decode = |text| BASE64_STANDARD.decode(text).ok();
        let (parameters, keys) = text.strip_prefix("SCRAM-SHA-256$")?.split_once('$')?;
        let (iterations, salt) = parameters.split_once(':')?;
        let (stored_key, server_key) = keys.split_once(':')?;
        Some(Self {
            iterations: iterations
                .parse()
                .ok()
                .filter(|n: &NonZeroU32| n.get() <= ITERATIONS_MAX)?,
            salt: decode(salt).filter(|salt| (8..=64).contains(&salt.len()))?,
            stored_key: decode(stored_key)?.try_into().ok()?,
            server_key: decode(server_key)?.try_into().ok()?,
        })
    }
}

impl TryFrom<String> for Verifier {
    type Error = ParseVerifierError;

    fn try_from(text: String) -> Result<Self, ParseVerifierError> {
        Self::parse(&text).ok_or(ParseVerifierError)
    }
}

impl From<Verifier> for String {
    fn from(verifier: Verifier) -> Self {
        let Verifier { iterations, salt, stored_key, server_key } = verifier;
        let [salt, stored_key, server_key] =
            [&salt[..], &stored_key, &server_key].map(|bytes| BASE64_STANDARD.encode(bytes));
        format!("SCRAM-SHA-256${iterations}:{salt}${stored_key}:{server_key}")
    }
}

pub(super) fn sign(key: &Key, text: &str) -> Key {
    to_key(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes()).as_ref())
}

pub(super) fn sha256(key: &Key) -> Key {
    to_key(digest::digest(&digest::SHA256, key).as_ref())
}

pub(super) fn xor(left: &Key, right: &Key) -> Key {
    std::array::from_fn(|at| left[at] ^ right[at])
}

fn to_key(sha256: &[u8]) -> Key {
    sha256.try_into().expect("SHA-256 gives 32 bytes")
}
