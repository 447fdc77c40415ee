//! Server-sent events: presence, one client's packets, and messages.

use super::error::{Name, Parameters};
use super::messages::{self, PREVIEW_BYTES};
use super::{Admin, Failure, Reply, State, descriptors, now_ms, packets};
use crate::QoS;
use crate::client::Embedded;
use crate::model::{ClientId, Presence, PresenceEvent};
use crate::shard::{Shard, Traced};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, timeout, timeout_at};

pub const OPEN_MAX: usize = 64;
const PRESENCE_EVENTS_MAX: usize = 65_536;
/// Of client ids and user names, in the events that wait for one reader.
const PRESENCE_TEXT_BYTES: usize = 16 << 20;
const TRACED_MAX: usize = 4096;
const TRACE_SECONDS_MAX: u64 = 3600;
/// Between a stream's source and its connection.
const EVENTS_BUFFERED: usize = 64;
/// How soon a quiet source notices that its reader has gone.
const GONE_CHECK: Duration = Duration::from_millis(250);

static LAST_ID: AtomicU64 = AtomicU64::new(0);

/// The source's end of a stream.
struct Outlet {
    events: mpsc::Sender<Event>,
    id: u64,
    _seat: Arc<OwnedSemaphorePermit>,
}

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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tracing {
    seconds: Option<u64>,
    #[serde(default)]
    payloads: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subscribing {
    filter: String,
}

fn open(admin: &Admin) -> Reply<(Outlet, Response)> {
    let full = |_| Failure::unavailable(format!("{OPEN_MAX} streams are open, which is the limit"));
    let seat = Arc::new(admin.streams.clone().try_acquire_owned().map_err(full)?);
    let (events, mut queued) = mpsc::channel(EVENTS_BUFFERED);
    let outlet = Outlet { events, id: LAST_ID.fetch_add(1, Relaxed), _seat: seat.clone() };
    let stream = futures_util::stream::poll_fn(move |context| {
        let _held_until_the_reader_goes = &seat;
        queued.poll_recv(context).map(|event| event.map(Ok::<_, Infallible>))
    });
    Ok((outlet, Sse::new(stream).keep_alive(KeepAlive::default()).into_response()))
}

fn event(name: &str, data: impl Serialize) -> Event {
    Event::default().event(name).json_data(data).expect("an event is plain data")
}

impl Outlet {
    /// `None` once the reader has gone.
    async fn send(&self, name: &str, data: impl Serialize) -> Option<()> {
        self.events.send(event(name, data)).await.ok()
    }

    async fn mark(&self, name: &str) -> Option<()> {
        self.send(name, json!({"ts": now_ms()})).await
    }

    /// The next from `source`, unless that has ended or the reader has gone.
    async fn next<T>(&self, source: &mut mpsc::Receiver<T>) -> Option<T> {
        while !self.events.is_closed() {
            if let Ok(item) = timeout(GONE_CHECK, source.recv()).await {
                return item;
            }
        }
        None
    }
}

pub async fn events(
    admin: State,
    Parameters(Watch { snapshot }): Parameters<Watch>,
) -> Reply<Response> {
    let (outlet, response) = open(&admin)?;
    let (sender, mut source) = mpsc::channel(PRESENCE_EVENTS_MAX);
    let (id, overflowed) = (outlet.id, Arc::<AtomicBool>::default());
    let room = Arc::new(Semaphore::new(PRESENCE_TEXT_BYTES));
    for mailbox in admin.control.mailboxes.iter() {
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
        mailbox.call(move |shard| shard.begin_watch(id, snapshot, Box::new(sink)));
    }
    tokio::spawn(async move {
        relay_presence(&admin, &outlet, &mut source, &overflowed, snapshot).await;
        admin
            .control
            .mailboxes
            .iter()
            .for_each(|mailbox| mailbox.call(move |shard| shard.end_watch(id)));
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
    let (id, shards) = (outlet.id, 0..admin.control.mailboxes.len());
    let relay = async |Waiting { event, live }| {
        (!overflowed.load(SeqCst)).then_some(())?;
        outlet.send(if live.is_none() { "present" } else { event.name() }, &event).await
    };
    for shard in shards.clone() {
        admin.ask(shard, |_| ()).await.ok()?;
    }
    outlet.mark("ready").await?;
    if snapshot {
        // A page is asked for when the one before has been read, so a snapshot cannot overflow.
        for shard in shards {
            let mut more = true;
            while more {
                more = admin.ask(shard, move |shard| shard.list_for_watcher(id)).await.ok()?;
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

pub async fn trace(
    admin: State,
    Name(client_id): Name,
    Parameters(wanted): Parameters<Tracing>,
) -> Reply<Response> {
    let seconds = wanted.seconds.unwrap_or(60);
    if !(1..=TRACE_SECONDS_MAX).contains(&seconds) {
        return Err(Failure::bad_request(format!(
            "seconds is {seconds}; it must be 1 to {TRACE_SECONDS_MAX}"
        )));
    }
    let ((outlet, response), client_id) = (open(&admin)?, ClientId::new(&client_id));
    let ((sender, mut source), missed) =
        (mpsc::channel::<(u64, Traced)>(TRACED_MAX), Arc::<AtomicU64>::default());
    let (id, owner, missing) = (outlet.id, admin.control.owner(&client_id), missed.clone());
    let sink = move |at_ms, traced| {
        _ = missing.fetch_add(sender.try_send((at_ms, traced)).is_err().into(), Relaxed)
    };
    log::info!("client {client_id:?} is traced for {seconds} s on request");

    tokio::spawn(async move {
        let deadline = Instant::now() + Duration::from_secs(seconds);
        let report_missed = async || match missed.swap(0, Relaxed) {
            0 => Some(()),
            count => {
                let text =
                    format!("{count} packets came faster than they were read, and are left out.");
                outlet.send("note", json!({"ts": now_ms(), "text": text})).await
            }
        };
        let relay = async {
            let begin = move |shard: &mut Shard| shard.begin_trace(id, client_id, Box::new(sink));
            admin.ask(owner, begin).await.ok()?;
            outlet.mark("ready").await?;
            while let Some((at_ms, traced)) = outlet.next(&mut source).await {
                let (name, data) = packets::describe(at_ms, &traced, wanted.payloads);
                outlet.send(name, data).await?;
                if source.is_empty() {
                    report_missed().await?;
                }
            }
            Some(())
        };
        let _ = timeout_at(deadline, relay).await;
        admin.control.mailboxes[owner].call(move |shard| shard.end_trace(id));
        missed.fetch_add(source.len() as u64, Relaxed);
        report_missed().await;
        outlet.mark("end").await;
    });
    Ok(response)
}

pub async fn subscribe(
    admin: State,
    Parameters(Subscribing { filter }): Parameters<Subscribing>,
) -> Reply<Response> {
    descriptors::check_room_for_a_client()?;
    let (outlet, response) = open(&admin)?;
    let subscribe = admin.work(move |control| {
        Ok(Embedded::connect(&control.mailboxes[0])?.subscribe(&filter, QoS::ExactlyOnce)?)
    });
    let mut subscription = super::patiently("a shard", subscribe).await??;
    outlet.mark("ready").await;
    let relay = move || {
        let outlet = outlet;
        while !outlet.events.is_closed() {
            let Ok(message) = subscription.receive_timeout(GONE_CHECK) else { return };
            if let Some(message) = message {
                let _ = outlet.events.blocking_send(event(
                    "message",
                    messages::describe(message.0.view(), PREVIEW_BYTES),
                ));
            }
        }
    };
    std::thread::Builder::new()
        .name("admin-stream".into())
        .spawn(relay)
        .map_err(Failure::unavailable)?;
    Ok(response)
}
