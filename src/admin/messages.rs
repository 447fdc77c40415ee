//! Retained messages, and publishing.

use super::extract::{Body, NoParameters, Parameters};
use super::{Admin, ApiError, ApiResult, State, with_timeout};
use crate::api::{self, ErrorCode, ListQuery, NewMessage, Page, TopicLevel, TopicQuery};
use crate::broker::BrokerState;
use crate::codec::ReasonCode;
use crate::model::MessageBuf;
use crate::routing::RetainedQuery;
use crate::topic::TopicFilter;
use crate::{Error, InvalidTopic, Message, QoS};
use axum::Json;
use axum::http::StatusCode;

/// A search gives up its page after this many reads, each of which looks at some 2,000 topics.
const READS_MAX: usize = 10;
/// One read ends with the message that reaches this size.
const READ_BYTES: usize = 1 << 20;
/// How many messages a listing of topic levels reads at once, since each read asks all nodes.
const LEVELS_READ_AHEAD: usize = 128;
#[cfg(feature = "cluster")]
const RETRY_INTERVAL: std::time::Duration = std::time::Duration::from_millis(100);

/// Some retained messages, and the topic to go on from.
type Messages = (Vec<MessageBuf>, Option<Vec<u8>>);

pub async fn retained(
    admin: State,
    Parameters(query): Parameters<ListQuery>,
) -> ApiResult<Json<Page<api::Message>>> {
    let (limit, after) = query.start::<String>(&["filter"])?;
    let parsed = query.filter.as_deref().map(TopicFilter::new).transpose();
    parsed.map_err(|error| ApiError::invalid(InvalidTopic(error)))?;
    let mut next = Some(after.unwrap_or_default().into_bytes());
    let mut found = Vec::new();
    let mut fruitless_reads = 0;
    while let Some(from) = next.take_if(|_| found.len() < limit && fruitless_reads < READS_MAX) {
        let filter = query.filter.as_deref();
        let (messages, rest) = admin.read_retained(filter, from, limit - found.len()).await?;
        fruitless_reads += usize::from(messages.is_empty());
        let now_ms = admin.broker.shared.message_time_ms();
        let current = messages.iter().map(MessageBuf::view).filter(|it| !it.is_expired(now_ms));
        found.extend(current.map(|it| api::Message::new(it, api::Message::PREVIEW_BYTES)));
        next = rest;
    }
    let next = next.map(|topic| String::from_utf8_lossy(&topic).into_owned());
    Ok(Json(Page::new(found, next)))
}

pub async fn topics(
    admin: State,
    Parameters(query): Parameters<ListQuery>,
) -> ApiResult<Json<Page<TopicLevel>>> {
    let (limit, after) = query.start::<String>(&["prefix"])?;
    let prefix = query.prefix.unwrap_or_default();
    let mut from = after.unwrap_or_default().max(prefix.clone());
    let mut levels = Vec::<TopicLevel>::new();
    let mut read_ahead = Vec::<MessageBuf>::new().into_iter();
    loop {
        let mut message = read_ahead.find(|it| it.topic().as_str() >= from.as_str());
        if message.is_none() {
            read_ahead =
                admin.first_retained(from.as_bytes(), LEVELS_READ_AHEAD).await?.into_iter();
            message = read_ahead.next();
        }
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
    Ok(Json(api::Message::new(admin.retained_at(&topic).await?.view(), usize::MAX)))
}

pub async fn remove(
    admin: State,
    Parameters(TopicQuery { topic }): Parameters<TopicQuery>,
) -> ApiResult<StatusCode> {
    admin.retained_at(&topic).await?;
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
    /// Returns up to `count` messages from a topic on. It may return none although there are more.
    async fn read_retained(
        &self,
        filter: Option<&str>,
        from: Vec<u8>,
        count: usize,
    ) -> ApiResult<Messages> {
        let query = RetainedQuery::new(filter.map(Into::into), from, count, READ_BYTES);
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.broker.cluster.get() {
            let complete = async {
                loop {
                    let page = cluster.read_retained(query.clone()).await;
                    if let Some(page) = page.filter(|page| page.missed_nodes.is_empty()) {
                        return (page.messages, page.next);
                    }
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
            };
            return with_timeout("a node with retained messages", complete).await;
        }
        let page = self.broker.shared.retained.read().page(&query, usize::MAX, |_| true);
        Ok((page.messages.into_iter().map(|it| it.message).collect(), page.next))
    }

    /// Returns up to `count` messages from a topic on, and none only if there are none.
    async fn first_retained(&self, from: &[u8], count: usize) -> ApiResult<Vec<MessageBuf>> {
        let mut from = from.to_vec();
        loop {
            match self.read_retained(None, from, count).await? {
                (messages, Some(next)) if messages.is_empty() => from = next,
                (messages, _) => return Ok(messages),
            }
        }
    }

    async fn retained_at(&self, topic: &str) -> ApiResult<MessageBuf> {
        let now_ms = self.broker.shared.message_time_ms();
        let is_it = |it: &MessageBuf| it.topic().as_str() == topic && !it.view().is_expired(now_ms);
        let missing = || ApiError::not_found(format!("topic {topic:?} has no retained message"));
        self.first_retained(topic.as_bytes(), 1).await?.pop().filter(is_it).ok_or_else(missing)
    }

    async fn publish(&self, message: Message) -> ApiResult<StatusCode> {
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
