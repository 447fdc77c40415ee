//! Keeps a node's credentials and bans the same as those of the other nodes. All of it blocks.
//!
//! They are stored in a NATS bucket (`replica`). The data folder's files are copies (`mirror`), which
//! logins read as on a single broker, and whose edits go into the bucket (`merge`).

mod error;
mod export;
mod merge;
mod mirror;
mod replica;
mod synced;
#[cfg(test)]
mod tests;

pub use error::{ChangeError, SyncError};
pub use export::export;
pub use synced::Synced;

use crate::Error;
use crate::access::bans::Ban;
use crate::access::credentials::{Credential, file};
use crate::access::password::random;
use crate::api::edit_results::{self, EditResult};
use crate::cluster::nats::Nats;
use merge::entries;
use mirror::{BucketIdentity, Mirror};
use replica::{ABOUT, Replica, Writes, bytes_of};
use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::mem;
use std::path::Path;
use std::time::{Duration, Instant};
use tokio::runtime::{Builder, Runtime};

/// How often the files are checked for edits.
pub const TICK: Duration = Duration::from_millis(250);
/// How soon a node finds a change that it was not told of.
const POLL: Duration = Duration::from_secs(1);
const SWEEP: Duration = Duration::from_secs(60);
/// Files that have been out of date for this long fail the health check.
const GRACE: Duration = Duration::from_secs(10);
/// Left for what a change has beside its writes.
const HEAD_BYTES: usize = 128;
const APPLIED_MAX: usize = 64;

/// The broker whose files are synchronized.
pub trait SyncedBroker {
    fn data_dir(&self) -> &Path;
    /// Applies the credentials file to connected clients, and returns how many it disconnected.
    fn apply_credentials(&self) -> Result<usize, Error>;
    /// Applies the bans file to connected clients, and returns how many it disconnected.
    fn apply_bans(&self) -> Result<usize, Error>;
    /// Sets or clears the reason why the health check fails.
    fn set_problem(&self, problem: Option<String>);
}

/// Synchronizes the bucket, the files and the connected clients.
pub struct Synchronizer {
    runtime: Runtime,
    nats: Nats,
    replica: Replica,
    credentials: Mirror<Credential>,
    bans: Mirror<Ban>,
    /// The versions of the two files that have been applied to connected clients.
    enforced: [Option<String>; 2],
    /// Each revision that was put in force lately, and how many connections the bans ended then.
    applied: VecDeque<(u64, usize)>,
    /// The results of edits to the files that have not been reported yet.
    results: Vec<EditResult>,
    polled_at: Instant,
    swept_at: Instant,
    behind_since: Option<Instant>,
    last_error: Option<SyncError>,
    _lock: File,
}

impl Synchronizer {
    pub fn open(nats: &Nats, data_dir: &Path, deadline: Instant) -> Result<Self, SyncError> {
        let _lock = edit_results::lock(data_dir)?;
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let bucket = loop {
            match runtime.block_on(nats.bucket("access")) {
                Ok(bucket) => break bucket,
                Err(error) if error.is_permanent() || Instant::now() > deadline => {
                    return Err(SyncError::OpenBucket(error));
                }
                Err(_) => std::thread::sleep(TICK),
            }
        };
        Ok(Self {
            runtime,
            nats: nats.clone(),
            replica: Replica::new(bucket),
            credentials: Mirror::open(data_dir)?,
            bans: Mirror::open(data_dir)?,
            enforced: Default::default(),
            applied: VecDeque::new(),
            results: Vec::new(),
            polled_at: Instant::now(),
            swept_at: Instant::now(),
            behind_since: None,
            last_error: None,
            _lock,
        })
    }

    /// Syncs if that is due. Returns the results of edits to the files, and a revision that has them.
    pub fn tick(&mut self, broker: &dyn SyncedBroker) -> (u64, Vec<EditResult>) {
        let is_settled =
            self.credentials.is_settled(&self.replica) && self.bans.is_settled(&self.replica);
        if !is_settled || self.polled_at.elapsed() >= POLL {
            let last_error = self.sync(broker).err();
            match (&self.last_error, &last_error) {
                (None, Some(why)) => log::warn!("credentials and bans may be out of date: {why}"),
                (Some(_), None) => log::info!("credentials and bans are up to date again"),
                _ => {}
            }
            self.last_error = last_error;
        }
        if self.last_error.is_none() && self.swept_at.elapsed() >= SWEEP {
            self.swept_at = Instant::now();
            // What is left stays for the next time.
            let _ = self.runtime.block_on(self.replica.sweep());
        }
        (self.replica.revision(), mem::take(&mut self.results))
    }

