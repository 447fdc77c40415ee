//! Failure detection. Every process sends heartbeats over core NATS, which keeps working while
//! JetStream elects a leader.
//!
//! Heartbeats only decide when a lease is given up or taken. What keeps two processes from acting
//! as one node is the compare-and-set on the membership list, and the fence in the node's log.

use super::Host;
use crate::cluster::exchange::wire::{self, VERSION};
use ahash::HashMap;
use async_nats::Subscriber;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};

const INTERVAL: Duration = Duration::from_millis(200);
/// A process that has not received its own heartbeat, the echo, for this long tries another server.
const ECHO_TIMEOUT: Duration = Duration::from_millis(1250);
/// After this long without an echo, a process closes its clients.
const LEASE_TIMEOUT: Duration = Duration::from_millis(4000);
/// After this long without a process's heartbeat, its node fails over.
pub const FAILOVER_TIMEOUT: Duration = Duration::from_millis(5500);
/// If the membership list has been unreadable for this long, a single silent process may have taken
/// over.
pub const MEMBERSHIP_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
struct Heartbeat {
    process: u64,
    /// On the sender's own clock.
    sent_ms: u64,
    timestamp: u64,
    membership_revision: u64,
}

pub struct FailureDetector {
    began: Instant,
    /// When the last heartbeat that has been echoed was sent.
    echoed_at: Instant,
    /// The silence of others counts only while this process gets its echoes.
    echoing_since: Instant,
    heard_at: HashMap<u64, Instant>,
}

/// Why a process has to assume that its node has failed over to another.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum LeaseLoss {
    #[error("NATS does not answer")]
    NoEcho,
    #[error("JetStream and other nodes do not answer")]
    Partitioned,
}

impl FailureDetector {
    pub fn new() -> Self {
        let now = Instant::now();
        Self { began: now, echoed_at: now, echoing_since: now, heard_at: HashMap::default() }
    }

    /// Returns how long a process is known to have been silent.
    pub fn silence(&mut self, process: u64) -> Duration {
        let heard_at = *self.heard_at.entry(process).or_insert_with(Instant::now);
        self.echoed_at.saturating_duration_since(heard_at.max(self.echoing_since))
    }

    pub fn lacks_echo(&self) -> bool {
        self.echoed_at.elapsed() > ECHO_TIMEOUT
    }

    pub fn forget_all_but(&mut self, is_kept: impl Fn(u64) -> bool) {
        self.heard_at.retain(|&process, at| is_kept(process) || at.elapsed() < FAILOVER_TIMEOUT);
    }
}

impl Host {
    pub(super) async fn send_heartbeats(&self) {
        let mut membership = self.membership_store.latest.subscribe();
        loop {
            self.send_heartbeat().await;
            // A change of the membership list is announced at once, so that the others read it.
            let _ = timeout(INTERVAL, membership.changed()).await;
        }
    }

    pub(super) async fn send_heartbeat(&self) {
        let nats = &self.cluster.nats;
        let sent_ms = self.detector.borrow().began.elapsed().as_millis() as u64;
        let membership_revision = self.membership_store.latest.borrow().revision;
        let mut bytes = vec![VERSION];
        wire::put(
            &mut bytes,
            &Heartbeat {
                process: self.lease.process,
                sent_ms,
                timestamp: self.hybrid_clock.last(),
                membership_revision,
            },
        );
        let _ = nats.client.publish(nats.subject("beat"), bytes.into()).await;
    }

    pub(super) async fn receive_heartbeats(&self, mut heartbeats: Subscriber) {
        while let Some(message) = heartbeats.next().await {
            let Ok((heartbeat, [])) = wire::open::<Heartbeat>(&message.payload) else {
                self.cluster.counters.frames_refused.add(1);
                continue;
            };
            let detector = &mut *self.detector.borrow_mut();
            let now = Instant::now();
            if heartbeat.process == self.lease.process {
                if detector.lacks_echo() {
                    detector.echoing_since = now;
                }
                let sent_at = detector.began.checked_add(Duration::from_millis(heartbeat.sent_ms));
                detector.echoed_at = detector.echoed_at.max(sent_at.unwrap_or(now).min(now));
            }
            detector.heard_at.insert(heartbeat.process, now);
            let membership = self.membership_store.latest.borrow();
            if membership
                .nodes
                .values()
                .flat_map(|entry| &entry.lease)
                .any(|lease| lease.process == heartbeat.process)
            {
                self.hybrid_clock.observe(heartbeat.timestamp);
            }
            if heartbeat.membership_revision > membership.revision {
                self.membership_is_stale.notify_one();
            }
        }
    }

    /// Leaves a server that sends no echo, or is too old.
    pub(super) async fn leave_bad_servers(&self) {
        loop {
            sleep(INTERVAL / 2).await;
            let client = &self.cluster.nats.client;
            let is_connected =
                client.connection_state() == async_nats::connection::State::Connected;
            let refusal = self.cluster.nats.check_server().err().filter(|_| is_connected);
            if let Some(refusal) = &refusal {
                log::error!("{refusal}");
            }
            if !is_connected || refusal.is_some() || self.detector.borrow().lacks_echo() {
                // A new connection gets as long as the old one had.
                if is_connected {
                    let _ = client.force_reconnect().await;
                }
                sleep(ECHO_TIMEOUT).await;
            }
        }
    }

    /// Returns why this process has to consider its lease lost, if it does.
    pub(super) fn check_lease(&self) -> Option<LeaseLoss> {
        let detector = &mut *self.detector.borrow_mut();
        if detector.echoed_at.elapsed() > LEASE_TIMEOUT {
            return Some(LeaseLoss::NoEcho);
        }
        let membership = self.membership_store.latest.borrow();
        let mut processes: Vec<_> = membership
            .nodes
            .values()
            .filter_map(|entry| Some(entry.lease.as_ref()?.process))
            .collect();
        processes.sort_unstable();
        processes.dedup();
        let silent =
            processes.iter().filter(|&&process| detector.silence(process) > LEASE_TIMEOUT).count();
        let unread = self.membership_store.read_at.get().elapsed();
        let is_partitioned = (unread > LEASE_TIMEOUT && 2 * silent >= processes.len())
            || unread > MEMBERSHIP_TIMEOUT;
        (is_partitioned && silent > 0).then_some(LeaseLoss::Partitioned)
    }
}
