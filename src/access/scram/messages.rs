//! The client's two messages, by the grammar of RFC 5802, section 7.

use super::Failure;
use base64::prelude::{BASE64_STANDARD, Engine};

/// The first is kept until the second comes, for a client that has proved nothing yet.
const MESSAGE_BYTES_MAX: usize = 4096;

const MALFORMED: Failure = "its message is malformed";

pub struct ClientFirst<'a> {
    /// The GS2 header, with its last comma.
    pub header: &'a str,
    /// All that follows the header.
    pub bare: &'a str,
    /// Unescaped, and through SASLprep.
    pub user: String,
    pub nonce: &'a str,
}

pub struct ClientFinal<'a> {
    pub without_proof: &'a str,
    /// What it says that the first one's header was.
    pub header: Vec<u8>,
    pub nonce: &'a str,
    pub proof: [u8; 32],
}

impl<'a> ClientFirst<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self, Failure> {
        let text = text(data)?;
        let (binding, rest) = text.split_once(',').ok_or(MALFORMED)?;
        let (acting_as, bare) = rest.split_once(',').ok_or(MALFORMED)?;
        match binding {
            // With `y` it could bind but believes that we cannot, which is true.
            "n" | "y" => {}
            _ if binding.starts_with("p=") => return Err("it demands channel binding"),
            _ => return Err(MALFORMED),
        }
        // A mandatory extension, `m=`, would come first, and so fails here as it must.
        let mut fields = bare.split(',');
        let user = name(value(fields.next(), "n=")?)?;
        let nonce = value(fields.next(), "r=")?;
        if !nonce.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(MALFORMED);
        }
        if !acting_as.is_empty() && name(value(Some(acting_as), "a=")?)? != user {
            return Err("it asks to act as another user");
        }
        Ok(Self { header: text.strip_suffix(bare).ok_or(MALFORMED)?, bare, user, nonce })
    }
}

impl<'a> ClientFinal<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self, Failure> {
        let decode = |text| BASE64_STANDARD.decode(text).map_err(|_| MALFORMED);
        let (without_proof, proof) = text(data)?.rsplit_once(",p=").ok_or(MALFORMED)?;
        let mut fields = without_proof.split(',');
        Ok(Self {
            without_proof,
            header: decode(value(fields.next(), "c=")?)?,
            nonce: value(fields.next(), "r=")?,
            proof: decode(proof)?.try_into().map_err(|_| MALFORMED)?,
        })
    }
}

fn text(data: &[u8]) -> Result<&str, Failure> {
    if data.len() > MESSAGE_BYTES_MAX {
        return Err("its message is too long");
    }
    str::from_utf8(data).map_err(|_| MALFORMED)
}

fn value<'a>(field: Option<&'a str>, key: &str) -> Result<&'a str, Failure> {
    field.and_then(|field| field.strip_prefix(key)).filter(|text| !text.is_empty()).ok_or(MALFORMED)
}

fn name(escaped: &str) -> Result<String, Failure> {
    let mut parts = escaped.split('=');
    let mut name = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_at_checked(2) {
            Some(("2C", rest)) => name.extend([",", rest]),
            Some(("3D", rest)) => name.extend(["=", rest]),
            _ => return Err(MALFORMED),
        }
    }
    match stringprep::saslprep(&name) {
        Ok(name) if !name.is_empty() => Ok(name.into_owned()),
        _ => Err("SASLprep forbids its user name"),
    }
}
