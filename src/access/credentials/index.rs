//! Finds the credential for a login in constant time.

use super::file::Document;
use super::{Credential, TopicRules};
use crate::access::api::{Grant, Permissions};
use crate::access::password::DecoyKey;
use crate::access::review::Fingerprint;
use crate::access::scram::Verifier;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

pub struct CredentialIndex {
    entries: Vec<IndexedCredential>,
    /// Indexes into `entries`, by `key`.
    by_key: HashMap<String, usize>,
    any_without_user: bool,
    /// The indexes of the entries that have a password, in order of its hashing cost.
    with_password: Vec<usize>,
    decoy_key: DecoyKey,
}

pub struct IndexedCredential {
    pub credential: Credential,
    /// The rules are compiled at the first login: compiling all would delay each reload by seconds.
    permissions: OnceLock<Option<Arc<dyn Permissions>>>,
}

impl CredentialIndex {
    /// Builds the index. `document` must have been checked, so that no two keys are equal.
    pub fn new(document: Document) -> Self {
        let decoy_key = DecoyKey::new(document.decoy_secret().as_bytes());
        let all = document.credentials;
        let keys = all.iter().map(|one| key(one.client_id.as_deref(), one.username.as_deref()));
        let mut with_password: Vec<_> =
            (0..all.len()).filter(|&at| all[at].password.is_some()).collect();
        with_password.sort_by_key(|&at| all[at].password.as_ref().map(Verifier::iterations));
        Self {
            by_key: keys.zip(0..).collect(),
            any_without_user: all.iter().any(|one| one.username.is_none()),
            with_password,
            decoy_key,
            entries: (all.into_iter())
                .map(|credential| IndexedCredential { credential, permissions: OnceLock::new() })
                .collect(),
        }
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn has_any_without_user(&self) -> bool {
        self.any_without_user
    }

    /// Returns the most specific credential for a login. It alone decides: after a wrong password, no
    /// less specific one is tried.
    pub fn find(&self, client_id: &str, user: Option<&str>) -> Option<&IndexedCredential> {
        let id = Some(client_id);
        let by_key = [(id, user), (id, None), (None, user)]
            .map(|(id, user)| self.by_key.get(&key(id, user)).copied());
        self.entries.get(by_key.into_iter().flatten().next()?)
    }

    /// Returns the credential that decides this login, if it makes the client `user`.
    pub fn find_user(&self, client_id: &str, user: &str) -> Option<&IndexedCredential> {
        self.find(client_id, Some(user)).filter(|entry| entry.credential.user() == user)
    }

    /// Returns the most specific credential for `user`, who has authenticated in another way.
    pub fn find_rules(&self, client_id: &str, user: &str) -> Option<&IndexedCredential> {
        let of_any_id = || self.entries.get(*self.by_key.get(&key(None, Some(user)))?);
        self.find_user(client_id, user).or_else(of_any_id)
    }

    /// Returns the credential and its verifier. SCRAM always names a user, so a credential without a
    /// user name is found by its own name.
    pub fn find_for_scram(
        &self,
        client_id: &str,
        user: &str,
    ) -> Option<(&IndexedCredential, &Verifier)> {
        let entry = self.find_user(client_id, user)?;
        Some((entry, entry.credential.password.as_ref()?))
    }

    pub fn decoy(&self, user: &str) -> Verifier {
        let model = self.decoy_key.pick(user, &self.with_password);
        let model = model.and_then(|&at| self.entries.get(at)?.credential.password.as_ref());
        Verifier::decoy(&self.decoy_key, user, model)
    }
}

impl IndexedCredential {
    /// Returns the credential's grant, or `None` if its rules do not compile.
    pub fn grant(&self) -> Option<Grant> {
        let Credential { name, password, rules, limits, class, .. } = &self.credential;
        let permissions = match rules {
            Some(rules) => Some(self.permissions.get_or_init(|| self.compile(rules)).clone()?),
            None => None,
        };
        let grant = Grant::for_user(self.credential.user());
        let proof = Some(Fingerprint::of((name, password.clone().map(Into::<String>::into))));
        let is_bound = self.credential.client_id.is_some();
        Some(Grant { permissions, limits: *limits, class: *class, proof, is_bound, ..grant })
    }

    fn compile(&self, rules: &TopicRules) -> Option<Arc<dyn Permissions>> {
        match rules.compile() {
            Ok(compiled) => Some(Arc::new(compiled)),
            Err(error) => {
                log::error!("credential {:?} admits nobody: {error}", self.credential.name);
                None
            }
        }
    }
}

/// Returns the look-up key. A stored part is never empty and holds no U+0000, so keys cannot collide.
fn key(client_id: Option<&str>, user: Option<&str>) -> String {
    [client_id.unwrap_or(""), user.unwrap_or("")].join("\0")
}
