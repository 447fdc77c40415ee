//! Decoys for unknown users, so that a login's timing and salt do not reveal whether a user exists.

use aws_lc_rs::hmac;

/// Gives a name the same decoy each time, in a way that nobody without the secret can predict.
pub struct DecoyKey(hmac::Key);

impl DecoyKey {
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA512, secret))
    }

    /// Picks the entry whose cost this name's decoy has. Unknown names then show the same mix of costs
    /// as known ones. If `entries` is in order of cost, a new entry changes the cost of few names.
    pub fn pick<'a, T>(&self, name: &str, entries: &'a [T]) -> Option<&'a T> {
        let fraction = u64::from_be_bytes(*self.derive(b"pick", name).as_ref().first_chunk()?);
        entries.get(((u128::from(fraction) * entries.len() as u128) >> 64) as usize)
    }

    /// Returns this name's decoy salt, of at most 64 bytes.
    pub fn salt(&self, name: &str, length: usize) -> Vec<u8> {
        self.derive(b"salt", name).as_ref().iter().copied().take(length).collect()
    }

    fn derive(&self, purpose: &[u8; 4], name: &str) -> hmac::Tag {
        hmac::sign(&self.0, &[purpose, name.as_bytes()].concat())
    }
}
