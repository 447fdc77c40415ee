//! Server-sent events: what all streams have in common, and the stream of messages.

use super::extract::Parameters;
use super::{Admin, ApiError, ApiResult, State, descriptors};
use crate::api::{EventName, Marker, Message, SubscribeQuery, Time};
use crate::client::Embedded;
use crate::codec::ReasonCode;
use crate::{Error, QoS, Subscription};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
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
pub const CLOSED_CHECK: Duration = Duration::from_millis(250);

static LAST_ID: AtomicU64 = AtomicU64::new(0);

/// The sending end of a stream.
pub struct EventSender {
    events: mpsc::Sender<Event>,
    pub id: u64,
    _permit: Arc<OwnedSemaphorePermit>,
}

/// Opens a stream, and returns its sending end and the response that reads it.
pub fn open(admin: &Admin) -> ApiResult<(EventSender, Response)> {
    let full =
        |_| ApiError::unavailable(format!("{OPEN_MAX} streams are open, which is the limit"));
    let permit = Arc::new(admin.streams.clone().try_acquire_owned().map_err(full)?);
    let (events, mut queued) = mpsc::channel(EVENTS_BUFFERED);
    let sender = EventSender { events, id: LAST_ID.fetch_add(1, Relaxed), _permit: permit.clone() };
    let stream = futures_util::stream::poll_fn(move |context| {
        let _held_until_the_reader_goes = &permit;
        queued.poll_recv(context).map(|event| event.map(Ok::<_, Infallible>))
    });
    Ok((sender, Sse::new(stream).keep_alive(KeepAlive::default()).into_response()))
}

fn event(name: EventName, data: impl Serialize) -> Event {
    Event::default().event(name.to_string()).json_data(data).expect("an event is plain data")
}

/// Returns whether a subscription has ended because its reader fell too far behind.
pub fn is_overflow(error: &Error) -> bool {
    matches!(error, Error::Refused(code) if *code == ReasonCode::QUOTA_EXCEEDED.value())
}

impl Admin {
    pub async fn subscribe(&self, filter: String, qos: QoS) -> ApiResult<Subscription> {
        descriptors::check_room_for_a_client()?;
        let subscribe = self.blocking(move |broker| {
            Ok(Embedded::connect(&broker.shards[0])?.subscribe(&filter, qos)?)
        });
        super::with_timeout("a shard", subscribe).await?
    }
}

impl EventSender {
    pub async fn closed(&self) {
        self.events.closed().await;
    }

    /// Sends an event. Returns `None` once the reader has gone.
    pub async fn send(&self, name: EventName, data: impl Serialize) -> Option<()> {
        self.events.send(event(name, data)).await.ok()
    }

    pub async fn send_marker(&self, name: EventName) -> Option<()> {
        self.send(name, Marker { ts: Time::now() }).await
    }

    /// Returns the next item of `source`, unless that has ended or the reader has gone.
    pub async fn next<T>(&self, source: &mut mpsc::Receiver<T>) -> Option<T> {
        while !self.events.is_closed() {
            if let Ok(item) = timeout(CLOSED_CHECK, source.recv()).await {
                return item;
            }
        }
        None
    }
}

pub async fn subscribe(
    admin: State,
    Parameters(SubscribeQuery { filter }): Parameters<SubscribeQuery>,
) -> ApiResult<Response> {
    let (events, response) = open(&admin)?;
    let mut subscription = admin.subscribe(filter, QoS::ExactlyOnce).await?;
    events.send_marker(EventName::Ready).await;
    let relay = move || {
        // All of it moves to the thread, so that the stream counts as open until that ends.
        let sender = events;
        while !sender.events.is_closed() {
            let next = match subscription.receive_timeout(CLOSED_CHECK) {
                Ok(Some(message)) => event(
                    EventName::Message,
                    Message::new(message.0.view(), Message::PREVIEW_BYTES),
                ),
                Ok(None) => continue,
                Err(error) if is_overflow(&error) => {
                    let overflow = event(EventName::Overflow, Marker { ts: Time::now() });
                    let _ = sender.events.blocking_send(overflow);
                    return;
                }
                Err(_) => return,
            };
            let _ = sender.events.blocking_send(next);
        }
    };
    std::thread::Builder::new()
        .name("admin-stream".into())
        .spawn(relay)
        .map_err(ApiError::unavailable)?;
    Ok(response)
}
