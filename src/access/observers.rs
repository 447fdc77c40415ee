//! Carries what shards have to tell to each observer's thread, one batch a turn.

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
pub enum Event {
    Connected(Connection),
    Ended(Connection, Ending),
    Subscribed(ClientId, Box<str>, QoS),
    Unsubscribed(ClientId, Box<str>),
    Published(ClientId, Message),
    Acknowledged(ClientId, Message),
    Dropped(ClientId, DropReason, u64),
}

/// The shards' end.
#[derive(Default)]
pub struct Observers {
    queues: Vec<Queue>,
    limit_bytes: usize,
    missed: AtomicU64,
    pub calls: Arc<Histogram>,
}

/// `None` ends the thread.
type Batches = Sender<Option<Vec<Event>>>;

#[derive(Clone)]
struct Queue {
    batches: Batches,
    pending_bytes: Arc<AtomicUsize>,
    wants_messages: bool,
}

/// One turn's events, which count against the observers' queues from now on.
pub struct Prepared(Vec<(Queue, Vec<Event>)>);

/// Dropping it finishes them.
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
        let (mut hub, mut threads) =
            (Self { limit_bytes, ..Self::default() }, ObserverThreads::default());
        for mut observer in observers {
            let (batches, queued) = crossbeam_channel::unbounded::<Option<Vec<Event>>>();
            let (pending, wants_messages) =
                (Arc::<AtomicUsize>::default(), observer.wants_messages());
            hub.queues.push(Queue {
                batches: batches.clone(),
                pending_bytes: pending.clone(),
                wants_messages,
            });
            let calls = hub.calls.clone();
            let thread = thread::Builder::new().name("observer".into()).spawn(move || {
                for event in queued.into_iter().map_while(|batch| batch).flatten() {
                    if calls.time(|| guarded(|| event.tell(&mut *observer))).is_none() {
                        log::error!("an observer panicked, and goes on with the next event");
                    }
                    pending.fetch_sub(event.bytes(), Relaxed);
                }
            })?;
            threads.queues.push((batches, thread.thread().id()));
            threads.running.get_mut().push(thread);
        }
        Ok((hub, threads))
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn wants_messages(&self) -> bool {
        self.queues.iter().any(|queue| queue.wants_messages)
    }

    /// Whether what would cause a lifecycle event has to wait.
    pub fn is_behind(&self) -> bool {
        self.queues.iter().any(|queue| self.is_full(queue))
    }

    /// Calls about messages that were left out, because an observer was behind.
    pub fn missed(&self) -> u64 {
        self.missed.load(Relaxed)
    }

    pub fn prepare(&self, events: &[Event]) -> Prepared {
        let mut prepared = Prepared(Vec::new());
        for queue in &self.queues {
            // Messages get half of the queue, so that they alone do not hold up a CONNECT.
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
                queue.pending_bytes.fetch_add(batch.iter().map(Event::bytes).sum(), Relaxed);
                prepared.0.push((queue.clone(), batch));
            }
        }
        prepared
    }

    fn note_missed(&self) {
        let missed = self.missed.fetch_add(1, Relaxed) + 1;
        if missed.is_power_of_two() {
            log::warn!("observers that were behind have missed {missed} calls about messages");
        }
    }

    fn is_full(&self, queue: &Queue) -> bool {
        queue.pending_bytes.load(Relaxed) > self.limit_bytes
    }
}

impl Prepared {
    pub fn send(mut self) {
        for (queue, batch) in self.0.drain(..) {
            let _ = queue.batches.send(Some(batch));
        }
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        for (queue, batch) in &self.0 {
            queue.pending_bytes.fetch_sub(batch.iter().map(Event::bytes).sum(), Relaxed);
        }
    }
}

impl ObserverThreads {
    /// Ends each thread after the events that it has been sent, and waits for that. An observer
    /// that calls this does not wait: it would be for itself, or for one that waits for it.
    pub fn finish(&self) {
        self.queues.iter().for_each(|(batches, _)| drop(batches.send(None)));
        if self.queues.iter().all(|(_, id)| *id != thread::current().id()) {
            self.running.lock().drain(..).for_each(|thread| drop(thread.join()));
        }
    }
}

impl Drop for ObserverThreads {
    fn drop(&mut self) {
        self.finish();
    }
}

impl Event {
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

    fn tell(&self, observer: &mut dyn Observer) {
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
