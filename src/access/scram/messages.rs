//! The client's two messages, by the grammar of RFC 5802, section 7.

use super::ScramError::{self, Malformed};
use base64::prelude::{BASE64_STANDARD, Engine};

/// The limit is low because the first message is kept for a client that has not authenticated yet.
const MESSAGE_BYTES_MAX: usize = 4096;

pub struct ClientFirst<'a> {
    /// The GS2 header, with its last comma.
    pub header: &'a str,
    /// All that follows the header.
    pub bare: &'a str,
    /// The user name, unescaped and normalized with SASLprep.
    pub user: String,
    pub nonce: &'a str,
}

pub struct ClientFinal<'a> {
    pub without_proof: &'a str,
    /// The first message's GS2 header, as the client repeats it.
    pub header: Vec<u8>,
    pub nonce: &'a str,
    pub proof: [u8; 32],
}

impl<'a> ClientFirst<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self, ScramError> {
        let text = text(data)?;
        let (binding, rest) = text.split_once(',').ok_or(Malformed)?;
        let (acting_as, bare) = rest.split_once(',').ok_or(Malformed)?;
        match binding {
            // `y` means that the client supports channel binding and assumes that we do not, which
            // is true.
            "n" | "y" => {}
            _ if binding.starts_with("p=") => return Err(ScramError::ChannelBinding),
            _ => return Err(Malformed),
        }
        // A mandatory extension, `m=`, would come first, and so fails here as it must.
        let mut fields = bare.split(',');
        let user = name(value(fields.next(), "n=")?)?;
        let nonce = value(fields.next(), "r=")?;
        if !nonce.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Malformed);
        }
        if !acting_as.is_empty() && name(value(Some(acting_as), "a=")?)? != user {
            return Err(ScramError::OtherAuthorizationId);
        }
        Ok(Self { header: text.strip_suffix(bare).ok_or(Malformed)?, bare, user, nonce })
    }
}

impl<'a> ClientFinal<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self, ScramError> {
        let decode = |text| BASE64_STANDARD.decode(text).map_err(|_| Malformed);
        let (without_proof, proof) = text(data)?.rsplit_once(",p=").ok_or(Malformed)?;
        let mut fields = without_proof.split(',');
        Ok(Self {
            without_proof,
            header: decode(value(fields.next(), "c=")?)?,
            nonce: value(fields.next(), "r=")?,
            proof: decode(proof)?.try_into().map_err(|_| Malformed)?,
        })
    }
}

fn text(data: &[u8]) -> Result<&str, ScramError> {
    if data.len() > MESSAGE_BYTES_MAX {
        return Err(ScramError::TooLong);
    }
    str::from_utf8(data).map_err(|_| Malformed)
}

fn value<'a>(field: Option<&'a str>, key: &str) -> Result<&'a str, ScramError> {
    field.and_then(|field| field.strip_prefix(key)).filter(|text| !text.is_empty()).ok_or(Malformed)
}

fn name(escaped: &str) -> Result<String, ScramError> {
    let mut parts = escaped.split('=');
    let mut name = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_at_checked(2) {
            Some(("2C", rest)) => name.extend([",", rest]),
            Some(("3D", rest)) => name.extend(["=", rest]),
            _ => return Err(Malformed),
        }
    }
    match stringprep::saslprep(&name) {
        Ok(name) if !name.is_empty() => Ok(name.into_owned()),
        _ => Err(ScramError::ForbiddenUserName),
    }
}
