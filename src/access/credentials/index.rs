//! Finds the credential for a login, in a time that does not grow with their number.

use super::file::Document;
use super::{Credential, Rules};
use crate::access::api::{Grant, Permissions};
use crate::access::password::DecoyKey;
use crate::access::review::Proof;
use crate::access::scram::Verifier;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

pub struct Index {
    entries: Vec<Entry>,
    /// Places in `entries`, by `key`.
    places: HashMap<String, usize>,
    any_without_user: bool,
    /// Places of those with a password, in order of its cost.
    with_password: Vec<usize>,
    decoy_key: DecoyKey,
}

pub struct Entry {
    pub credential: Credential,
    /// Compiled at the first login: doing it for all would hold up each reload for seconds.
    permissions: OnceLock<Option<Arc<dyn Permissions>>>,
}

impl Index {
    /// `document` has been checked, so no two of its credentials have the same key.
    pub fn new(document: Document) -> Self {
        let decoy_key = DecoyKey::new(document.decoy_secret().as_bytes());
        let all = document.credentials;
        let keys = all.iter().map(|one| key(one.client_id.as_deref(), one.username.as_deref()));
        let mut with_password: Vec<_> =
            (0..all.len()).filter(|&at| all[at].password.is_some()).collect();
        with_password.sort_by_key(|&at| all[at].password.as_ref().map(Verifier::iterations));
        Self {
            places: keys.zip(0..).collect(),
            any_without_user: all.iter().any(|one| one.username.is_none()),
            with_password,
            decoy_key,
            entries: (all.into_iter())
                .map(|credential| Entry { credential, permissions: OnceLock::new() })
                .collect(),
        }
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn has_any_without_user(&self) -> bool {
        self.any_without_user
    }

    /// The most specific one. It alone decides: a wrong password does not fall back on a laxer one.
    pub fn find(&self, client_id: &str, user: Option<&str>) -> Option<&Entry> {
        let id = Some(client_id);
        let places = [(id, user), (id, None), (None, user)]
            .map(|(id, user)| self.places.get(&key(id, user)).copied());
        self.entries.get(places.into_iter().flatten().next()?)
    }

    /// The one that decides on this login, if it makes the client `user`.
    pub fn find_user(&self, client_id: &str, user: &str) -> Option<&Entry> {
        self.find(client_id, Some(user)).filter(|entry| entry.credential.user() == user)
    }

    /// The most specific one that is about `user`, who has proved to be that in another way.
    pub fn find_rules(&self, client_id: &str, user: &str) -> Option<&Entry> {
        let of_any_id = || self.entries.get(*self.places.get(&key(None, Some(user)))?);
        self.find_user(client_id, user).or_else(of_any_id)
    }

    /// SCRAM always names a user, so a credential with no user name goes by its own name there.
    pub fn find_for_scram(&self, client_id: &str, user: &str) -> Option<(&Entry, &Verifier)> {
        let entry = self.find_user(client_id, user)?;
        Some((entry, entry.credential.password.as_ref()?))
    }

    pub fn decoy(&self, user: &str) -> Verifier {
        let model = self.decoy_key.pick(user, &self.with_password);
        let model = model.and_then(|&at| self.entries.get(at)?.credential.password.as_ref());
        Verifier::decoy(&self.decoy_key, user, model)
    }
}

impl Entry {
    /// `None` if its rules do not compile.
    pub fn grant(&self) -> Option<Grant> {
        let Credential { name, password, rules, limits, class, .. } = &self.credential;
        let permissions = match rules {
            Some(rules) => Some(self.permissions.get_or_init(|| self.compile(rules)).clone()?),
            None => None,
        };
        let grant = Grant::for_user(self.credential.user());
        let proof = Some(Proof::of((name, password.clone().map(Into::<String>::into))));
        let is_bound = self.credential.client_id.is_some();
        Some(Grant { permissions, limits: *limits, class: *class, proof, is_bound, ..grant })
    }

    fn compile(&self, rules: &Rules) -> Option<Arc<dyn Permissions>> {
        let name = &self.credential.name;
        let refuse = |why: &String| log::error!("credential {name:?} admits nobody: {why}");
        Some(Arc::new(rules.compile().inspect_err(refuse).ok()?))
    }
}

/// A stored part is never empty and holds no U+0000, so a login's key can equal only the right one.
fn key(client_id: Option<&str>, user: Option<&str>) -> String {
    [client_id.unwrap_or(""), user.unwrap_or("")].join("\0")
}
