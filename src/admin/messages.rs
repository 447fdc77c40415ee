//! Retained messages, and publishing.

use super::error::{Body, NoParameters, Parameters};
use super::paging::{Listing, Page};
use super::{Admin, Failure, PATIENCE, Reply, State, patiently};
use crate::broker::BrokerState;
use crate::codec::ReasonCode;
use crate::model::{self, MessageRef};
use crate::routing::Scan;
use crate::topic::TopicFilter;
use crate::{Error, InvalidTopic, Message, QoS};
use axum::Json;
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::time::Duration;

pub const PREVIEW_BYTES: usize = 4096;
/// A search gives up its page after this many topics. The index is locked for one at a time.
const STEPS_MAX: usize = 20_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Which {
    topic: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewMessage {
    topic: String,
    #[serde(default)]
    payload: String,
    #[serde(default)]
    encoding: Encoding,
    #[serde(default)]
    qos: u8,
    #[serde(default)]
    retain: bool,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    #[default]
    Text,
    Base64,
}

#[derive(Serialize)]
pub struct Level {
    level: String,
    topic: String,
    retained: bool,
    children: bool,
}

pub fn describe(message: MessageRef, most_bytes: usize) -> Value {
    let MessageRef { topic, qos, retain, payload, .. } = message;
    let cut = most_bytes.min(payload.len());
    let (encoding, shown) = match str::from_utf8(&payload[..cut]) {
        Ok(text) => (Encoding::Text, text.into()),
        // The cut went through a character.
        Err(error) if error.error_len().is_none() && cut < payload.len() => {
            (Encoding::Text, String::from_utf8_lossy(&payload[..error.valid_up_to()]))
        }
        Err(_) => (Encoding::Base64, BASE64_STANDARD.encode(&payload[..cut]).into()),
    };
    json!({
        "topic": topic.as_str(),
        "qos": qos as u8,
        "retain": retain,
        "bytes": payload.len(),
        "payload": shown,
        "encoding": encoding,
        "truncated": cut < payload.len(),
    })
}

pub async fn retained(
    admin: State,
    Parameters(listing): Parameters<Listing>,
) -> Reply<Json<Page<Value>>> {
    let (limit, after) = listing.start::<String>(&["filter"])?;
    let filter = listing.filter.as_deref().map(TopicFilter::new).transpose();
    let filter = filter.map_err(|error| Failure::invalid(InvalidTopic(error)))?;
    let (mut from, mut found) = (after.unwrap_or_default().into_bytes(), Vec::new());
    for _ in 0..STEPS_MAX {
        let retained = admin.broker.shared.retained.read();
        let Some(next) = retained.first_from(&from).filter(|_| found.len() < limit) else { break };
        // Without a filter, topics that start with `$` are listed too.
        let Some(filter) = filter else {
            from = [next.message.topic().as_bytes(), &[0]].concat();
            found.push(next.message.clone());
            continue;
        };
        match retained.scan(filter, &mut from) {
            Scan::Found(kept) => found.push(kept.message.clone()),
            Scan::Missed => {}
            Scan::Finished => from = vec![u8::MAX],
        }
    }
    found.retain(|message| !message.view().is_expired(admin.broker.shared.message_time_ms()));
    let next = admin.first_retained(&from).map(|message| message.topic().as_str().to_owned());
    Ok(Page::new(found, next).json(|message| describe(message.view(), PREVIEW_BYTES)))
}

pub async fn topics(
    admin: State,
    Parameters(listing): Parameters<Listing>,
) -> Reply<Json<Page<Level>>> {
    let (limit, after) = listing.start::<String>(&["prefix"])?;
    let prefix = listing.prefix.unwrap_or_default();
    let (mut from, mut levels) =
        (after.unwrap_or_default().max(prefix.clone()), Vec::<Level>::new());
    loop {
        let message = admin.first_retained(from.as_bytes());
        let Some(rest) =
            message.as_ref().and_then(|found| found.topic().as_str().strip_prefix(&prefix))
        else {
            return Ok(Json(Page::new(levels, None::<()>)));
        };
        let (level, children) =
            rest.split_once('/').map_or((rest, false), |(level, _)| (level, true));
        let topic = [&prefix, level].concat();
        // '0' follows '/', so this passes all that is below the level.
        let next = topic.clone() + if children { "0" } else { "\0" };
        if let Some(same) = levels.last_mut().filter(|last| last.level == level) {
            same.children = true;
        } else if levels.len() == limit {
            return Ok(Json(Page::new(levels, Some(from))));
        } else {
            levels.push(Level { level: level.into(), topic, retained: !children, children });
        }
        from = next;
    }
}

pub async fn one(
    admin: State,
    Parameters(Which { topic }): Parameters<Which>,
) -> Reply<Json<Value>> {
    Ok(Json(describe(admin.retained_at(&topic)?.view(), usize::MAX)))
}

pub async fn remove(
    admin: State,
    Parameters(Which { topic }): Parameters<Which>,
) -> Reply<StatusCode> {
    admin.retained_at(&topic)?;
    let empty = Message::new(&topic, []).map_err(Error::from)?;
    admin.publish(empty.with_qos(QoS::AtLeastOnce).with_retain(true)).await
}

pub async fn publish(
    admin: State,
    _: NoParameters,
    Body(new): Body<NewMessage>,
) -> Reply<StatusCode> {
    let qos = QoS::from_bits(new.qos)
        .filter(|_| new.qos <= 2)
        .ok_or_else(|| Failure::invalid("qos must be 0, 1 or 2"))?;
    let payload = match new.encoding {
        Encoding::Text => new.payload.into_bytes(),
        Encoding::Base64 => BASE64_STANDARD
            .decode(new.payload)
            .map_err(|error| Failure::invalid(format!("the payload is not base64: {error}")))?,
    };
    let message = Message::new(&new.topic, payload).map_err(Error::from)?;
    admin.publish(message.with_qos(qos).with_retain(new.retain)).await
}

fn refusal(error: Error, broker: &BrokerState) -> Failure {
    let Error::Refused(code) = error else { return error.into() };
    match ReasonCode(code) {
        ReasonCode::PACKET_TOO_LARGE => {
            let most = broker.current.read().packet_bytes;
            let why = format!("the message does not fit a packet of limits.packet_bytes ({most})");
            Failure(StatusCode::PAYLOAD_TOO_LARGE, why)
        }
        ReasonCode::QUOTA_EXCEEDED => Failure::unavailable(
            "the message was refused (0x97), and went to nobody: a queue that it matches is full, \
             or the broker is at store.disk_bytes or limits.retained_bytes",
        ),
        _ => error.into(),
    }
}

impl Admin {
    fn first_retained(&self, from: &[u8]) -> Option<model::MessageBuf> {
        self.broker.shared.retained.read().first_from(from).map(|kept| kept.message.clone())
    }

    fn retained_at(&self, topic: &str) -> Reply<model::MessageBuf> {
        let is_it = |found: &model::MessageBuf| {
            found.topic().as_str() == topic
                && !found.view().is_expired(self.broker.shared.message_time_ms())
        };
        let missing = || Failure::not_found(format!("topic {topic:?} has no retained message"));
        self.first_retained(topic.as_bytes()).filter(is_it).ok_or_else(missing)
    }

    async fn publish(&self, message: Message) -> Reply<StatusCode> {
        if !(message.retain() && self.broker.is_clustered()) {
            return self.publish_now(message).await;
        }
        // In a cluster the acknowledgement comes before this node's own copy, which the caller may
        // read next.
        let kept = || self.retained_at(message.topic()).ok();
        let has = |kept: Option<&model::MessageBuf>, payload: &[u8]| {
            kept.map_or(&[][..], |kept| kept.view().payload) == payload
        };
        let before = kept();
        let status = self.publish_now(message.clone()).await?;
        let arrival = async {
            while !has(before.as_ref(), message.payload()) && kept() == before {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        // It is published, also if it is never kept.
        let _ = tokio::time::timeout(PATIENCE, arrival).await;
        Ok(status)
    }

    async fn publish_now(&self, message: Message) -> Reply<StatusCode> {
        let published = async {
            let turn = self.publishing.clone().acquire_owned().await;
            self.work(move |broker| {
                broker
                    .publish(&message)
                    .map(|()| drop(turn))
                    .map_err(|error| refusal(error, broker))
            })
            .await
        };
        patiently("the store", published).await?.map(|()| StatusCode::NO_CONTENT)
    }
}
