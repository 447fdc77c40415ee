//! Passes the shards' events to each observer's thread, in one batch for each turn.

use super::hooks::{Connection, Ending, Observer};
use crate::codec::QoS;
use crate::model::Message;
use crate::model::{ClientId, DropReason, Histogram, guarded};
use crossbeam_channel::Sender;
use parking_lot::Mutex;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle, ThreadId};

const EVENT_BYTES: usize = 192;

#[derive(Clone)]
pub enum ObserverEvent {
    Connected(Connection),
    Ended(Connection, Ending),
    Subscribed(ClientId, Box<str>, QoS),
    Unsubscribed(ClientId, Box<str>),
    Published(ClientId, Message),
    Acknowledged(ClientId, Message),
    Dropped(ClientId, DropReason, u64),
}

/// The sending side of the observers' queues, which the shards share.
#[derive(Default)]
pub struct Observers {
    queues: Vec<ObserverQueue>,
    limit_bytes: usize,
    missed: AtomicU64,
    pub calls: Arc<Histogram>,
}

/// Sending `None` stops the thread.
type Batches = Sender<Option<Vec<ObserverEvent>>>;

#[derive(Clone)]
struct ObserverQueue {
    batches: Batches,
    pending_bytes: Arc<AtomicUsize>,
    wants_messages: bool,
}

/// One turn's events. They count against the observers' queues even before they are sent.
pub struct PreparedEvents(Vec<(ObserverQueue, Vec<ObserverEvent>)>);

/// The observers' threads. Dropping it calls [`Self::finish`].
#[derive(Default)]
pub struct ObserverThreads {
    queues: Vec<(Batches, ThreadId)>,
    running: Mutex<Vec<JoinHandle<()>>>,
}

impl Observers {
    pub fn start(
        observers: Vec<Box<dyn Observer>>,
        limit_bytes: usize,
    ) -> io::Result<(Self, ObserverThreads)> {
        let mut queues = Self { limit_bytes, ..Self::default() };
        let mut threads = ObserverThreads::default();
        for mut observer in observers {
            let (batches, queued) = crossbeam_channel::unbounded::<Option<Vec<ObserverEvent>>>();
            let pending = Arc::<AtomicUsize>::default();
            let wants_messages = observer.wants_messages();
            queues.queues.push(ObserverQueue {
                batches: batches.clone(),
                pending_bytes: pending.clone(),
                wants_messages,
            });
            let calls = queues.calls.clone();
            let thread = thread::Builder::new().name("observer".into()).spawn(move || {
                for event in queued.into_iter().map_while(|batch| batch).flatten() {
                    if calls.time(|| guarded(|| event.dispatch(&mut *observer))).is_none() {
                        log::error!("an observer panicked, and goes on with the next event");
                    }
                    pending.fetch_sub(event.bytes(), Relaxed);
                }
            })?;
            threads.queues.push((batches, thread.thread().id()));
            threads.running.get_mut().push(thread);
        }
        Ok((queues, threads))
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn wants_messages(&self) -> bool {
        self.queues.iter().any(|queue| queue.wants_messages)
    }

    /// Returns whether a queue is full, so that anything that causes a lifecycle event has to wait.
    pub fn is_behind(&self) -> bool {
        self.queues.iter().any(|queue| self.is_full(queue))
    }

    /// Returns how many calls about messages were skipped.
    pub fn missed(&self) -> u64 {
        self.missed.load(Relaxed)
    }

    pub fn prepare(&self, events: &[ObserverEvent]) -> PreparedEvents {
        let mut prepared = PreparedEvents(Vec::new());
        for queue in &self.queues {
            // Messages may use only half of the queue, so that they alone cannot delay a CONNECT.
            let mut room = (self.limit_bytes / 2).saturating_sub(queue.pending_bytes.load(Relaxed));
            let mut batch = Vec::new();
            for event in
                events.iter().filter(|event| queue.wants_messages || !event.is_about_messages())
            {
                if room == 0 && event.is_about_messages() {
                    self.note_missed();
                    continue;
                }
                room = room.saturating_sub(event.bytes());
                batch.push(event.clone());
            }
            if !batch.is_empty() {
                queue
                    .pending_bytes
                    .fetch_add(batch.iter().map(ObserverEvent::bytes).sum(), Relaxed);
                prepared.0.push((queue.clone(), batch));
            }
        }
        prepared
    }

    /// Counts a call about a message that is not made.
    pub fn note_missed(&self) {
        let missed = self.missed.fetch_add(1, Relaxed) + 1;
        if missed.is_power_of_two() {
            log::warn!("observers have missed {missed} calls about messages");
        }
    }

    fn is_full(&self, queue: &ObserverQueue) -> bool {
        queue.pending_bytes.load(Relaxed) > self.limit_bytes
    }
}

impl PreparedEvents {
    pub fn send(mut self) {
        for (queue, batch) in self.0.drain(..) {
            let _ = queue.batches.send(Some(batch));
        }
    }
}

impl Drop for PreparedEvents {
    fn drop(&mut self) {
        for (queue, batch) in &self.0 {
            queue.pending_bytes.fetch_sub(batch.iter().map(ObserverEvent::bytes).sum(), Relaxed);
        }
    }
}

impl ObserverThreads {
    /// Stops each thread after the events that it has been sent, and waits for that. An observer that
    /// calls this does not wait, since it would deadlock on itself or on another observer.
    pub fn finish(&self) {
        for (batches, _) in &self.queues {
            let _ = batches.send(None);
        }
        if self.queues.iter().all(|(_, id)| *id != thread::current().id()) {
            for thread in self.running.lock().drain(..) {
                let _ = thread.join();
            }
        }
    }
}

impl Drop for ObserverThreads {
    fn drop(&mut self) {
        self.finish();
    }
}

impl ObserverEvent {
    fn is_about_messages(&self) -> bool {
        matches!(self, Self::Published(..) | Self::Acknowledged(..) | Self::Dropped(..))
    }

    fn bytes(&self) -> usize {
        EVENT_BYTES
            + match self {
                Self::Connected(client) | Self::Ended(client, _) => {
                    client.client_id().len() + client.username().map_or(0, str::len)
                }
                Self::Subscribed(_, filter, _) | Self::Unsubscribed(_, filter) => filter.len(),
                Self::Published(_, message) | Self::Acknowledged(_, message) => {
                    message.0.bytes().len()
                }
                Self::Dropped(..) => 0,
            }
    }

    fn dispatch(&self, observer: &mut dyn Observer) {
        match self {
            Self::Connected(client) => observer.connected(client),
            Self::Ended(client, ending) if ending.reason.is_graceful() => {
                observer.disconnected(client, ending)
            }
            Self::Ended(client, ending) => observer.connection_lost(client, ending),
            Self::Subscribed(id, filter, qos) => observer.subscribed(id.as_str(), filter, *qos),
            Self::Unsubscribed(id, filter) => observer.unsubscribed(id.as_str(), filter),
            Self::Published(id, message) => observer.published(id.as_str(), message),
            Self::Acknowledged(id, message) => observer.acknowledged(id.as_str(), message),
            Self::Dropped(id, reason, count) => observer.dropped(id.as_str(), *reason, *count),
        }
    }
}
