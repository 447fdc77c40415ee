//! Password files, as Mosquitto and moquette write them.

mod decoy;
pub mod edit;
mod gate;
mod hash;
mod lines;
pub mod rewrite;
#[cfg(test)]
pub(super) mod tests;

pub use decoy::DecoyKey;
pub use hash::{Hash, ITERATIONS_MAX, Scheme};

use super::api::{Authenticator, Grant, Login, Verdict};
use super::review::{Proof, Revocable};
use lines::{BadLine, Line};
use std::collections::HashMap;
use std::path::Path;

/// The users of a password file, as it was when it was loaded.
pub struct PasswordFile {
    /// Each user's place in `hashes`.
    users: HashMap<Box<str>, usize>,
    /// In order of cost.
    hashes: Vec<Hash>,
    decoy_key: DecoyKey,
}

impl PasswordFile {
    pub fn load(path: &Path) -> Result<PasswordFile, String> {
        let text = std::fs::read(path)
            .map_err(|error| format!("password file {path:?} cannot be read: {error}"))?;
        Self::parse(&text).map_err(|bad| format!("password file {path:?}, {bad}"))
    }

    fn parse(text: &[u8]) -> Result<Self, BadLine> {
        let mut entries = Vec::new();
        let mut first_lines = HashMap::new();
        for line in Line::all(text) {
            let Some(entry) = line.entry()? else { continue };
            if let Some(first) = first_lines.insert(entry.user, line.number) {
                return Err(line.bad(format!("its user is on line {first} too; remove one")));
            }
            entries.push((entry.user, Hash::parse(entry.hash()).map_err(|why| line.bad(why))?));
        }
        // The oldest hash is a secret that outlives restarts and most edits.
        let secret = entries.first().map(|(_, hash)| hash.encode()).unwrap_or_default();
        entries.sort_by_key(|(_, hash)| hash.cost());
        Ok(Self {
            users: entries.iter().enumerate().map(|(at, &(user, _))| (user.into(), at)).collect(),
            hashes: entries.into_iter().map(|(_, hash)| hash).collect(),
            decoy_key: DecoyKey::new(secret.as_bytes()),
        })
    }

    pub fn has_user(&self, user: &str) -> bool {
        self.users.contains_key(user)
    }

    /// The hash to try a password on, and whether it is this user's own.
    fn hash_for(&self, user: &str) -> Option<(&Hash, bool)> {
        let decoy = self.decoy_key.pick(user, &self.hashes)?;
        let own = self.users.get(user).and_then(|&at| self.hashes.get(at));
        Some((own.unwrap_or(decoy), own.is_some()))
    }
}

impl Authenticator for PasswordFile {
    fn authenticate(&self, login: &Login<'_>) -> Verdict {
        let (Some(user), Some(password)) = (login.username, login.password) else {
            return Verdict::Abstain;
        };
        let Some((hash, own)) = self.hash_for(user) else { return Verdict::Abstain };
        // The optimizer must not skip work whose result an unknown user has no use for.
        let right = std::hint::black_box(hash.verify(password));
        let grant = (right && own).then(|| self.grant(login.client_id, user)).flatten();
        grant.map_or(Verdict::Abstain, Verdict::Allow)
    }
}

impl Revocable for PasswordFile {
    fn grant(&self, _client_id: &str, user: &str) -> Option<Grant> {
        let hash = self.hashes.get(*self.users.get(user)?)?;
        Some(Grant { proof: Some(Proof::of(hash.encode())), ..Grant::for_user(user) })
    }

    fn lists(&self, _client_id: &str, user: &str) -> Option<bool> {
        Some(self.has_user(user))
    }
}

/// Fresh bytes from the system's generator, for a salt, a nonce or a key.
pub fn random<const N: usize>() -> Result<[u8; N], String> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| "the system gave no random bytes")?;
    Ok(bytes)
}
