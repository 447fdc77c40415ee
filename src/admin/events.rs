//! The stream of presence events. A broker that stands alone takes them from its shards.

mod cluster;

use super::error::Parameters;
use super::streams::{Outlet, open};
use super::{Admin, Reply, State};
use crate::model::{Presence, PresenceEvent};
use crate::shard::Command;
use axum::response::Response;
use serde::Deserialize;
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Watch {
    #[serde(default)]
    snapshot: bool,
}

pub async fn events(
    admin: State,
    Parameters(Watch { snapshot }): Parameters<Watch>,
) -> Reply<Response> {
    if admin.broker.is_clustered() {
        return cluster::events(admin.0, snapshot).await;
    }
    let (outlet, response) = open(&admin)?;
    let (sender, mut source) = mpsc::channel(PRESENCE_EVENTS_MAX);
    let (id, overflowed) = (outlet.id, Arc::<AtomicBool>::default());
    let room = Arc::new(Semaphore::new(PRESENCE_TEXT_BYTES));
    for mailbox in admin.broker.shards.iter() {
        let (sender, overflowed, room) = (sender.clone(), overflowed.clone(), room.clone());
        let sink = move |event: PresenceEvent<'static>, listed: bool| {
            let Presence { client_id, username, .. } = &*event.presence;
            let bytes = client_id.as_str().len() + username.as_deref().map_or(0, str::len);
            let live = (!listed).then(|| room.clone().try_acquire_many_owned(bytes as u32));
            let taken =
                live.transpose().is_ok_and(|live| sender.try_send(Waiting { event, live }).is_ok());
            overflowed.fetch_or(!taken, SeqCst);
            taken
        };
        mailbox.tell(Command::BeginWatch { id, snapshot, sink: Box::new(sink) });
    }
    tokio::spawn(async move {
        relay_presence(&admin, &outlet, &mut source, &overflowed, snapshot).await;
        admin.broker.shards.iter().for_each(|mailbox| mailbox.tell(Command::EndWatch(id)));
        if overflowed.load(SeqCst) {
            outlet.mark("overflow").await;
        }
    });
    Ok(response)
}

async fn relay_presence(
    admin: &Admin,
    outlet: &Outlet,
    source: &mut mpsc::Receiver<Waiting>,
    overflowed: &AtomicBool,
    snapshot: bool,
) -> Option<()> {
    let (id, shards) = (outlet.id, 0..admin.broker.shards.len());
    let relay = async |Waiting { event, live }| {
        (!overflowed.load(SeqCst)).then_some(())?;
        outlet.send(if live.is_none() { "present" } else { event.name() }, &event).await
    };
    for shard in shards.clone() {
        super::shard_answer(admin.broker.shards[shard].ask(Command::Ping)).await.ok()?;
    }
    outlet.mark("ready").await?;
    if snapshot {
        // A page is asked for when the one before has been read, so a snapshot cannot overflow.
        for shard in shards {
            let mut more = true;
            while more {
                let mailbox = &admin.broker.shards[shard];
                more = mailbox.ask(|reply| Command::ListForWatcher(id, reply)).await.ok()?;
                for _ in 0..source.len() {
                    relay(source.recv().await?).await?;
                }
            }
        }
        (!overflowed.load(SeqCst)).then_some(())?;
        outlet.mark("synced").await?;
    }
    loop {
        relay(outlet.next(source).await?).await?;
    }
}
