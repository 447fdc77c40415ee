//! Decides anew on a client that is connected, after the settings or the credentials have changed.
//!
//! No password is kept for this. A grant from a password file or a stored credential names the
//! secret that was proved, and holds for as long as that is still the user's. Any other grant names
//! the link or the key that it came from, and holds for as long as the listener has that.

use super::api::{Authenticator, Grant, Identity, Permissions};
use super::{Admission, AuthChain};
use crate::model::{ClientId, EndReason};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::sync::Arc;

/// Stands for a stored secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Proof(u64);

/// Where a grant came from that cannot be made again without the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Certificate,
    Http,
    /// What its claims were checked against, and the key that signed it.
    Token {
        expected: Proof,
        key: Proof,
    },
}

/// A built-in link, whose grants can be taken back.
#[allow(unused_variables)]
pub trait Revocable: Authenticator {
    /// What it grants now, without asking for the secret.
    fn grant(&self, client_id: &str, user: &str) -> Option<Grant> {
        None
    }

    /// Whether it still stands by an earlier grant that has a [`Basis`].
    fn upholds(&self, client_id: &str, grant: &Grant) -> bool {
        false
    }

    /// Whether it has this user for this client id, or `None` if it cannot tell. It does no I/O.
    fn lists(&self, client_id: &str, user: &str) -> Option<bool> {
        None
    }

    /// Whether its grants to this user for this client id are bound to the id. It does no I/O.
    fn binds(&self, client_id: &str, user: &str) -> bool {
        false
    }

    /// Changes with a source that it follows between reloads. It may read a file.
    fn edition(&self) -> u64 {
        0
    }
}

/// One thing that an admission rests on.
pub enum GrantRecord {
    Proved(Proof),
    /// It cannot be asked for again without the client.
    Granted(Box<Grant>),
    /// From one of the embedding program's authorizers, which no reload changes.
    Permitted(Arc<dyn Permissions>),
}

pub type Grants = Option<Arc<[GrantRecord]>>;

/// A connected client, as a review needs it.
pub struct ClientIdentity {
    pub client_id: ClientId,
    /// The user that it proved to be, or else the name that it gave.
    pub username: Option<Box<str>>,
    pub address: SocketAddr,
    pub is_local: bool,
    /// As for an [`super::Attempt`].
    pub is_foreign_page: bool,
    pub grants: Grants,
}

impl Proof {
    pub fn of(secret: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        secret.hash(&mut hasher);
        Self(hasher.finish())
    }
}

impl GrantRecord {
    pub(super) fn is_proved(&self) -> bool {
        matches!(self, Self::Proved(_))
    }
}

impl From<&Grant> for GrantRecord {
    fn from(grant: &Grant) -> Self {
        grant.proof.map_or_else(|| Self::Granted(Box::new(grant.clone())), Self::Proved)
    }
}

impl AuthChain {
    pub fn review(&self, client: ClientIdentity) -> Result<Admission, EndReason> {
        let (client_id, name) = (client.client_id.as_str(), client.username.as_deref());
        let (mut grants, mut permitted) = (Vec::new(), Vec::new());
        for ground in client.grants.iter().flat_map(|all| all.iter()) {
            match ground {
                GrantRecord::Proved(proof) => {
                    let mut now =
                        self.revocable.iter().filter_map(|link| link.grant(client_id, name?));
                    let same = |grant: &Grant| {
                        grant.proof == Some(*proof) && grant.user.as_deref() == name
                    };
                    grants.push(now.find(same).ok_or(EndReason::Revoked)?);
                }
                GrantRecord::Granted(grant) => {
                    let is_upheld = self.revocable.iter().any(|l| l.upholds(client_id, grant));
                    if grant.basis.is_some() && !is_upheld {
                        return Err(EndReason::Revoked);
                    }
                    grants.push((**grant).clone());
                }
                GrantRecord::Permitted(permissions) => permitted.push(permissions.clone()),
            }
        }
        let is_anonymous = name.is_none() && self.admits_anonymous(client.is_foreign_page);
        if grants.len() < self.grants_needed() && !is_anonymous {
            return Err(EndReason::Revoked);
        }
        let user = grants.iter().find_map(|grant| grant.user.as_deref());
        let ruled = if self.trusts_names { name } else { user };
        let identity = Identity { client_id, user: ruled, address: client.address };
        let is_local = client.is_local && !client.is_foreign_page;
        let admission = self.entitle(&identity, is_local, &grants, &permitted);
        Ok(Admission { grants: client.grants.clone(), ..admission })
    }
}
