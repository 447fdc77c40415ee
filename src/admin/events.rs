//! The stream of presence events. A single broker takes them from its shards.

mod cluster;

use super::extract::Parameters;
use super::streams::{EventSender, open};
use super::{Admin, ApiResult, State, shard_answer};
use crate::api::{self, EventName, EventsQuery};
use crate::model::{Presence, PresenceEvent};
use crate::shard::Command;
use axum::response::Response;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

const PRESENCE_EVENTS_MAX: usize = 65_536;
/// Of client ids and user names, in the events that wait for one reader.
const PRESENCE_TEXT_BYTES: usize = 16 << 20;

struct Waiting {
    event: PresenceEvent<'static>,
    /// Its share of `PRESENCE_TEXT_BYTES`. A snapshot needs none, as it goes at its reader's pace.
    live: Option<OwnedSemaphorePermit>,
}

pub async fn events(
    admin: State,
    Parameters(EventsQuery { snapshot }): Parameters<EventsQuery>,
) -> ApiResult<Response> {
    if admin.broker.is_clustered() {
        return cluster::events(admin.0, snapshot).await;
    }
    let (events, response) = open(&admin)?;
    let (sender, mut source) = mpsc::channel(PRESENCE_EVENTS_MAX);
    let id = events.id;
    let overflowed = Arc::<AtomicBool>::default();
    let room = Arc::new(Semaphore::new(PRESENCE_TEXT_BYTES));
    for shard in admin.broker.shards.iter() {
        let sender = sender.clone();
        let overflowed = overflowed.clone();
        let room = room.clone();
        let sink = move |event: PresenceEvent<'static>, listed: bool| {
            let Presence { client_id, username, .. } = &*event.presence;
            let bytes = client_id.as_str().len() + username.as_deref().map_or(0, str::len);
            let live = (!listed).then(|| room.clone().try_acquire_many_owned(bytes as u32));
            let taken =
                live.transpose().is_ok_and(|live| sender.try_send(Waiting { event, live }).is_ok());
            overflowed.fetch_or(!taken, SeqCst);
            taken
        };
        shard.tell(Command::BeginWatch { id, snapshot, sink: Box::new(sink) });
    }
    tokio::spawn(async move {
        relay_presence(&admin, &events, &mut source, &overflowed, snapshot).await;
        for shard in admin.broker.shards.iter() {
            shard.tell(Command::EndWatch(id));
        }
        if overflowed.load(SeqCst) {
            events.send_marker(EventName::Overflow).await;
        }
    });
    Ok(response)
}

async fn relay_presence(
    admin: &Admin,
    events: &EventSender,
    source: &mut mpsc::Receiver<Waiting>,
    overflowed: &AtomicBool,
    snapshot: bool,
) -> Option<()> {
    let shards = &admin.broker.shards;
    let relay = async |Waiting { event, live }| {
        if overflowed.load(SeqCst) {
            return None;
        }
        let event = api::PresenceEvent::new(&event, None);
        let name = if live.is_none() { EventName::Present } else { event.name() };
        events.send(name, event).await
    };
    for shard in shards.iter() {
        shard_answer(shard.ask(Command::Ping)).await.ok()?;
    }
    events.send_marker(EventName::Ready).await?;
    if snapshot {
        // A page is asked for when the one before has been read, so a snapshot cannot overflow.
        for shard in shards.iter() {
            let mut more = true;
            while more {
                more = shard.ask(|reply| Command::ListForWatcher(events.id, reply)).await.ok()?;
                for _ in 0..source.len() {
                    relay(source.recv().await?).await?;
                }
            }
        }
        if overflowed.load(SeqCst) {
            return None;
        }
        events.send_marker(EventName::Synced).await?;
    }
    loop {
        relay(events.next(source).await?).await?;
    }
}
