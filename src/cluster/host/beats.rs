//! Who is alive. Every process beats over core NATS, which goes on while JetStream elects a leader.
//!
//! Beats only decide when a lease is given up or taken. That two never act as one node rests on the
//! roster's compare-and-set and on the fence in the node's log.

use super::Host;
use crate::cluster::exchange::wire::{self, VERSION};
use ahash::HashMap;
use async_nats::Subscriber;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};

const INTERVAL: Duration = Duration::from_millis(200);
/// A process that has not heard itself for this long tries another server.
const DEAFNESS: Duration = Duration::from_millis(1250);
/// After this long it closes its clients.
const LEASE: Duration = Duration::from_millis(4000);
/// After this long without its beat, another stands in for it.
pub const SILENCE: Duration = Duration::from_millis(5500);
/// Without the roster for this long, one silent process is reason to think that it has taken over.
const DOUBT: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
struct Beat {
    process: u64,
    /// On the sender's own clock.
    sent_ms: u64,
    stamp: u64,
    roster_revision: u64,
}

pub struct Ear {
    began: Instant,
    /// When the last beat was sent that has come back.
    echoed_at: Instant,
    /// Silence counts only while this process hears itself.
    hearing_since: Instant,
    heard_at: HashMap<u64, Instant>,
}

impl Ear {
    pub fn new() -> Self {
        let now = Instant::now();
        Self { began: now, echoed_at: now, hearing_since: now, heard_at: HashMap::default() }
    }

    /// How long a process is known to have been silent.
    pub fn silence(&mut self, process: u64) -> Duration {
        let heard_at = *self.heard_at.entry(process).or_insert_with(Instant::now);
        self.echoed_at.saturating_duration_since(heard_at.max(self.hearing_since))
    }

    pub fn is_deaf(&self) -> bool {
        self.echoed_at.elapsed() > DEAFNESS
    }

    pub fn forget_all_but(&mut self, is_kept: impl Fn(u64) -> bool) {
        self.heard_at.retain(|&process, at| is_kept(process) || at.elapsed() < SILENCE);
    }
}

impl Host {
    pub(super) async fn beat(&self) {
        let mut roster = self.register.roster.subscribe();
        loop {
            self.beat_once().await;
            // At once after a change of the roster, which has the others read it.
            let _ = timeout(INTERVAL, roster.changed()).await;
        }
    }

    pub(super) async fn beat_once(&self) {
        let (nats, sent_ms) =
            (&self.cluster.nats, self.ear.borrow().began.elapsed().as_millis() as u64);
        let (roster_revision, mut bytes) = (self.register.roster.borrow().revision, vec![VERSION]);
        wire::put(
            &mut bytes,
            &Beat {
                process: self.lease.process,
                sent_ms,
                stamp: self.stamps.last(),
                roster_revision,
            },
        );
        let _ = nats.client.publish(nats.subject("beat"), bytes.into()).await;
    }

    pub(super) async fn listen(&self, mut beats: Subscriber) {
        while let Some(message) = beats.next().await {
            let Ok((beat, _)) = wire::open::<Beat>(&message.payload) else {
                self.cluster.counters.frames_refused.add(1);
                continue;
            };
            let (ear, now) = (&mut *self.ear.borrow_mut(), Instant::now());
            if beat.process == self.lease.process {
                if ear.is_deaf() {
                    ear.hearing_since = now;
                }
                let sent_at = ear.began.checked_add(Duration::from_millis(beat.sent_ms));
                ear.echoed_at = ear.echoed_at.max(sent_at.unwrap_or(now).min(now));
            }
            ear.heard_at.insert(beat.process, now);
            self.stamps.hear(beat.stamp);
            if beat.roster_revision > self.register.roster.borrow().revision {
                self.roster_is_stale.notify_one();
            }
        }
    }

    pub(super) async fn leave_deaf_servers(&self) {
        loop {
            sleep(INTERVAL / 2).await;
            let client = &self.cluster.nats.client;
            let is_connected =
                client.connection_state() == async_nats::connection::State::Connected;
            if !is_connected || self.ear.borrow().is_deaf() {
                // A new connection gets as long as the old one had.
                if is_connected {
                    let _ = client.force_reconnect().await;
                }
                sleep(DEAFNESS).await;
            }
        }
    }

    /// Why this process has to reckon that another stands in for it.
    pub(super) fn lease_doubt(&self) -> Option<&'static str> {
        let ear = &mut *self.ear.borrow_mut();
        if ear.echoed_at.elapsed() > LEASE {
            return Some("NATS does not answer");
        }
        let roster = self.register.roster.borrow();
        let mut processes: Vec<_> =
            roster.nodes.values().filter_map(|entry| Some(entry.lease.as_ref()?.process)).collect();
        processes.sort_unstable();
        processes.dedup();
        let silent = processes.iter().filter(|&&process| ear.silence(process) > LEASE).count();
        let unread = self.register.read_at.get().elapsed();
        let is_apart = (unread > LEASE && 2 * silent >= processes.len()) || unread > DOUBT;
        (is_apart && silent > 0).then_some("JetStream and other nodes do not answer")
    }
}
