//! The bucket of credentials and bans, and this node's copy of it in memory.
//!
//! Each has a key, but rules span keys: no two credentials have the same login. So a change is made
//! by a compare-and-set of one key, the head, which lists its writes. Whoever then finds one of those
//! missing carries it out, before making a change of its own. A node that dies half way leaves nothing
//! half done, and holds no lock.

use super::SyncError;
use crate::cluster::nats::{Bucket, BucketEntry};
use crate::model::wall_ms;
use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const VERSION: u64 = 1;
const HEAD: &str = "head";
/// Written once, with a random value.
pub const ABOUT: &str = "about";
/// Longer than JetStream takes to elect a leader.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(15);
/// Longer than a leader that has been replaced goes on answering.
const STALE_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(200);
const WRITES_AT_ONCE: usize = 64;
/// How often a key's swap is tried. Another node's write may be in progress and not yet visible.
const SWAPS_MAX: usize = 100;
const DAY_MS: u64 = 24 * 3600 * 1000;
/// How long the tombstone of a deleted key stays.
const TOMBSTONE_MS: u64 = 30 * DAY_MS;

/// Keys, each with its JSON, or with `None` to delete it.
pub type Writes = Vec<(String, Option<String>)>;

pub struct Replica {
    bucket: Bucket,
    items: BTreeMap<String, Item>,
    /// Where `Bucket::changes` goes on from.
    cursor: u64,
    /// The revision of the last head whose writes are all in `items`, and its change.
    head: Option<(u64, u64)>,
    /// Wall time.
    read_at_ms: u64,
    stale_since: Option<Instant>,
}

struct Item {
    revision: u64,
    stored: Stored<Option<String>>,
}

#[derive(Deserialize, Serialize)]
struct Stored<T> {
    version: u64,
    /// Random, so that a writer knows its own when the reply was lost.
    change: u64,
    at: u64,
    value: T,
}

impl Replica {
    pub fn new(bucket: Bucket) -> Self {
        Self {
            bucket,
            items: BTreeMap::new(),
            cursor: 0,
            head: None,
            read_at_ms: 0,
            stale_since: None,
        }
    }

    /// Returns the revision of the last change.
    pub fn revision(&self) -> u64 {
        self.head.map_or(0, |(revision, _)| revision)
    }

    pub fn value(&self, key: &str) -> Option<&str> {
        self.items.get(key)?.stored.value.as_deref()
    }

    /// Returns the revision at which a key was last written or deleted, or 0.
    pub fn revision_of(&self, key: &str) -> u64 {
        self.items.get(key).map_or(0, |item| item.revision)
    }

    pub fn newest(&self, prefix: &str) -> u64 {
        self.under(prefix).map(|(_, item)| item.revision).max().unwrap_or(0)
    }

