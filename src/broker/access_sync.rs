//! Runs the two threads by which a node serves the other nodes' admin ports. One answers their
//! queries. The other keeps the credentials and bans in sync, by [`crate::cluster::access_sync`].

use super::BrokerState;
use crate::Error;
use crate::api::edit_results::{self, EditResult};
use crate::api::query::Query;
use crate::cluster::access_sync::{
    ChangeError, SyncError, Synced, SyncedBroker, Synchronizer, TICK,
};
use crate::cluster::{Cluster, calls};
use parking_lot::Mutex;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a change waits for those before it.
const TURN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct AccessSync {
    /// Set from the start of a cluster's node to its shutdown.
    synchronizer: Mutex<Option<Synchronizer>>,
    /// Why the files have been out of date for a while.
    pub problem: Mutex<Option<String>>,
}

impl SyncedBroker for BrokerState {
    fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    fn apply_credentials(&self) -> Result<usize, Error> {
        self.review_credentials()
    }

    fn apply_bans(&self) -> Result<usize, Error> {
        self.shared.hooks.bans.refresh().map_err(Error::config)?;
        self.enforce_bans()
    }

    fn set_problem(&self, problem: Option<String>) {
        *self.access_sync.problem.lock() = problem;
    }
}

impl BrokerState {
    /// Starts both threads, and returns when this node has the cluster's credentials and bans. The
    /// threads end by themselves after a shutdown.
    pub fn start_access_sync(self: &Arc<Self>) -> Result<(), Error> {
        let Some(cluster) = self.cluster.get().cloned() else { return Ok(()) };
        let broker = self.clone();
        let (ready, readiness) = crossbeam_channel::bounded(1);
        thread::Builder::new().name("access".into()).spawn(move || {
            match broker.open_access_sync(&cluster) {
                Err(why) => {
                    let _ = ready.send(Err(why));
                }
                Ok((calls, _stops_calls)) => {
                    let _ = ready.send(Ok(()));
                    broker.run_access_sync(&calls);
                }
            }
            // It is dropped on this thread, because a runtime cannot be dropped inside another.
            drop(broker.access_sync.synchronizer.lock().take());
        })?;
        readiness
            .recv()
            .map_err(|_| Error::Stopped)?
            .map_err(|error| Error::Cluster(error.to_string()))
    }

    fn open_access_sync(
        self: &Arc<Self>,
        cluster: &Cluster,
    ) -> Result<(Handle, oneshot::Sender<()>), SyncError> {
        // A call to catch up waits for this.
        let mut slot = self.access_sync.synchronizer.lock();
        let calls = self.answer_calls(cluster)?;
        let deadline = Instant::now() + START_TIMEOUT;
        let mut synchronizer = Synchronizer::open(&cluster.nats, &self.data_dir, deadline)?;
        while let Err(why) = synchronizer.sync(&**self) {
            if Instant::now() > deadline {
                return Err(SyncError::StartTimeout(why.into()));
            }
            thread::sleep(TICK);
        }
        *slot = Some(synchronizer);
        Ok(calls)
    }

    /// Answers calls until the returned sender is dropped. A large answer takes long to make, so this
    /// has a thread of its own.
    fn answer_calls(
        self: &Arc<Self>,
        cluster: &Cluster,
    ) -> Result<(Handle, oneshot::Sender<()>), SyncError> {
        let mut runtime = Builder::new_current_thread();
        let runtime =
            runtime.enable_all().max_blocking_threads(2).thread_name("calls-work").build()?;
        let broker = self.clone();
        let start = move |request: Vec<u8>| broker.clone().answer_call(&request);
        runtime.block_on(calls::serve(cluster.nats.clone(), &self.node, start))?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        thread::Builder::new().name("calls".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
            runtime.shutdown_background();
        })?;
        Ok((handle, stop))
    }

    fn run_access_sync(self: &Arc<Self>, calls: &Handle) {
        while self.reloadable.try_lock().is_none_or(|reloadable| reloadable.is_some()) {
            let edited = self.with_synchronizer(|synchronizer| Ok(synchronizer.tick(&**self)));
            if let Ok((revision, results)) = edited
                && !results.is_empty()
            {
                self.report_edits(calls, revision, results);
            }
            thread::sleep(TICK);
        }
    }

    /// Waits for the other nodes to confirm the edits of this node's files, and records the results.
    fn report_edits(self: &Arc<Self>, calls: &Handle, revision: u64, mut results: Vec<EditResult>) {
        let broker = self.clone();
        let (done, confirmed) = crossbeam_channel::bounded(1);
        calls.spawn(async move {
            let _ = done.send(broker.confirm(revision).await);
        });
        if let Ok(Err(why)) = confirmed.recv() {
            log::warn!("an edit of this node's credentials or bans: {why}");
            for result in &mut results {
                result.problem.get_or_insert_with(|| why.to_string());
            }
        }
        if let Err(why) = edit_results::record(&self.data_dir, results) {
            log::warn!("{why}");
        }
    }

    /// Changes the cluster's credentials or bans, and returns the revision to [`BrokerState::confirm`].
    /// `change` is called again if another node was first.
    pub fn change_in_cluster<T: Synced, R, E>(
        &self,
        change: impl Fn(&mut Vec<T>) -> Result<R, E>,
    ) -> Result<(R, u64), ChangeError<E>> {
        let changed = self.with_synchronizer(|synchronizer| Ok(synchronizer.change(self, change)));
        changed.map_err(ChangeError::Unavailable)?
    }

    /// Makes every node with clients apply `revision`, and returns how many clients its bans
    /// disconnected.
    pub async fn confirm(self: &Arc<Self>, revision: u64) -> Result<usize, SyncError> {
        let mut nodes = self.nodes();
        nodes.retain(|node| !node.is_failed_over());
        let (disconnected, missing) = self.ask_nodes(&nodes, Query::CatchUp { revision }).await;
        if !missing.is_empty() {
            return Err(SyncError::Unconfirmed(missing));
        }
        Ok(disconnected.into_iter().fold(0, usize::saturating_add))
    }

    pub(super) fn catch_up(&self, revision: u64) -> Result<usize, SyncError> {
        self.with_synchronizer(|synchronizer| synchronizer.catch_up(self, revision))
    }

    fn with_synchronizer<R>(
        &self,
        work: impl FnOnce(&mut Synchronizer) -> Result<R, SyncError>,
    ) -> Result<R, SyncError> {
        let synchronizer = self.access_sync.synchronizer.try_lock_for(TURN_TIMEOUT);
        let mut synchronizer = synchronizer.ok_or(SyncError::Busy)?;
        work(synchronizer.as_mut().ok_or(SyncError::ShutDown)?)
    }
}
