//! Edits of a file, and which of them the cluster takes: those to an entry that nobody else has
//! changed since the file was written.

use super::Synced;
use super::replica::{Replica, Writes, bytes_of};
use crate::api::edit_results::digest;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};

/// What a file held when this node last wrote it. Local edits are the differences from this, so in
/// a file that the node never wrote, every entry is an edit.
#[derive(Default, Deserialize, Serialize)]
pub struct MergeBase {
    /// Names the bucket that it came from.
    pub cluster: String,
    /// The newest in the file.
    pub revision: u64,
    /// Of each entry, by its key.
    pub digests: BTreeMap<String, String>,
}

/// By key. `None` is a removal.
pub type Edits<T> = BTreeMap<String, Option<T>>;

/// Why, by key.
pub type Refusals = BTreeMap<String, &'static str>;

impl MergeBase {
    pub fn edits<T: Synced>(&self, file: Vec<T>) -> Edits<T> {
        let mut edits: Edits<T> = self.digests.keys().map(|key| (key.clone(), None)).collect();
        edits.extend(file.into_iter().map(|item| (item.key(), Some(item))));
        edits.retain(|key, item| {
            self.digests.get(key) != Some(&digest_of(text_of(item).as_deref()))
        });
        edits
    }

    /// Returns the writes that are still to be made, up to `room` bytes, and the edits that cannot be.
    pub fn plan<T: Synced>(
        &self,
        edits: &Edits<T>,
        replica: &Replica,
        room: usize,
    ) -> (Writes, Refusals) {
        let mut writes = Writes::new();
        let mut refusals = Refusals::new();
        for (key, item) in edits {
            let write = (key.clone(), text_of(item));
            let now =
                replica.value(key).map(|text| normal::<T>(text).unwrap_or_else(|| text.into()));
            let is_untouched = match self.digests.get(key) {
                Some(base) => *base == digest_of(now.as_deref()),
                None => now.is_none() && replica.revision_of(key) <= self.revision,
            };
            let theirs = now.as_deref().and_then(|text| serde_json::from_str::<T>(text).ok());
            let prevails =
                item.as_ref().zip(theirs).is_some_and(|(ours, theirs)| ours.prevails_over(&theirs));
            if write.1 == now {
                continue;
            } else if !(is_untouched || prevails) {
                refusals.insert(
                    write.0,
                    "the cluster has changed or removed it, and its version stays",
                );
            } else if bytes_of(&write) > room {
                refusals.insert(write.0, "it is larger than a message of the NATS servers may be");
            } else {
                writes.push(write);
            }
        }
        refuse_duplicate_logins(edits, replica, &mut writes, &mut refusals);
        // Removals go first, as they may free a login.
        writes.sort_by_key(|(_, value)| value.is_some());
        let mut bytes = 0;
        writes.retain(|write| {
            bytes += bytes_of(write);
            bytes <= room
        });
        (writes, refusals)
    }
}

/// Takes out the writes that would give two entries the same login.
fn refuse_duplicate_logins<T: Synced>(
    edits: &Edits<T>,
    replica: &Replica,
    writes: &mut Writes,
    refusals: &mut Refusals,
) {
    let edited = |key: &str| edits.get(key)?.as_ref()?.login();
    while writes.iter().any(|(key, _)| edited(key).is_some()) {
        let mut logins: HashMap<_, _> =
            entries::<T>(replica).map(|(key, t)| (key, t.login())).collect();
        logins.extend(writes.iter().map(|(key, _)| (key.as_str(), edited(key))));
        let mut holders = HashMap::new();
        for login in logins.into_values().flatten() {
            *holders.entry(login).or_insert(0) += 1;
        }
        let is_taken = |key: &str| edited(key).is_some_and(|login| holders[&login] > 1);
        let refused: Vec<_> = writes.extract_if(.., |(key, _)| is_taken(key)).collect();
        if refused.is_empty() {
            return;
        }
        let why = "another credential of the cluster has the same client id and user name";
        refusals.extend(refused.into_iter().map(|(key, _)| (key, why)));
    }
}

/// Returns the cluster's entries, without those that only a newer version can read.
pub fn entries<T: Synced>(replica: &Replica) -> impl Iterator<Item = (&str, T)> {
    replica
        .values(T::PREFIX)
        .filter_map(|(key, text)| Some((key, serde_json::from_str(text).ok()?)))
}

/// Returns an entry's JSON as this release writes it.
fn normal<T: Synced>(text: &str) -> Option<String> {
    serde_json::from_str::<T>(text).ok().as_ref().map(T::text)
}

pub fn text_of<T: Synced>(item: &Option<T>) -> Option<String> {
    item.as_ref().map(T::text)
}

pub fn digest_of(text: Option<&str>) -> String {
    text.map_or_else(String::new, |text| digest(text.as_bytes()))
}
