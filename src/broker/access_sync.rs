//! What a node does for the other nodes' admin ports: it answers their calls, and it keeps its
//! credentials and bans the same as theirs.
//! [`crate::cluster::access_sync`] has the protocol.

use super::BrokerState;
use super::query::{MissingNode, Query};
use crate::Error;
use crate::api::edit_results::{self, EditResult};
use crate::cluster::access_sync::{ChangeError, Synced, SyncedBroker, Synchronizer, TICK};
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
    /// There from the start of a cluster's node to its shutdown.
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
        self.shared.hooks.bans.refresh().map_err(|error| Error::Config(error.to_string()))?;
        self.enforce_bans()
    }

    fn set_problem(&self, problem: Option<String>) {
        *self.access_sync.problem.lock() = problem;
    }
}

impl BrokerState {
    /// Returns when this node has the cluster's credentials and bans. Its two threads end by
    /// themselves after a shutdown.
    pub fn share(self: &Arc<Self>) -> Result<(), Error> {
        let Some(cluster) = self.cluster.get().cloned() else { return Ok(()) };
        let (broker, (ready, readiness)) = (self.clone(), crossbeam_channel::bounded(1));
        thread::Builder::new().name("access".into()).spawn(move || {
            match broker.begin_sharing(&cluster) {
                Err(why) => drop(ready.send(Err(why))),
                Ok((calls, _stops_calls)) => {
                    let _ = ready.send(Ok(()));
                    broker.keep_sharing(&calls);
                }
            }
            // Here, since its runtime must not be dropped on another.
            drop(broker.access_sync.synchronizer.lock().take());
        })?;
        readiness.recv().map_err(|_| Error::Stopped)?.map_err(Error::Cluster)
    }

    fn begin_sharing(
        self: &Arc<Self>,
        cluster: &Cluster,
    ) -> Result<(Handle, oneshot::Sender<()>), String> {
        // A call to catch up waits for this.
        let mut place = self.access_sync.synchronizer.lock();
        let calls = self.answer_calls(cluster)?;
        let deadline = Instant::now() + START_TIMEOUT;
        let mut synchronizer = Synchronizer::open(&cluster.nats, &self.data_dir, deadline)?;
        while let Err(why) = synchronizer.sync(&**self) {
            if Instant::now() > deadline {
                return Err(format!(
                    "the credentials and bans cannot be brought up to date: {why}"
                ));
            }
            thread::sleep(TICK);
        }
        *place = Some(synchronizer);
        Ok(calls)
    }

    /// On a thread of its own, which a large answer may keep busy, until the sender is dropped.
    fn answer_calls(
        self: &Arc<Self>,
        cluster: &Cluster,
    ) -> Result<(Handle, oneshot::Sender<()>), String> {
        let mut runtime = Builder::new_current_thread();
        let runtime =
            runtime.enable_all().max_blocking_threads(2).thread_name("calls-work").build();
        let runtime = runtime.map_err(|error| error.to_string())?;
        let broker = self.clone();
        let start = move |request: Vec<u8>| broker.clone().answer_call(&request);
        runtime
            .block_on(calls::serve(cluster.nats.clone(), &self.node, start))
            .map_err(|error| error.to_string())?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = thread::Builder::new().name("calls".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
            runtime.shutdown_background();
        });
        thread.map(|_| (handle, stop)).map_err(|error| error.to_string())
    }

    fn keep_sharing(self: &Arc<Self>, calls: &Handle) {
        while self.live.try_lock().is_none_or(|live| live.is_some()) {
            let edited = self.with_synchronizer(|synchronizer| Ok(synchronizer.tick(&**self)));
            if let Ok((revision, results)) = edited
                && !results.is_empty()
            {
                self.report_edits(calls, revision, results);
            }
            thread::sleep(TICK);
        }
    }

    /// Has the other nodes confirm what was edited in this one's files, and tells the command.
    fn report_edits(self: &Arc<Self>, calls: &Handle, revision: u64, mut results: Vec<EditResult>) {
        let (broker, (done, confirmed)) = (self.clone(), crossbeam_channel::bounded(1));
        calls.spawn(async move { done.send(broker.confirm(revision).await) });
        if let Ok(Err(why)) = confirmed.recv() {
            log::warn!("an edit of this node's credentials or bans: {why}");
            results.iter_mut().for_each(|edit| _ = edit.problem.get_or_insert(why.clone()));
        }
        if let Err(why) = edit_results::record(&self.data_dir, results) {
            log::warn!("{why}");
        }
    }

    /// Changes the cluster's credentials or bans, and returns the revision to [`BrokerState::confirm`].
    /// `change` is called again if another node was first.
    pub fn change_shared<T: Synced, R, E>(
        &self,
        change: impl Fn(&mut Vec<T>) -> Result<R, E>,
    ) -> Result<(R, u64), ChangeError<E>> {
        let changed = self.with_synchronizer(|synchronizer| Ok(synchronizer.change(self, change)));
        changed.map_err(ChangeError::Unavailable)?
    }

    /// Has every node with clients put `revision` in force, and counts the connections that its bans
    /// ended.
    pub async fn confirm(self: &Arc<Self>, revision: u64) -> Result<usize, String> {
        let mut nodes = self.nodes();
        nodes.retain(|node| !node.is_stood_in_for());
        match self.ask_nodes(&nodes, Query::CatchUp { revision }).await {
            (ended, missing) if missing.is_empty() => {
                Ok(ended.into_iter().fold(0, usize::saturating_add))
            }
            (_, missing) => Err(format!(
                "the change is stored, but these nodes have not confirmed it, and will take it up \
                 when they can: {}",
                MissingNode::sentence(&missing)
            )),
        }
    }

    pub(super) fn catch_up(&self, revision: u64) -> Result<usize, String> {
        self.with_synchronizer(|synchronizer| synchronizer.catch_up(self, revision))
    }

    fn with_synchronizer<R>(
        &self,
        work: impl FnOnce(&mut Synchronizer) -> Result<R, String>,
    ) -> Result<R, String> {
        let synchronizer = self.access_sync.synchronizer.try_lock_for(TURN_TIMEOUT);
        let mut synchronizer =
            synchronizer.ok_or("it is busy with earlier changes to credentials and bans")?;
        work(synchronizer.as_mut().ok_or("it has shut down")?)
    }
}
