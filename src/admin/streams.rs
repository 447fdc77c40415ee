//! Server-sent events: what all streams have in common, and the stream of messages.

use super::error::Parameters;
use super::messages::{self, PREVIEW_BYTES};
use super::{Admin, Failure, Reply, State, descriptors, now_ms};
use crate::client::Embedded;
use crate::codec::ReasonCode;
use crate::{Error, QoS, Subscription};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::timeout;

pub const OPEN_MAX: usize = 64;
/// Between a stream's source and its connection.
const EVENTS_BUFFERED: usize = 64;
/// How soon a quiet source notices that its reader has gone.
pub const GONE_CHECK: Duration = Duration::from_millis(250);

static LAST_ID: AtomicU64 = AtomicU64::new(0);

/// The source's end of a stream.
pub struct Outlet {
    events: mpsc::Sender<Event>,
    pub id: u64,
    _seat: Arc<OwnedSemaphorePermit>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subscribing {
    filter: String,
}

pub fn open(admin: &Admin) -> Reply<(Outlet, Response)> {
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

/// Whether a subscription has ended because its reader fell too far behind.
pub fn is_overflow(error: &Error) -> bool {
    matches!(error, Error::Refused(code) if *code == ReasonCode::QUOTA_EXCEEDED.value())
}

impl Admin {
    pub async fn subscribe(&self, filter: String, qos: QoS) -> Reply<Subscription> {
        descriptors::check_room_for_a_client()?;
        let subscribe = self
            .work(move |broker| Ok(Embedded::connect(&broker.shards[0])?.subscribe(&filter, qos)?));
        super::patiently("a shard", subscribe).await?
    }
}

impl Outlet {
    pub async fn closed(&self) {
        self.events.closed().await;
    }

    /// `None` once the reader has gone.
    pub async fn send(&self, name: &str, data: impl Serialize) -> Option<()> {
        self.events.send(event(name, data)).await.ok()
    }

    pub async fn mark(&self, name: &str) -> Option<()> {
        self.send(name, json!({"ts": now_ms()})).await
    }

    /// The next from `source`, unless that has ended or the reader has gone.
    pub async fn next<T>(&self, source: &mut mpsc::Receiver<T>) -> Option<T> {
        while !self.events.is_closed() {
            if let Ok(item) = timeout(GONE_CHECK, source.recv()).await {
                return item;
            }
        }
        None
    }
}

pub async fn subscribe(
    admin: State,
    Parameters(Subscribing { filter }): Parameters<Subscribing>,
) -> Reply<Response> {
    let (outlet, response) = open(&admin)?;
    let mut subscription = admin.subscribe(filter, QoS::ExactlyOnce).await?;
    outlet.mark("ready").await;
    let relay = move || {
        let outlet = outlet;
        while !outlet.events.is_closed() {
            let next = match subscription.receive_timeout(GONE_CHECK) {
                Ok(Some(message)) => {
                    event("message", messages::describe(message.0.view(), PREVIEW_BYTES))
                }
                Ok(None) => continue,
                Err(error) if is_overflow(&error) => {
                    let overflow = event("overflow", json!({"ts": now_ms()}));
                    return drop(outlet.events.blocking_send(overflow));
                }
                Err(_) => return,
            };
            let _ = outlet.events.blocking_send(next);
        }
    };
    std::thread::Builder::new()
        .name("admin-stream".into())
        .spawn(relay)
        .map_err(Failure::unavailable)?;
    Ok(response)
}
