//! All nodes' presence events, from a subscription to them: the cluster keeps those in order for each
//! client id, also where a stand-in announces a crash. A snapshot is read from the nodes' lists, and
//! joined to the events by epoch.

use super::{PRESENCE_EVENTS_MAX, PRESENCE_TEXT_BYTES};
use crate::admin::merge::{Object, number, text};
use crate::admin::streams::{GONE_CHECK, Outlet, is_overflow, open};
use crate::admin::{Admin, Failure, Reply, now_ms};
use crate::broker::query::{List, ListChunk, MissingNode, Query};
use crate::shard::{PRESENCE_FILTER, SharedState};
use crate::{Message, QoS, Subscription};
use axum::response::Response;
use serde_json::json;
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
    outlet: Outlet,
    source: mpsc::Receiver<Waiting>,
    overflowed: Arc<AtomicBool>,
    /// With a snapshot: the connections that the reader knows to be open.
    open: Option<Open>,
}

/// Epochs by the hash of their client id.
#[derive(Default)]
struct Open(HashMap<u64, u64>, RandomState);

pub async fn events(admin: Arc<Admin>, snapshot: bool) -> Reply<Response> {
    let (outlet, response) = open(&admin)?;
    for (node, summary) in admin.summaries().await {
        if !summary.map_err(Failure::unavailable)?.has_presence_events {
            return Err(Failure::conflict(format!(
                "node {} has mqtt.presence_events off, and in a cluster this stream needs them",
                node.host.unwrap_or(node.name)
            )));
        }
    }
    let shared = admin.broker.shared.clone();
    let gaps = shared.presence_gaps.load(SeqCst);
    let subscription = admin.subscribe(PRESENCE_FILTER.into(), QoS::AtLeastOnce).await?;
    let ((sender, source), overflowed) = (mpsc::channel(PRESENCE_EVENTS_MAX), Arc::default());
    let open = snapshot.then(Open::default);
    let mut relay = Relay { outlet, source, overflowed: Arc::clone(&overflowed), open };
    let receive = move || {
        overflowed.store(!receive(subscription, &sender, &shared, gaps), SeqCst);
        drop(sender);
    };
    let thread = std::thread::Builder::new().name("admin-stream".into()).spawn(receive);
    thread.map_err(Failure::unavailable)?;
    tokio::spawn(async move {
        relay.run(&admin).await;
        if relay.overflowed.load(SeqCst) {
            relay.outlet.mark("overflow").await;
        }
    });
    Ok(response)
}

/// It never waits for the reader. False if an event was lost.
fn receive(
    mut subscription: Subscription,
    sender: &mpsc::Sender<Waiting>,
    shared: &SharedState,
    gaps: usize,
) -> bool {
    let room = Arc::new(Semaphore::new(PRESENCE_TEXT_BYTES));
    while !sender.is_closed() {
        let message = match subscription.receive_timeout(GONE_CHECK) {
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
        self.outlet.mark("ready").await?;
        if self.open.is_some() {
            self.snapshot(admin).await?;
        }
        loop {
            let (message, _share) = self.outlet.next(&mut self.source).await?;
            self.pass(message).await?;
        }
    }

    /// Each page is newer than the events that have been passed, so it brings back no connection
    /// whose end has gone by.
    async fn snapshot(&mut self, admin: &Admin) -> Option<()> {
        for node in admin.broker.nodes() {
            let mut next = Some(Default::default());
            while let Some(from) = next {
                let query = Query::List { list: List::Presence, from, most: PAGE_ITEMS };
                let page: ListChunk = match admin.broker.ask_node(&node, query).await {
                    Ok(page) => page,
                    Err(MissingNode { node, error }) => {
                        let data = json!({"ts": now_ms(), "node": node, "error": error});
                        return self.outlet.send("missing", data).await.and(None);
                    }
                };
                for item in page.items {
                    let event = serde_json::from_str(item.get()).ok()?;
                    if self.open.as_mut()?.begins(&event, true) {
                        self.outlet.send("present", event).await?;
                    }
                }
                for _ in 0..self.source.len() {
                    let (message, _share) = self.source.recv().await?;
                    self.pass(message).await?;
                }
                next = page.next;
            }
        }
        (!self.source.is_closed()).then_some(())?;
        self.outlet.mark("synced").await
    }

    async fn pass(&mut self, message: Message) -> Option<()> {
        (!self.overflowed.load(SeqCst)).then_some(())?;
        let mut event: Object = serde_json::from_slice(message.payload()).ok()?;
        event.insert("node".into(), message.topic().split('/').nth(2).into());
        let is_end = message.topic().ends_with("/disconnected");
        let is_news =
            |open: &mut Open| if is_end { open.ends(&event) } else { open.begins(&event, false) };
        if self.open.as_mut().is_none_or(is_news) {
            self.outlet.send(if is_end { "disconnected" } else { "connected" }, event).await?;
        }
        Some(())
    }
}

impl Open {
    /// Whether the reader is to be told. Of a listed one whose forerunner is open, events will tell.
    fn begins(&mut self, event: &Object, is_listed: bool) -> bool {
        let epoch = number(event, "epoch");
        match self.0.entry(self.1.hash_one(text(event, "clientid"))) {
            Entry::Occupied(known) if is_listed || *known.get() >= epoch => return false,
            place => drop(place.insert_entry(epoch)),
        }
        true
    }

    fn ends(&mut self, event: &Object) -> bool {
        let key = self.1.hash_one(text(event, "clientid"));
        self.0.get(&key) == Some(&number(event, "epoch")) && self.0.remove(&key).is_some()
    }
}
