//! Watches what this node needs of NATS, also while no client makes it write.

use super::Host;
use crate::cluster::nats::{Log, SyncCheck, SyncUnknown, UnsafeServer};
use std::cell::{Cell, RefCell};
use std::mem;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const QUORUM_INTERVAL: Duration = Duration::from_secs(1);
/// A stream's replicas answer their leader each second.
const QUORUM_TIMEOUT: Duration = Duration::from_secs(5);
const SYNC_CHECK_INTERVAL: Duration = Duration::from_secs(10);

pub struct NatsHealth {
    /// When a quorum of the replicas of the node's log was last known to be in touch.
    quorum_at: Cell<Instant>,
    sync: RefCell<Result<Option<SyncUnknown>, UnsafeServer>>,
}

impl NatsHealth {
    /// Starts from the result of a first [`SyncCheck`].
    pub fn new(unknown: Option<SyncUnknown>) -> Self {
        let health = Self { quorum_at: Instant::now().into(), sync: Ok(None).into() };
        health.set_sync(Ok(unknown));
        health
    }

    /// Returns what an operator should know, and what does not fail the health check.
    pub fn warning(&self) -> Option<String> {
        self.sync.borrow().as_ref().ok()?.as_ref().map(|unknown| {
            format!(
                "this node cannot tell whether the NATS servers sync, so a power loss may lose \
                 acknowledged messages: {unknown}"
            )
        })
    }

    fn set_sync(&self, found: Result<Option<SyncUnknown>, UnsafeServer>) {
        let warned = self.warning();
        let was_safe = self.sync.replace(found).is_ok();
        if let Err(server) = &*self.sync.borrow()
            && was_safe
        {
            log::error!("{server}");
        }
        if let Some(warning) = self.warning().filter(|warning| Some(warning) != warned.as_ref()) {
            log::warn!("{warning}");
        }
    }
}

impl Host {
    pub(super) async fn watch_sync(&self, mut check: SyncCheck) {
        loop {
            sleep(SYNC_CHECK_INTERVAL).await;
            self.nats_health.set_sync(check.run(&self.cluster.nats).await);
        }
    }

    /// Takes each of the log's syncs as proof. Without any it asks the log's leader, since a write
    /// to find out would cost a sync on each server.
    pub(super) async fn watch_quorum(&self) {
        let quorum_at = &self.nats_health.quorum_at;
        let mut syncs = Duration::ZERO;
        loop {
            let began = Instant::now();
            let before = mem::replace(&mut syncs, self.engine.write_queue.syncs.read().total);
            // A node that is joining may have no log yet, and is not healthy anyway.
            let is_running = self.running.borrow().contains_key(&self.lease.host);
            let silence = if syncs != before || !is_running {
                Some(Duration::ZERO)
            } else {
                Log::quorum_silence(&self.cluster.nats, &self.lease.host).await.ok().flatten()
            };
            if let Some(heard_at) = silence.and_then(|silence| began.checked_sub(silence)) {
                quorum_at.set(heard_at.max(quorum_at.get()));
            }
            sleep(QUORUM_INTERVAL.saturating_sub(began.elapsed())).await;
        }
    }

    pub(super) fn nats_problems(&self) -> Vec<String> {
        let NatsHealth { quorum_at, sync } = &self.nats_health;
        let nats = &self.cluster.nats;
        let mut problems = Vec::new();
        if quorum_at.get().elapsed() > QUORUM_TIMEOUT {
            problems.push("JetStream has no quorum, so nothing durable is acknowledged".into());
        }
        let unsafe_server =
            nats.check_server().err().or_else(|| sync.borrow().as_ref().err().cloned());
        problems.extend(unsafe_server.map(|server| server.to_string()));
        problems.extend(nats.reached_limit().map(String::from));
        problems
    }
}
