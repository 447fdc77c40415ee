//! The hashes that a password file may hold.

use super::semaphore::Semaphore;
use super::{RandomError, random};
use aws_lc_rs::{digest, pbkdf2};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, STANDARD_PAD_INDIFFERENT};
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use subtle::ConstantTimeEq;

/// Costs are bounded, so that one line of a file cannot hold a login thread for minutes.
pub const ITERATIONS_MAX: u32 = 1_000_000;
const ARGON2_MEMORY_KIB_MAX: u32 = 256 * 1024;
const ARGON2_PASSES_MAX: u32 = 16;
const ARGON2_LANES_MAX: u32 = 16;

/// Each Argon2 hash takes tens of megabytes, and any unauthenticated CONNECT can start one.
static ARGON2: Semaphore = Semaphore::new(4);

/// A hash function with its cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scheme {
    /// moquette's scheme, which has no salt.
    Sha256,
    /// Mosquitto's `$6$`: one SHA-512 of password and salt, and not the crypt(3) of that name.
    Sha512,
    /// Mosquitto's `$7$`.
    Pbkdf2 {
        iterations: NonZeroU32,
    },
    Argon2id {
        memory_kib: u32,
        passes: u32,
        lanes: u32,
    },
}

/// A password hash. It is not `Debug`, because a leaked hash allows offline guessing.
pub struct Hash {
    scheme: Scheme,
    salt: Vec<u8>,
    digest: Vec<u8>,
}

