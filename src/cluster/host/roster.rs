//! The list of a cluster's nodes: one key, changed by compare-and-set.
//!
//! A replica can lack changes, or have one that nobody was told of
//! (docs/internals/nats-streams.md). So the roster counts its own revisions, and a process that
//! knows better than what it reads writes that back.

use crate::cluster::nats::{Bucket, NatsError};
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Instant;
use tokio::sync::watch;

const KEY: &str = "roster";
const VERSION: u32 = 1;
const WRITE_BACKS_MAX: usize = 3;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    /// It only grows. The bucket's own may differ between replicas.
    #[serde(default)]
    pub revision: u64,
    version: u32,
    /// A number is never given out again.
    last_number: u32,
    pub nodes: BTreeMap<String, Entry>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub number: u32,
    pub term: u64,
    /// It has the cluster's retained messages.
    pub seeded: bool,
    /// `None` after a shutdown.
    pub lease: Option<Lease>,
}

/// The right to run a node, for as long as the process is heard.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    /// Random, and new at each start.
    pub process: u64,
    /// That process's own node.
    pub host: String,
}

/// The roster as this process last saw it.
pub struct Register {
    bucket: Bucket,
    pub roster: watch::Sender<Roster>,
    /// When the last read that was answered began.
    pub read_at: Cell<Instant>,
}

impl Roster {
    pub fn terms(&self) -> BTreeMap<u32, u64> {
        self.nodes.values().map(|entry| (entry.number, entry.term)).collect()
    }

    /// Begins a term of that node, which is added if it is new.
    pub fn lease(&mut self, name: &str, lease: Lease) {
        let entry = self.nodes.entry(name.into()).or_insert_with(|| {
            self.last_number += 1;
            Entry { number: self.last_number, term: 0, seeded: false, lease: None }
        });
        // Above any that an earlier node of its name, or a data folder's move, has opened the log with.
        entry.term = entry.term.max(u64::from(entry.number) << 32) + 1;
        entry.lease = Some(lease);
    }

    pub fn is_at(&self, name: &str, term: u64) -> bool {
        self.nodes.get(name).is_some_and(|entry| entry.term == term)
    }

    /// The later of the two, or else this one, with every term and node that only the other knows of.
    fn merged(&self, other: &Self) -> Self {
        let (later, earlier) =
            if other.revision > self.revision { (other, self) } else { (self, other) };
        let mut merged = later.clone();
        for (name, entry) in &earlier.nodes {
            let is_news = match later.nodes.get(name) {
                Some(known) => entry.term > known.term,
                // Else it has been removed.
                None => entry.number > later.last_number,
            };
            if is_news {
                merged.nodes.insert(name.clone(), entry.clone());
            }
        }
        merged.last_number = later.last_number.max(earlier.last_number);
        merged
    }
}

impl Register {
    pub fn new(bucket: Bucket) -> Self {
        Self { bucket, roster: watch::Sender::default(), read_at: Instant::now().into() }
    }

    pub async fn read(&self) -> Result<Roster, NatsError> {
        Ok(self.read_mended().await?.1)
    }

    /// Applies `edit` to the latest roster, unless it returns false. Returns whether it has.
    pub async fn change(
        &self,
        mut edit: impl FnMut(&mut Roster) -> bool,
    ) -> Result<bool, NatsError> {
        loop {
            let (place, mut roster) = self.read_mended().await?;
            if !edit(&mut roster) {
                return Ok(false);
            }
            if self.write(place, roster).await? {
                return Ok(true);
            }
        }
    }

    /// With the bucket's revision.
    async fn read_mended(&self) -> Result<(u64, Roster), NatsError> {
        for _ in 0..WRITE_BACKS_MAX {
            let began = Instant::now();
            let (place, stored) = self.fetch().await?;
            let merged = self.roster.borrow().merged(&stored);
            if merged == stored {
                self.read_at.set(began.max(self.read_at.get()));
                self.publish(&stored);
                return Ok((place, stored));
            }
            // If the answer was merely out of date, this is refused.
            if self.write(place, merged).await? {
                log::warn!(
                    "a NATS server had lost changes of the roster, which were written again"
                );
            }
        }
        Err(NatsError::new("JetStream has answered with an older roster than before"))
    }

    async fn fetch(&self) -> Result<(u64, Roster), NatsError> {
        let Some(entry) = self.bucket.get(KEY).await? else { return Ok(Default::default()) };
        match serde_json::from_slice::<Roster>(&entry.value) {
            Ok(roster) if roster.version == VERSION => Ok((entry.revision, roster)),
            _ => Err(NatsError::lasting(format!(
                "the roster is not of version {VERSION}; this release may be older than the cluster's"
            ))),
        }
    }

    /// False if the bucket is no longer at `place`.
    async fn write(&self, place: u64, mut roster: Roster) -> Result<bool, NatsError> {
        (roster.version, roster.revision) = (VERSION, roster.revision.saturating_add(1));
        let value = serde_json::to_vec(&roster).expect("a roster is plain data");
        let is_written = self.bucket.swap(KEY, place, value.into()).await?.is_some();
        if is_written {
            self.publish(&roster);
        }
        Ok(is_written)
    }

    fn publish(&self, roster: &Roster) {
        if roster.revision > self.roster.borrow().revision {
            self.roster.send_replace(roster.clone());
        }
    }
}

#[cfg(test)]
#[path = "roster_tests.rs"]
mod tests;
