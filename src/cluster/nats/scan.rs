//! Reads a stream in order, from its leader.

use super::api::API_TIMEOUT;
use super::{Nats, NatsError};
use async_nats::{Message, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::json;
use std::time::Duration;
use tokio::time::timeout;

/// The server refuses flow control without heartbeats. They are not waited for.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// How long the server keeps a consumer that nobody reads.
const INACTIVE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct StreamReader<'a> {
    nats: &'a Nats,
    stream: &'a str,
    from: u64,
    consumer: Option<Consumer>,
}

pub struct StoredMessage {
    pub sequence: u64,
    pub message: Message,
}

struct Consumer {
    name: String,
    messages: Subscriber,
    delivered: u64,
}

#[derive(Deserialize)]
struct Created {
    name: String,
    num_pending: u64,
    delivered: Delivered,
}

#[derive(Deserialize)]
struct Delivered {
    consumer_seq: u64,
}

impl<'a> StreamReader<'a> {
    pub fn new(nats: &'a Nats, stream: &'a str, from: u64) -> Self {
        Self { nats, stream, from: from.max(1), consumer: None }
    }

    /// Returns the stream's next message, or `None` at its end. It skips none.
    pub async fn next(&mut self) -> Result<Option<StoredMessage>, NatsError> {
        loop {
            let Some(consumer) = &mut self.consumer else {
                self.consumer = self.create().await?;
                if self.consumer.is_none() {
                    return Ok(None);
                }
                continue;
            };
            match timeout(API_TIMEOUT, consumer.next(self.nats)).await {
                Ok(Some((stored, is_last))) => {
                    self.from = stored.sequence.saturating_add(1);
                    // Its count of what is left is an estimate, so a new one says where the end is.
                    self.consumer.take_if(|_| is_last);
                    return Ok(Some(stored));
                }
                _ if consumer.delivered == 0 => return Err(self.nats.timeout_error()),
                _ => self.consumer = None,
            }
        }
    }

    /// Creates a consumer, or returns `None` if there is nothing to read.
    async fn create(&self) -> Result<Option<Consumer>, NatsError> {
        let Self { nats, stream, from, .. } = *self;
        let inbox = nats.client.new_inbox();
        let messages = timeout(API_TIMEOUT, nats.client.subscribe(inbox.clone())).await;
        let messages = messages.map_err(|_| nats.timeout_error())?.map_err(NatsError::library)?;
        let config = json!({
            "deliver_subject": inbox,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": from,
            "ack_policy": "none",
            "flow_control": true,
            "idle_heartbeat": HEARTBEAT.as_nanos() as u64,
            "inactive_threshold": INACTIVE_TIMEOUT.as_nanos() as u64,
            "mem_storage": true,
            // As the server's own mirrors do. Any other kind waits for the leader of all JetStream,
            // and is put on a replica at random, which may be frozen or behind.
            "direct": true,
        });
        let body = json!({ "stream_name": stream, "config": config });
        let created: Created = nats.call("CONSUMER.CREATE", stream, body, API_TIMEOUT).await??;
        let has_any = created.num_pending > 0 || created.delivered.consumer_seq > 0;
        Ok(has_any.then_some(Consumer { name: created.name, messages, delivered: 0 }))
    }
}

impl Consumer {
    /// Returns the next message and whether it seems to be the last, or `None` if one went missing.
    async fn next(&mut self, nats: &Nats) -> Option<(StoredMessage, bool)> {
        loop {
            let message = self.messages.next().await?;
            let Some(reply) = &message.reply else { continue };
            if message.status.is_some() {
                // Flow control.
                nats.client.publish(reply.clone(), Bytes::new()).await.ok()?;
                continue;
            }
            let (name, sequence, delivered, pending) = position(reply)?;
            // A deposed leader may have answered the same request.
            if name != self.name {
                continue;
            }
            if delivered != self.delivered + 1 {
                return None;
            }
            self.delivered = delivered;
            return Some((StoredMessage { sequence, message }, pending == 0));
        }
    }
}

/// Returns the consumer, sequence, delivered and pending tokens of
/// `$JS.ACK.[domain.account.]stream.consumer.deliveries.sequence.delivered.time.pending`.
fn position(reply: &str) -> Option<(&str, u64, u64, u64)> {
    let is_short = reply.bytes().filter(|&byte| byte == b'.').count() == 8;
    let mut tokens = reply.split('.').skip(if is_short { 3 } else { 5 });
    let name = tokens.next()?;
    let mut number = |skipped| tokens.nth(skipped)?.parse().ok();
    Some((name, number(1)?, number(0)?, number(1)?))
}
