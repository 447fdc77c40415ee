//! What the listeners' links know of a user who is not logging in. A shard needs this when a client
//! wants an id that belongs to another user, so none of it does I/O.

use super::review::GrantRecord;
use super::{AuthChain, Grants, Mode};
use parking_lot::RwLock;
use std::sync::{Arc, Weak};

/// Until it is given the auth chains, it assumes that every user may exist.
#[derive(Default)]
pub struct Users(RwLock<Vec<Weak<AuthChain>>>);

impl Users {
    pub fn follow<'a>(&self, auth_chains: impl Iterator<Item = &'a Arc<AuthChain>>) {
        *self.0.write() = auth_chains.map(Arc::downgrade).collect();
    }

    /// Returns whether `user` can no longer log in with this client id on any listener. `grants` are
    /// those of its last login, if they are known.
    pub fn is_gone(&self, client_id: &str, user: &str, grants: &Grants) -> bool {
        // If the user came from a list, a link without a list, such as JWT, does not count.
        let was_listed = grants.iter().flat_map(|all| all.iter()).any(GrantRecord::is_proved);
        self.all_chains(|auth_chain| {
            let custom = auth_chain.links.iter().skip(auth_chain.revocable.len()).map(|_| None);
            let built_in = auth_chain.revocable.iter().map(|link| link.lists(client_id, user));
            let mut answers = built_in.chain(custom);
            match auth_chain.mode {
                Mode::All if !auth_chain.links.is_empty() => {
                    answers.any(|listed| listed == Some(false))
                }
                _ => answers.all(|listed| listed.map_or(was_listed, |listed| !listed)),
            }
        })
    }

    /// Returns whether its name, or some link, binds `user` to this client id.
    pub fn is_bound(&self, client_id: &str, user: &str) -> bool {
        let mut auth_chains = self.auth_chains().into_iter().flatten();
        user == client_id
            || auth_chains.any(|auth_chain| {
                auth_chain.revocable.iter().any(|link| link.binds(client_id, user))
            })
    }

    /// Returns whether no listener has a link, so that user names are not verified.
    pub fn are_unchecked(&self) -> bool {
        self.all_chains(|auth_chain| auth_chain.trusts_names)
    }

    /// Returns whether `holds` is true of every auth chain, and false if the chains are unknown.
    fn all_chains(&self, holds: impl Fn(&AuthChain) -> bool) -> bool {
        let auth_chains = self.auth_chains();
        !auth_chains.is_empty()
            && auth_chains.iter().all(|auth_chain| auth_chain.as_deref().is_some_and(&holds))
    }

    fn auth_chains(&self) -> Vec<Option<Arc<AuthChain>>> {
        self.0.read().iter().map(Weak::upgrade).collect()
    }
}