/// Why a password cannot be hashed.
#[derive(Debug, thiserror::Error)]
pub enum HashError {
    #[error(transparent)]
    Random(#[from] RandomError),
    #[error("too little memory to hash")]
    OutOfMemory,
}

/// Why a text is not a valid hash. No variant quotes the text.
#[derive(Debug, thiserror::Error)]
pub enum ParseHashError {
    #[error("its password is not hashed; `batonmq passwd -U FILE` hashes plain text")]
    PlainText,
    #[error("its hash is of an unknown kind; use $6$, $7$, $argon2id$ or hex SHA-256")]
    UnknownScheme,
    #[error("its hash has missing or unknown fields; set the password again")]
    Fields,
    #[error("its Argon2 cost is not of the form m=KIB,t=PASSES,p=LANES")]
    Argon2Cost,
    #[error("its Argon2 memory is less than 8 KiB for each lane")]
    Argon2Memory,
    #[error("its {field} must be a number from 1 to {max}")]
    Number { field: &'static str, max: u32 },
    #[error("its {0} has the wrong length; set the password again")]
    Length(&'static str),
    #[error("its {0} is not Base64; set the password again")]
    Base64(&'static str),
}

impl Scheme {
    /// Argon2id with the cost that Mosquitto 2.1 uses.
    pub const ARGON2ID: Self = Self::Argon2id { memory_kib: 47_104, passes: 1, lanes: 1 };

    /// Hashes the password. Returns `None` if Argon2 cannot allocate its memory.
    fn digest(self, password: &[u8], salt: &[u8], length: usize) -> Option<Vec<u8>> {
        let once = |function| digest::digest(function, &[password, salt].concat()).as_ref().into();
        let mut output = vec![0; length];
        match self {
            Self::Sha256 => output = once(&digest::SHA256),
            Self::Sha512 => output = once(&digest::SHA512),
            Self::Pbkdf2 { iterations } => {
                pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA512, iterations, salt, password, &mut output);
            }
            Self::Argon2id { memory_kib, passes, lanes } => {
                use argon2::{Algorithm, Argon2, Params, Version};
                let params = Params::new(memory_kib, passes, lanes, Some(length)).ok()?;
                let _permit = ARGON2.acquire();
                Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
                    .hash_password_into(password, salt, &mut output)
                    .inspect_err(|error| log::error!("a password could not be hashed: {error}"))
                    .ok()?;
            }
        }
        Some(output)
    }
}

impl Hash {
    pub fn new(scheme: Scheme, password: &[u8]) -> Result<Self, HashError> {
        let (salt, length) = match scheme {
            Scheme::Sha256 => (Vec::new(), 32),
            // The only length of salt that Mosquitto 2.0 reads.
            Scheme::Sha512 | Scheme::Pbkdf2 { .. } => (random::<12>()?.into(), 64),
            Scheme::Argon2id { .. } => (random::<16>()?.into(), 64),
        };
        let digest = scheme.digest(password, &salt, length).ok_or(HashError::OutOfMemory)?;
        Ok(Self { scheme, salt, digest })
    }

    pub fn parse(text: &str) -> Result<Self, ParseHashError> {
        match text.split('$').collect::<Vec<_>>()[..] {
            ["", "6", salt, digest] => Self::salted_sha512(Scheme::Sha512, salt, digest),
            ["", "7", iterations, salt, digest] => {
                let iterations = NonZeroU32::new(number(iterations, "iterations", ITERATIONS_MAX)?);
                let iterations = iterations.unwrap_or(NonZeroU32::MIN);
                Self::salted_sha512(Scheme::Pbkdf2 { iterations }, salt, digest)
            }
            ["", "argon2id", "v=19", cost, salt, digest] => Ok(Self {
                scheme: argon2_cost(cost)?,
                salt: bytes(salt, "salt", 8..=64)?,
                digest: bytes(digest, "digest", 16..=64)?,
            }),
            ["", "6" | "7" | "argon2id", _, ..] => Err(ParseHashError::Fields),
            _ if Self::is_plain_text(text) => Err(ParseHashError::PlainText),
            _ => match hex::decode(text) {
                Ok(digest) => Ok(Self { scheme: Scheme::Sha256, salt: Vec::new(), digest }),
                Err(_) => Err(ParseHashError::UnknownScheme),
            },
        }
    }

    fn salted_sha512(scheme: Scheme, salt: &str, digest: &str) -> Result<Self, ParseHashError> {
        let salt = bytes(salt, "salt", 12..=64)?;
        Ok(Self { scheme, salt, digest: bytes(digest, "digest", 64..=64)? })
    }

    /// Returns whether `text` is a plain-text password. A damaged hash, or one of an unknown scheme,
    /// is not.
    pub fn is_plain_text(text: &str) -> bool {
        let hex = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let known = ["$6$", "$7$", "$argon2"].iter().any(|start| text.starts_with(start));
        let foreign = text.starts_with('$') && text.matches('$').count() >= 3 && text.len() > 30;
        !(hex || known || foreign)
    }

    pub fn encode(&self) -> String {
        let engine = match self.scheme {
            Scheme::Argon2id { .. } => STANDARD_NO_PAD,
            _ => STANDARD,
        };
        let salt = engine.encode(&self.salt);
        let digest = engine.encode(&self.digest);
        match self.scheme {
            Scheme::Sha256 => hex::encode(&self.digest),
            Scheme::Sha512 => format!("$6${salt}${digest}"),
            Scheme::Pbkdf2 { iterations } => format!("$7${iterations}${salt}${digest}"),
            Scheme::Argon2id { memory_kib, passes, lanes } => {
                format!("$argon2id$v=19$m={memory_kib},t={passes},p={lanes}${salt}${digest}")
            }
        }
    }

    pub fn cost(&self) -> Scheme {
        self.scheme
    }

    pub fn verify(&self, password: &[u8]) -> bool {
        let digest = self.scheme.digest(password, &self.salt, self.digest.len());
        digest.is_some_and(|digest| digest.ct_eq(&self.digest).into())
    }
}

fn argon2_cost(text: &str) -> Result<Scheme, ParseHashError> {
    let fields: Vec<_> = text.split(',').map(|field| field.split_once('=')).collect();
    let [Some(("m", memory)), Some(("t", passes)), Some(("p", lanes))] = fields[..] else {
        return Err(ParseHashError::Argon2Cost);
    };
    let memory_kib = number(memory, "Argon2 memory in KiB", ARGON2_MEMORY_KIB_MAX)?;
    let passes = number(passes, "Argon2 passes", ARGON2_PASSES_MAX)?;
    let lanes = number(lanes, "Argon2 lanes", ARGON2_LANES_MAX)?;
    if memory_kib < 8 * lanes {
        return Err(ParseHashError::Argon2Memory);
    }
    Ok(Scheme::Argon2id { memory_kib, passes, lanes })
}

fn number(text: &str, field: &'static str, max: u32) -> Result<u32, ParseHashError> {
    let number = text.parse().ok().filter(|number| (1..=max).contains(number));
    number.ok_or(ParseHashError::Number { field, max })
}

fn bytes(
    text: &str,
    field: &'static str,
    length: RangeInclusive<usize>,
) -> Result<Vec<u8>, ParseHashError> {
    match STANDARD_PAD_INDIFFERENT.decode(text) {
        Ok(bytes) if length.contains(&bytes.len()) => Ok(bytes),
        Ok(_) => Err(ParseHashError::Length(field)),
        Err(_) => Err(ParseHashError::Base64(field)),
    }
}
