//! Decides anew on a client that is connected, after the settings or the credentials have changed.
//!
//! No password is kept for this. A grant from a password file or a stored credential names the
//! secret that was proved, and holds for as long as that is still the user's.

use super::api::{Grant, Identity, Permissions};
use super::{Admission, Gate};
use crate::model::{ClientId, EndReason};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::sync::Arc;

/// Stands for a stored secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Proof(u64);

/// A link whose grants can be taken back.
pub trait Revocable: Send + Sync {
    /// What it grants now, without asking for the secret.
    fn grant(&self, client_id: &str, user: &str) -> Option<Grant>;
}

/// One thing that an admission rests on.
pub enum Ground {
    Proved(Proof),
    /// It cannot be asked for again without the client.
    Granted(Box<Grant>),
    /// From one of the embedding program's authorizers, which no reload changes.
    Permitted(Arc<dyn Permissions>),
}

pub type Grounds = Option<Arc<[Ground]>>;

/// A connected client, as a review needs it.
pub struct Standing {
    pub client_id: ClientId,
    /// The user that it proved to be, or else the name that it gave.
    pub username: Option<Box<str>>,
    pub address: SocketAddr,
    pub is_local: bool,
    pub grounds: Grounds,
}

impl Proof {
    pub fn of(secret: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        secret.hash(&mut hasher);
        Self(hasher.finish())
    }
}

impl From<&Grant> for Ground {
    fn from(grant: &Grant) -> Self {
        grant.proof.map_or_else(|| Self::Granted(Box::new(grant.clone())), Self::Proved)
    }
}

impl Gate {
    pub fn review(&self, client: Standing) -> Result<Admission, EndReason> {
        let (client_id, name) = (client.client_id.as_str(), client.username.as_deref());
        let (mut grants, mut permitted) = (Vec::new(), Vec::new());
        for ground in client.grounds.iter().flat_map(|all| all.iter()) {
            match ground {
                Ground::Proved(proof) => {
                    let mut now =
                        self.revocable.iter().filter_map(|link| link.grant(client_id, name?));
                    let same = |grant: &Grant| {
                        grant.proof == Some(*proof) && grant.user.as_deref() == name
                    };
                    grants.push(now.find(same).ok_or(EndReason::Revoked)?);
                }
                Ground::Granted(grant) => grants.push((**grant).clone()),
                Ground::Permitted(permissions) => permitted.push(permissions.clone()),
            }
        }
        if grants.len() < self.grants_needed() && !(self.allow_anonymous && name.is_none()) {
            return Err(EndReason::Revoked);
        }
        let user = grants.iter().find_map(|grant| grant.user.as_deref());
        let ruled = if self.trusts_names { name } else { user };
        let identity = Identity { client_id, user: ruled, address: client.address };
        let admission = self.entitle(&identity, client.is_local, &grants, &permitted);
        Ok(Admission { grounds: client.grounds.clone(), ..admission })
    }
}

/// The most that a session from the log could be allowed to receive, through any of the gates, until
/// its client is back. Without this, all that its rules forbid would fill its queue.
pub fn presume(
    gates: &[Arc<Gate>],
    client_id: &str,
    user: Option<&str>,
) -> Option<Arc<dyn Permissions>> {
    // A session without an owner may be anonymous, or imported without its user's name.
    let user = user?;
    let through = |gate: &Arc<Gate>| {
        // Only a proved name is stored, and not which of several links has proved it.
        let only_link = gate.revocable.first().filter(|_| gate.links.len() == 1);
        let grant = only_link.and_then(|link| link.grant(client_id, user));
        let identity = Identity { client_id, user: Some(user), address: ([0; 4], 0).into() };
        (!gate.trusts_names)
            .then(|| gate.entitle(&identity, false, grant.as_slice(), &[]).permissions)?
    };
    let mut each: Vec<_> = gates.iter().map(through).collect::<Option<_>>()?;
    if each.len() > 1 { Some(Arc::new(AnyOf(each))) } else { each.pop() }
}

struct AnyOf(Vec<Arc<dyn Permissions>>);

impl Permissions for AnyOf {
    fn may_publish(&self, topic: &str) -> bool {
        self.0.iter().any(|each| each.may_publish(topic))
    }

    fn may_subscribe(&self, filter: &str) -> bool {
        self.0.iter().any(|each| each.may_subscribe(filter))
    }

    fn may_receive(&self, topic: &str) -> bool {
        self.0.iter().any(|each| each.may_receive(topic))
    }
}