    pub fn values<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.under(prefix).filter_map(|(key, item)| Some((&**key, item.stored.value.as_deref()?)))
    }

    fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a String, &'a Item)> {
        self.items.range(prefix.to_owned()..).take_while(move |(key, _)| key.starts_with(prefix))
    }

    /// Reads the bucket. Afterwards the replica has every change that was made before, and no part of
    /// any other.
    pub async fn catch_up(&mut self) -> Result<(), SyncError> {
        loop {
            let entry = self.bucket.get(HEAD).await?;
            let now_ms = wall_ms();
            let revision = entry.as_ref().map_or(0, |entry| entry.revision);
            if revision < self.revision() && self.is_same_bucket().await? {
                // If it lasts, the servers have lost something, and what they have now is what counts.
                if self.stale_since.get_or_insert_with(Instant::now).elapsed() < STALE_TIMEOUT {
                    return Err(SyncError::StaleRead);
                }
            }
            self.stale_since = None;
            // The bucket is a new one, or tombstones may have come and gone.
            if revision < self.revision() || now_ms.abs_diff(self.read_at_ms) > DAY_MS {
                self.items.clear();
                self.cursor = 0;
                self.head = None;
            }
            self.read_at_ms = now_ms;
            if self.head.is_some_and(|(known, _)| known == revision) {
                return Ok(());
            }
            let mut found = Vec::new();
            let note = |key: &str, entry| found.push((key.to_owned(), entry));
            let cursor = self.bucket.changes(self.cursor, note).await?;
            for (key, entry) in found.into_iter().filter(|(key, _)| key != HEAD) {
                self.items.insert(key, Item::of(&entry)?);
            }
            self.cursor = cursor;
            let head = entry.map(|entry| decode::<Writes>(&entry)).transpose()?;
            if let Some(head) = &head {
                self.apply_writes(revision, head).await?;
            }
            self.head = Some((revision, head.map_or(0, |head| head.change)));
        }
    }

    async fn is_same_bucket(&self) -> Result<bool, SyncError> {
        let about = self.bucket.get(ABOUT).await?;
        let about = about.as_ref().map(Item::of).transpose()?;
        Ok(about.is_some_and(|about| about.stored.value.as_deref() == self.value(ABOUT)))
    }

    async fn apply_writes(
        &mut self,
        revision: u64,
        head: &Stored<Writes>,
    ) -> Result<(), SyncError> {
        for writes in head.value.chunks(WRITES_AT_ONCE) {
            let missing = writes.iter().filter(|(key, _)| self.revision_of(key) < revision);
            let written = missing.map(async |(key, value)| {
                let Stored { version, change, at, .. } = *head;
                let stored = Stored { version, change, at, value: value.clone() };
                let mut known = self.revision_of(key);
                for _ in 0..SWAPS_MAX {
                    let swapped = self.bucket.swap(key, known, encode(&stored)).await;
                    if let Some(revision) = swapped? {
                        return Ok::<_, SyncError>((key.clone(), Item { revision, stored }));
                    }
                    match self.bucket.get(key).await? {
                        Some(entry) if entry.revision > revision => {
                            return Ok((key.clone(), Item::of(&entry)?));
                        }
                        entry => known = entry.map_or(0, |entry| entry.revision),
                    }
                    sleep(Duration::from_millis(5)).await;
                }
                Err(SyncError::WriteLost)
            });
            let written = try_join_all(written).await?;
            self.items.extend(written);
        }
        Ok(())
    }

    /// Makes the writes that `plan` derives from the newest state, as one change. `plan` is called
    /// again if another change was first. After an error the change may have been made or not.
    pub async fn commit<R>(
        &mut self,
        mut plan: impl FnMut(&Self) -> (Writes, R),
    ) -> Result<R, SyncError> {
        let change = fastrand::u64(1..);
        let deadline = Instant::now() + CHANGE_TIMEOUT;
        let mut sent = None;
        let mut taken = None::<(u64, Writes)>;
        loop {
            let attempt = async {
                self.catch_up().await?;
                // Later changes may have left no trace of it. The swap's answer alone is not
                // believed: a head that was replaced before anybody carried it out is lost.
                let is_overtaken = taken.as_ref().is_some_and(|(revision, writes)| {
                    writes.iter().all(|(key, _)| self.revision_of(key) > *revision)
                });
                if is_overtaken || (sent.is_some() && self.has(change)) {
                    return Ok(true);
                }
                let (writes, result) = plan(self);
                sent = Some(result);
                if writes.is_empty() {
                    return Ok(true);
                }
                let head = Stored { version: VERSION, change, at: wall_ms(), value: writes };
                let swapped = self.bucket.swap(HEAD, self.revision(), encode(&head)).await;
                taken = swapped?.map(|revision| (revision, head.value));
                if taken.is_none() {
                    sleep(Duration::from_millis(fastrand::u64(..20))).await;
                }
                Ok::<_, SyncError>(false)
            };
            let attempt = attempt.await;
            let is_late = Instant::now() > deadline;
            match attempt {
                Ok(true) => return Ok(sent.expect("it was planned")),
                Ok(false) if is_late => return Err(SyncError::Contention),
                Ok(false) => {}
                Err(why) if is_late => return Err(why),
                Err(_) => sleep(RETRY).await,
            }
        }
    }

    fn has(&self, change: u64) -> bool {
        self.head.is_some_and(|(_, last)| last == change)
            || self.items.values().any(|item| item.stored.change == change)
    }

    /// Removes some of the tombstones that are old.
    pub async fn sweep(&mut self) -> Result<(), SyncError> {
        let before_ms = wall_ms().saturating_sub(TOMBSTONE_MS);
        let is_old = |item: &Item| item.stored.value.is_none() && item.stored.at < before_ms;
        let old = self.items.iter().filter(|(_, item)| is_old(item)).take(WRITES_AT_ONCE);
        for (key, revision) in
            old.map(|(key, item)| (key.clone(), item.revision)).collect::<Vec<_>>()
        {
            self.bucket.delete(revision).await?;
            self.items.remove(&key);
        }
        Ok(())
    }
}

/// Returns how much of a change's room a write takes, at most.
pub fn bytes_of(write: &(String, Option<String>)) -> usize {
    serde_json::to_vec(write).map_or(0, |bytes| bytes.len() + 1)
}

impl Item {
    fn of(entry: &BucketEntry) -> Result<Self, SyncError> {
        Ok(Self { revision: entry.revision, stored: decode(entry)? })
    }
}

fn encode(stored: &Stored<impl Serialize>) -> bytes::Bytes {
    serde_json::to_vec(stored).expect("it is plain data").into()
}

fn decode<T: DeserializeOwned>(entry: &BucketEntry) -> Result<Stored<T>, SyncError> {
    let stored = serde_json::from_slice::<Stored<T>>(&entry.value).ok();
    stored
        .filter(|stored| stored.version == VERSION)
        .ok_or(SyncError::UnknownFormat { revision: entry.revision, version: VERSION })
}
