//! What the listeners' links know of a user who is not logging in. A shard asks this when someone
//! wants a client id that another user has, so none of it does I/O.

use super::review::GrantRecord;
use super::{AuthChain, Grants, Mode};
use parking_lot::RwLock;
use std::sync::{Arc, Weak};

/// Until it is given the gates, every user may exist.
#[derive(Default)]
pub struct Users(RwLock<Vec<Weak<AuthChain>>>);

impl Users {
    pub fn follow<'a>(&self, auth_chains: impl Iterator<Item = &'a Arc<AuthChain>>) {
        *self.0.write() = auth_chains.map(Arc::downgrade).collect();
    }

    /// Whether `user` can no longer log in with this client id on any listener. `grounds` are those
    /// of its last login, if they are known.
    pub fn is_gone(&self, client_id: &str, user: &str, grants: &Grants) -> bool {
        // A link that has no list, such as JWT, does not keep a user that came from a list.
        let was_listed = grants.iter().flat_map(|all| all.iter()).any(GrantRecord::is_proved);
        self.all_gates(|auth_chain| {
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

    /// Whether its name, or some link, ties `user` to this client id.
    pub fn is_bound(&self, client_id: &str, user: &str) -> bool {
        let mut auth_chains = self.auth_chains().into_iter().flatten();
        user == client_id
            || auth_chains.any(|auth_chain| {
                auth_chain.revocable.iter().any(|link| link.binds(client_id, user))
            })
    }

    /// Whether no listener has a link, so that clients are who they say.
    pub fn are_unchecked(&self) -> bool {
        self.all_gates(|auth_chain| auth_chain.trusts_names)
    }

    /// False if there is no telling.
    fn all_gates(&self, holds: impl Fn(&AuthChain) -> bool) -> bool {
        let auth_chains = self.auth_chains();
        !auth_chains.is_empty()
            && auth_chains.iter().all(|auth_chain| auth_chain.as_deref().is_some_and(&holds))
    }

    fn auth_chains(&self) -> Vec<Option<Arc<AuthChain>>> {
        self.0.read().iter().map(Weak::upgrade).collect()
    }
}
