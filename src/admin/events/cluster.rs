//! All nodes' presence events, from a subscription to them: the cluster keeps those in order for each
//! client id, also when another node reports a crash. A snapshot is read from the nodes' lists, and
//! joined to the events by epoch.

use super::{PRESENCE_EVENTS_MAX, PRESENCE_TEXT_BYTES};
use crate::admin::streams::{CLOSED_CHECK, EventSender, is_overflow, open};
use crate::admin::{Admin, ApiError, ApiResult};
use crate::api::query::{List, ListChunk, Query};
use crate::api::{Epoch, EventName, PresenceEvent, SnapshotFailure, Time};
use crate::shard::{PRESENCE_FILTER, SharedState};
use crate::{Message, QoS, Subscription};
use axum::response::Response;
use std::collections::HashMap;
use std::collections::hash_map::{Entry, RandomState};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

const PAGE_ITEMS: usize = 1000;
/// What an event and its topic have beside their texts, roughly.
const FRAME_BYTES: usize = 384;

type Waiting = (Message, OwnedSemaphorePermit);

struct Relay {
    events: EventSender,
    source: mpsc::Receiver<Waiting>,
    overflowed: Arc<AtomicBool>,
    /// With a snapshot: the connections that the reader knows to be open.
    open: Option<OpenConnections>,
}

/// Epochs by the hash of their client id.
#[derive(Default)]
struct OpenConnections {
    epochs: HashMap<u64, Epoch>,
    hasher: RandomState,
}

pub async fn events(admin: Arc<Admin>, snapshot: bool) -> ApiResult<Response> {
    let (events, response) = open(&admin)?;
    for (node, summary) in admin.node_summaries().await {
        if !summary.map_err(ApiError::unavailable)?.has_presence_events {
            return Err(ApiError::conflict(format!(
                "node {} has mqtt.presence_events off, and in a cluster this stream needs them",
                node.host.unwrap_or(node.name)
            )));
        }
    }
    let shared = admin.broker.shared.clone();
    let gaps = shared.presence_gaps.load(SeqCst);
    let subscription = admin.subscribe(PRESENCE_FILTER.into(), QoS::AtLeastOnce).await?;
    let (sender, source) = mpsc::channel(PRESENCE_EVENTS_MAX);
    let overflowed = Arc::default();
    let open = snapshot.then(OpenConnections::default);
    let mut relay = Relay { events, source, overflowed: Arc::clone(&overflowed), open };
    let receive = move || {
        overflowed.store(!receive(subscription, &sender, &shared, gaps), SeqCst);
        drop(sender);
    };
    let thread = std::thread::Builder::new().name("admin-stream".into()).spawn(receive);
    thread.map_err(ApiError::unavailable)?;
    tokio::spawn(async move {
        relay.run(&admin).await;
        if relay.overflowed.load(SeqCst) {
            relay.events.send_marker(EventName::Overflow).await;
        }
    });
    Ok(response)
}

/// Passes events to `sender` without waiting for the reader. Returns false if an event was lost.
fn receive(
    mut subscription: Subscription,
    sender: &mpsc::Sender<Waiting>,
    shared: &SharedState,
    gaps: usize,
) -> bool {
    let room = Arc::new(Semaphore::new(PRESENCE_TEXT_BYTES));
    while !sender.is_closed() {
        let message = match subscription.receive_timeout(CLOSED_CHECK) {
            Ok(message) => message,
            Err(error) => return !is_overflow(&error),
        };
        if shared.presence_gaps.load(SeqCst) != gaps {
            return false;
        }
        let Some(message) = message else { continue };
        let bytes = (message.topic().len() + message.payload().len()).saturating_sub(FRAME_BYTES);
        let share = room.clone().try_acquire_many_owned(bytes as u32);
        if !share.is_ok_and(|share| sender.try_send((message, share)).is_ok()) {
            return false;
        }
    }
    true
}

impl Relay {
    async fn run(&mut self, admin: &Admin) -> Option<()> {
        self.events.send_marker(EventName::Ready).await?;
        if self.open.is_some() {
            self.snapshot(admin).await?;
        }
        loop {
            let (message, _share) = self.events.next(&mut self.source).await?;
            self.pass(message).await?;
        }
    }

    /// Sends the open connections. Each page is newer than the events that have been relayed, so it
    /// lists no connection whose end has been reported.
    async fn snapshot(&mut self, admin: &Admin) -> Option<()> {
        for node in admin.broker.nodes() {
            let mut next = Some(Default::default());
            while let Some(from) = next {
                let query = Query::List { list: List::Presence, from, most: PAGE_ITEMS };
                let page: ListChunk = match admin.broker.ask_node(&node, query).await {
                    Ok(page) => page,
                    Err(missing) => {
                        self.events
                            .send(EventName::Missing, SnapshotFailure { ts: Time::now(), missing })
                            .await;
                        return None;
                    }
                };
                for item in page.items {
                    let event = serde_json::from_str(item.get()).ok()?;
                    if self.open.as_mut()?.begins(&event, true) {
                        self.events.send(EventName::Present, event).await?;
                    }
                }
                for _ in 0..self.source.len() {
                    let (message, _share) = self.source.recv().await?;
                    self.pass(message).await?;
                }
                next = page.next;
            }
        }
        if self.source.is_closed() {
            return None;
        }
        self.events.send_marker(EventName::Synced).await
    }

    async fn pass(&mut self, message: Message) -> Option<()> {
        if self.overflowed.load(SeqCst) {
            return None;
        }
        let mut event: PresenceEvent = serde_json::from_slice(message.payload()).ok()?;
        event.common_mut().node = message.topic().split('/').nth(2).map(String::from);
        let is_new = |open: &mut OpenConnections| match event {
            PresenceEvent::Connected(_) => open.begins(&event, false),
            PresenceEvent::Disconnected(_) => open.ends(&event),
        };
        if self.open.as_mut().is_none_or(is_new) {
            self.events.send(event.name(), event).await?;
        }
        Some(())
    }
}

impl OpenConnections {
    /// Records a connection, and returns whether it is new to the reader. A listed one whose
    /// predecessor is still open is left to the events that will follow.
    fn begins(&mut self, event: &PresenceEvent, is_listed: bool) -> bool {
        let event = event.common();
        match self.epochs.entry(self.hasher.hash_one(&event.clientid)) {
            Entry::Occupied(known) if is_listed || *known.get() >= event.epoch => false,
            entry => {
                entry.insert_entry(event.epoch);
                true
            }
        }
    }

    /// Forgets a connection, and returns whether the reader knew it.
    fn ends(&mut self, event: &PresenceEvent) -> bool {
        let event = event.common();
        let key = self.hasher.hash_one(&event.clientid);
        self.epochs.get(&key) == Some(&event.epoch) && self.epochs.remove(&key).is_some()
    }
}
