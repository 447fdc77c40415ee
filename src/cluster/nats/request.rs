//! Requests and their answers. The client's own table keeps every request that is never answered,
//! so it would grow for as long as JetStream has no quorum.

use super::{Nats, NatsError};
use async_nats::{Client, HeaderMap, Message, StatusCode};
use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::timeout;

type WaitingRequests = Mutex<HashMap<u64, oneshot::Sender<Message>>>;

pub struct PendingRequests {
    inbox: String,
    count: AtomicU64,
    waiting: Arc<WaitingRequests>,
    task: AbortHandle,
}

impl PendingRequests {
    pub async fn start(client: &Client) -> Result<Arc<Self>, NatsError> {
        let inbox = client.new_inbox();
        let waiting = Arc::<WaitingRequests>::default();
        let mut answers =
            client.subscribe(format!("{inbox}.*")).await.map_err(NatsError::library)?;
        let table = waiting.clone();
        let task = tokio::spawn(async move {
            while let Some(answer) = answers.next().await {
                let number = answer.subject.rsplit('.').next().and_then(|last| last.parse().ok());
                if let Some(sender) = number.and_then(|number| table.lock().remove(&number)) {
                    let _ = sender.send(answer);
                }
            }
        });
        Ok(Arc::new(Self { inbox, count: AtomicU64::new(0), waiting, task: task.abort_handle() }))
    }
}

impl Drop for PendingRequests {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Removes a request from the table when it is dropped.
struct PendingGuard<'a>(&'a WaitingRequests, u64);

impl Drop for PendingGuard<'_> {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

impl Nats {
    /// Sends a request and returns the answer, or `None` if nobody listens on the subject.
    pub(super) async fn request(
        &self,
        subject: String,
        headers: HeaderMap,
        payload: Bytes,
        time_limit: Duration,
    ) -> Result<Option<Bytes>, NatsError> {
        let PendingRequests { inbox, count, waiting, .. } = &*self.requests;
        let guard = PendingGuard(waiting, count.fetch_add(1, Relaxed));
        let (sender, answer) = oneshot::channel();
        waiting.lock().insert(guard.1, sender);
        let reply = format!("{inbox}.{}", guard.1);
        let exchange = async {
            // Else it would be queued, and take effect long after its caller has given up.
            while !self.is_connected() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            let sent = self.client.publish_with_reply_and_headers(subject, reply, headers, payload);
            sent.await.map_err(NatsError::library)?;
            answer.await.map_err(NatsError::library)
        };
        let answer = timeout(time_limit, exchange).await.map_err(|_| self.timeout_error())??;
        Ok((answer.status != Some(StatusCode::NO_RESPONDERS)).then_some(answer.payload))
    }

    pub(super) fn timeout_error(&self) -> NatsError {
        if self.is_connected() { NatsError::NoAnswer } else { NatsError::Disconnected }
    }
}