    pub fn sync(&mut self, broker: &dyn SyncedBroker) -> Result<(), SyncError> {
        self.polled_at = Instant::now();
        self.runtime.block_on(self.replica.catch_up())?;
        // The cluster reports an outage of NATS itself, so only what follows counts against health.
        let applied = self.apply(broker);
        let since = applied.is_err().then(|| self.behind_since.unwrap_or_else(Instant::now));
        self.behind_since = since;
        let problem =
            applied.as_ref().err().filter(|_| since.is_some_and(|at| at.elapsed() > GRACE));
        broker.set_problem(
            problem.map(|why| format!("its credentials and bans are out of date: {why}")),
        );
        applied
    }

    fn apply(&mut self, broker: &dyn SyncedBroker) -> Result<(), SyncError> {
        let about = self.about(broker.data_dir())?;
        let room = self.room();
        let Self { runtime, replica, results, .. } = self;
        let revision = replica.revision();
        // Trouble with one file must not keep the other from being in force.
        let credentials =
            runtime.block_on(self.credentials.reconcile(replica, &about, room, results));
        let bans = runtime.block_on(self.bans.reconcile(replica, &about, room, results));
        let [credentials_version, bans_version] = &mut self.enforced;
        let reviewed = enforce(broker, &self.credentials, credentials_version);
        let ended = enforce(broker, &self.bans, bans_version)?;
        credentials.and(bans).and(reviewed)?;
        if self.applied.back().is_none_or(|&(last, _)| last != revision) {
            self.applied.retain(|&(earlier, _)| earlier < revision);
            self.applied.drain(..self.applied.len().saturating_sub(APPLIED_MAX));
            self.applied.push_back((revision, ended));
        }
        Ok(())
    }

    /// Returns the bucket's identity, which the first node creates.
    fn about(&mut self, data_dir: &Path) -> Result<BucketIdentity, SyncError> {
        if self.replica.value(ABOUT).is_none() {
            let id = hex::encode(random::<16>()?);
            let decoy_key = hex::encode(random::<32>()?);
            let decoy_key = file::decoy_key(data_dir).unwrap_or(decoy_key);
            let text = serde_json::to_string(&BucketIdentity { id, decoy_key }).ok();
            self.runtime.block_on(self.replica.commit(|replica| match replica.value(ABOUT) {
                None => (vec![(ABOUT.into(), text.clone())], ()),
                Some(_) => Default::default(),
            }))?;
        }
        serde_json::from_str(self.replica.value(ABOUT).unwrap_or_default())
            .map_err(|_| SyncError::BadKey(ABOUT))
    }

    /// Returns how many connections the bans ended when `revision` came into force.
    pub fn catch_up(
        &mut self,
        broker: &dyn SyncedBroker,
        revision: u64,
    ) -> Result<usize, SyncError> {
        // A second try gets past a file that was edited just then.
        self.sync(broker).or_else(|_| self.sync(broker))?;
        let pass = self.applied.iter().find(|&&(in_force, _)| in_force >= revision);
        pass.map(|&(_, ended)| ended).ok_or(SyncError::RevisionMissing)
    }

    pub fn change<T: Synced, R, E>(
        &mut self,
        broker: &dyn SyncedBroker,
        change: impl Fn(&mut Vec<T>) -> Result<R, E>,
    ) -> Result<(R, u64), ChangeError<E>> {
        // An edit of the file came first. If this fails, so does the change or its confirmation.
        let _ = self.sync(broker);
        let room = self.room();
        let plan = |replica: &Replica| {
            let mut all: Vec<T> = entries(replica).map(|(_, item)| item).collect();
            let mut before: BTreeMap<_, _> = all.iter().map(|t| (t.key(), t.text())).collect();
            let result = change(&mut all);
            let after = all.iter().map(|item| (item.key(), Some(item.text())));
            let mut writes: Writes =
                after.filter(|(key, text)| before.remove(key) != *text).collect();
            writes.extend(before.into_keys().map(|key| (key, None)));
            let fits = writes.iter().map(bytes_of).sum::<usize>() <= room;
            writes.retain(|_| fits && result.is_ok());
            (writes, (fits || result.is_err()).then_some(result))
        };
        match self.runtime.block_on(self.replica.commit(plan)) {
            Ok(Some(result)) => {
                Ok((result.map_err(ChangeError::Refused)?, self.replica.revision()))
            }
            Ok(None) => Err(ChangeError::TooLarge { room }),
            Err(error) => Err(ChangeError::Uncertain(error)),
        }
    }

    fn room(&self) -> usize {
        self.nats.chunk_bytes().saturating_sub(HEAD_BYTES)
    }
}

fn enforce<T: Synced>(
    broker: &dyn SyncedBroker,
    mirror: &Mirror<T>,
    applied_version: &mut Option<String>,
) -> Result<usize, SyncError> {
    let version = mirror.version();
    if version.is_none() || version == *applied_version {
        return Ok(0);
    }
    let disconnected = T::enforce(broker)?;
    *applied_version = version;
    Ok(disconnected)
}
