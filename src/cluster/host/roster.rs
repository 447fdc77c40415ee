//! The list of a cluster's nodes: one key, changed by compare-and-set.

use crate::cluster::nats::{Bucket, NatsError};
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Instant;
use tokio::sync::watch;

const KEY: &str = "roster";
const VERSION: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Roster {
    #[serde(skip)]
    pub revision: u64,
    version: u32,
    /// A number is never given out again.
    last_number: u32,
    pub nodes: BTreeMap<String, Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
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
}

impl Register {
    pub fn new(bucket: Bucket) -> Self {
        Self { bucket, roster: watch::Sender::default(), read_at: Instant::now().into() }
    }

    pub async fn read(&self) -> Result<Roster, NatsError> {
        let (began, mut roster) = (Instant::now(), Roster::default());
        if let Some(entry) = self.bucket.get(KEY).await? {
            roster = serde_json::from_slice(&entry.value).ok().filter(|roster: &Roster| roster.version == VERSION).ok_or_else(|| {
                NatsError::lasting(format!("the roster is not of version {VERSION}; this release may be older than the cluster's"))
            })?;
            roster.revision = entry.revision;
        }
        if roster.revision < self.roster.borrow().revision {
            return Err(NatsError::new("JetStream has answered with an older roster than before"));
        }
        self.read_at.set(began.max(self.read_at.get()));
        self.publish(&roster);
        Ok(roster)
    }

    /// Applies `edit` to the latest roster, unless it returns false. Returns whether it has.
    pub async fn change(
        &self,
        mut edit: impl FnMut(&mut Roster) -> bool,
    ) -> Result<bool, NatsError> {
        loop {
            let mut roster = self.read().await?;
            if !edit(&mut roster) {
                return Ok(false);
            }
            roster.version = VERSION;
            let value = serde_json::to_vec(&roster).expect("a roster is plain data");
            if let Some(revision) = self.bucket.swap(KEY, roster.revision, value.into()).await? {
                self.publish(&Roster { revision, ..roster });
                return Ok(true);
            }
        }
    }

    fn publish(&self, roster: &Roster) {
        if roster.revision > self.roster.borrow().revision {
            self.roster.send_replace(roster.clone());
        }
    }
}
