//! The list of a cluster's nodes: one key, changed by compare-and-set.

use crate::cluster::nats::{Bucket, NatsError};
use crate::cluster::node::Members;
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Instant;
use tokio::sync::watch;

const KEY: &str = "roster";
/// Nodes that write different versions cannot work together.
const VERSION: u32 = 2;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    /// Counts the changes.
    #[serde(default)]
    pub revision: u64,
    version: u32,
    /// A number is never given out again.
    last_number: u32,
    pub nodes: BTreeMap<String, NodeRecord>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub number: u32,
    pub term: u64,
    /// The node has given up those of its first retained messages whose topics the cluster had.
    #[serde(rename = "seeded")]
    pub has_merged_retained: bool,
    /// `None` after a shutdown.
    pub lease: Option<Lease>,
}

/// The right to run a node, for as long as the process sends heartbeats.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    /// Random, and new at each start.
    pub process: u64,
    /// That process's own node.
    pub host: String,
}

/// Reads and writes the membership list, and keeps the latest that this process has seen.
pub struct MembershipStore {
    bucket: Bucket,
    pub latest: watch::Sender<Membership>,
    /// When the last read that was answered began.
    pub read_at: Cell<Instant>,
}

impl Membership {
    /// Returns whether an earlier release wrote it last. Any change raises its version.
    pub fn is_outdated(&self) -> bool {
        (1..VERSION).contains(&self.version)
    }

    pub fn members(&self) -> Members {
        // The number of additions, plus that of removals.
        let generation = (2 * u64::from(self.last_number)).saturating_sub(self.nodes.len() as u64);
        let terms = self.nodes.values().map(|entry| (entry.number, entry.term)).collect();
        Members { generation, terms }
    }

    /// Begins a term of that node, which is added if it is new.
    pub fn lease(&mut self, name: &str, lease: Lease) {
        let entry = self.nodes.entry(name.into()).or_insert_with(|| {
            self.last_number += 1;
            NodeRecord {
                number: self.last_number,
                term: 0,
                has_merged_retained: false,
                lease: None,
            }
        });
        // The term is above any that an earlier node of its name, or a data folder's move, has
        // opened the log with.
        entry.term = entry.term.max(u64::from(entry.number) << 32) + 1;
        entry.lease = Some(lease);
    }

    pub fn count_nodes_of(&self, lease: &Lease) -> usize {
        self.nodes.values().filter(|entry| entry.lease.as_ref() == Some(lease)).count()
    }

    pub fn is_at(&self, name: &str, term: u64) -> bool {
        self.nodes.get(name).is_some_and(|entry| entry.term == term)
    }
}

impl MembershipStore {
    pub fn new(bucket: Bucket) -> Self {
        Self { bucket, latest: watch::Sender::default(), read_at: Instant::now().into() }
    }

    pub async fn read(&self) -> Result<Membership, NatsError> {
        Ok(self.read_current().await?.1)
    }

    /// Applies `edit` to the latest list, and writes that unless `edit` returns false. Returns
    /// whether it has written.
    pub async fn change(
        &self,
        mut edit: impl FnMut(&mut Membership) -> bool,
    ) -> Result<bool, NatsError> {
        loop {
            let (bucket_revision, mut membership) = self.read_current().await?;
            if !edit(&mut membership) {
                return Ok(false);
            }
            if self.write(bucket_revision, membership).await? {
                return Ok(true);
            }
        }
    }

    /// Returns whether the cluster still has exactly these nodes. It proves that by writing the
    /// stored list again as it is.
    pub async fn is_current(&self, membership: &Membership) -> Result<bool, NatsError> {
        let Some(entry) = self.bucket.get(KEY).await? else {
            return Ok(membership.nodes.is_empty());
        };
        let stored = decode(&entry.value)?;
        let is_same = stored.members().terms.into_keys().eq(membership.members().terms.into_keys());
        Ok(is_same && self.bucket.swap(KEY, entry.revision, entry.value).await?.is_some())
    }

    /// Returns the bucket's revision and the list. A leader that has been replaced may answer with
    /// an old one for a while.
    async fn read_current(&self) -> Result<(u64, Membership), NatsError> {
        let began = Instant::now();
        let known = self.latest.borrow().revision;
        let (bucket_revision, stored) = self.fetch().await?;
        if stored.revision < known {
            return Err(NatsError::StaleMembership);
        }
        self.read_at.set(began.max(self.read_at.get()));
        self.publish(&stored);
        Ok((bucket_revision, stored))
    }

    async fn fetch(&self) -> Result<(u64, Membership), NatsError> {
        let Some(entry) = self.bucket.get(KEY).await? else { return Ok(Default::default()) };
        Ok((entry.revision, decode(&entry.value)?))
    }

    /// Writes the list, and returns false if the key is no longer at `bucket_revision`.
    async fn write(
        &self,
        bucket_revision: u64,
        mut membership: Membership,
    ) -> Result<bool, NatsError> {
        membership.version = VERSION;
        membership.revision = membership.revision.saturating_add(1);
        let value = serde_json::to_vec(&membership).expect("a membership list is plain data");
        let is_written = self.bucket.swap(KEY, bucket_revision, value.into()).await?.is_some();
        if is_written {
            self.publish(&membership);
        }
        Ok(is_written)
    }

    fn publish(&self, membership: &Membership) {
        if membership.revision > self.latest.borrow().revision {
            self.latest.send_replace(membership.clone());
        }
    }
}

fn decode(value: &[u8]) -> Result<Membership, NatsError> {
    match serde_json::from_slice::<Membership>(value) {
        Ok(membership) if (1..=VERSION).contains(&membership.version) => Ok(membership),
        _ => Err(NatsError::MembershipVersion(VERSION)),
    }
}

#[cfg(test)]
#[path = "membership_tests.rs"]
mod tests;
