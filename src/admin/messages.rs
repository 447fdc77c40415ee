//! Retained messages, and publishing.

use super::extract::{Body, NoParameters, Parameters};
use super::{Admin, ApiError, ApiResult, REQUEST_TIMEOUT, State, with_timeout};
use crate::api::{self, ErrorCode, ListQuery, NewMessage, Page, TopicLevel, TopicQuery};
use crate::broker::BrokerState;
use crate::codec::ReasonCode;
use crate::model;
use crate::routing::Scan;
use crate::topic::TopicFilter;
use crate::{Error, InvalidTopic, Message, QoS};
use axum::Json;
use axum::http::StatusCode;
use std::time::Duration;

/// A search gives up its page after this many topics. The index is locked for one at a time.
const STEPS_MAX: usize = 20_000;

pub async fn retained(
    admin: State,
    Parameters(query): Parameters<ListQuery>,
) -> ApiResult<Json<Page<api::Message>>> {
    let (limit, after) = query.start::<String>(&["filter"])?;
    let filter = query.filter.as_deref().map(TopicFilter::new).transpose();
    let filter = filter.map_err(|error| ApiError::invalid(InvalidTopic(error)))?;
    let mut from = after.unwrap_or_default().into_bytes();
    let mut found = Vec::new();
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
    Ok(Page::new(found, next)
        .json(|message| api::Message::new(message.view(), api::Message::PREVIEW_BYTES)))
}

pub async fn topics(
    admin: State,
    Parameters(query): Parameters<ListQuery>,
) -> ApiResult<Json<Page<TopicLevel>>> {
    let (limit, after) = query.start::<String>(&["prefix"])?;
    let prefix = query.prefix.unwrap_or_default();
    let mut from = after.unwrap_or_default().max(prefix.clone());
    let mut levels = Vec::<TopicLevel>::new();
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
            levels.push(TopicLevel { level: level.into(), topic, retained: !children, children });
        }
        from = next;
    }
}

pub async fn one(
    admin: State,
    Parameters(TopicQuery { topic }): Parameters<TopicQuery>,
) -> ApiResult<Json<api::Message>> {
    Ok(Json(api::Message::new(admin.retained_at(&topic)?.view(), usize::MAX)))
}

pub async fn remove(
    admin: State,
    Parameters(TopicQuery { topic }): Parameters<TopicQuery>,
) -> ApiResult<StatusCode> {
    admin.retained_at(&topic)?;
    let empty = Message::new(&topic, []).map_err(Error::from)?;
    admin.publish(empty.with_qos(QoS::AtLeastOnce).with_retain(true)).await
}

pub async fn publish(
    admin: State,
    _: NoParameters,
    Body(new): Body<NewMessage>,
) -> ApiResult<StatusCode> {
    let qos = QoS::from_bits(new.qos)
        .filter(|_| new.qos <= 2)
        .ok_or_else(|| ApiError::invalid("qos must be 0, 1 or 2"))?;
    let payload = new
        .encoding
        .decode(new.payload)
        .map_err(|error| ApiError::invalid(format!("the payload is not base64: {error}")))?;
    let message = Message::new(&new.topic, payload).map_err(Error::from)?;
    admin.publish(message.with_qos(qos).with_retain(new.retain)).await
}

fn refusal(error: Error, broker: &BrokerState) -> ApiError {
    let Error::Refused(code) = error else { return error.into() };
    match ReasonCode(code) {
        ReasonCode::PACKET_TOO_LARGE => {
            let most = broker.current.read().packet_bytes;
            let why = format!("the message does not fit a packet of limits.packet_bytes ({most})");
            ApiError::new(ErrorCode::TooLarge, why)
        }
        ReasonCode::QUOTA_EXCEEDED => ApiError::unavailable(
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

    fn retained_at(&self, topic: &str) -> ApiResult<model::MessageBuf> {
        let is_it = |found: &model::MessageBuf| {
            found.topic().as_str() == topic
                && !found.view().is_expired(self.broker.shared.message_time_ms())
        };
        let missing = || ApiError::not_found(format!("topic {topic:?} has no retained message"));
        self.first_retained(topic.as_bytes()).filter(is_it).ok_or_else(missing)
    }

    async fn publish(&self, message: Message) -> ApiResult<StatusCode> {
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
        // The message has been published, even if its retained copy never arrives.
        let _ = tokio::time::timeout(REQUEST_TIMEOUT, arrival).await;
        Ok(status)
    }

    async fn publish_now(&self, message: Message) -> ApiResult<StatusCode> {
        let published = async {
            let turn = self.publishing.clone().acquire_owned().await;
            self.blocking(move |broker| {
                let _turn = turn;
                broker.publish(&message).map_err(|error| refusal(error, broker))
            })
            .await
        };
        with_timeout("the store", published).await?.map(|()| StatusCode::NO_CONTENT)
    }
}
