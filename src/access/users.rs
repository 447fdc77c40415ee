//! What the listeners' links know of a user who is not logging in. A shard asks this when someone
//! wants a client id that another user has, so none of it does I/O.

use super::review::Ground;
use super::{Gate, Grounds, Mode};
use parking_lot::RwLock;
use std::sync::{Arc, Weak};

/// Until it is given the gates, every user may exist.
#[derive(Default)]
pub struct Users(RwLock<Vec<Weak<Gate>>>);

impl Users {
    pub fn follow<'a>(&self, gates: impl Iterator<Item = &'a Arc<Gate>>) {
        *self.0.write() = gates.map(Arc::downgrade).collect();
    }

    /// Whether `user` can no longer log in with this client id on any listener. `grounds` are those
    /// of its last login, if they are known.
    pub fn is_gone(&self, client_id: &str, user: &str, grounds: &Grounds) -> bool {
        // A link that has no list, such as JWT, does not keep a user that came from a list.
        let was_listed = grounds.iter().flat_map(|all| all.iter()).any(Ground::is_proved);
        self.all_gates(|gate| {
            let custom = gate.links.iter().skip(gate.revocable.len()).map(|_| None);
            let built_in = gate.revocable.iter().map(|link| link.lists(client_id, user));
            let mut answers = built_in.chain(custom);
            match gate.mode {
                Mode::All if !gate.links.is_empty() => answers.any(|listed| listed == Some(false)),
                _ => answers.all(|listed| listed.map_or(was_listed, |listed| !listed)),
            }
        })
    }

    /// Whether its name, or some link, ties `user` to this client id.
    pub fn is_bound(&self, client_id: &str, user: &str) -> bool {
        let mut gates = self.gates().into_iter().flatten();
        user == client_id
            || gates.any(|gate| gate.revocable.iter().any(|link| link.binds(client_id, user)))
    }

    /// Whether no listener has a link, so that clients are who they say.
    pub fn are_unchecked(&self) -> bool {
        self.all_gates(|gate| gate.trusts_names)
    }

    /// False if there is no telling.
    fn all_gates(&self, holds: impl Fn(&Gate) -> bool) -> bool {
        let gates = self.gates();
        !gates.is_empty() && gates.iter().all(|gate| gate.as_deref().is_some_and(&holds))
    }

    fn gates(&self) -> Vec<Option<Arc<Gate>>> {
        self.0.read().iter().map(Weak::upgrade).collect()
    }
}
