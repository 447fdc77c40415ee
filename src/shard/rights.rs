//! What a login has granted a client, and how that is enforced.

use super::Shard;
use super::input::{Client, Handled};
use super::pause::Pause;
use crate::access::api::Permissions;
use crate::access::{Admission, ClientLimits, Grants, OverRate};
use crate::model::{EndReason, QueueCaps, TokenBucket, guarded};

use crate::topic::{TopicFilter, TopicName};
use std::sync::Arc;

pub const NOT_ALLOWED: &str = "its rules do not allow it";

/// It stays with the session while the client is away. Most anonymous clients have none.
#[derive(Default)]
pub struct Rights {
    pub owner: Option<Box<str>>,
    /// The user name that the client of a persistent session gave, if it proved none.
    pub claimed_name: Option<Box<str>>,
    pub queue: QueueCaps,
    pub grants: Grants,
    /// They are presumed while the client is away, and all that is queued is checked when it is sent.
    permissions: Option<Arc<dyn Permissions>>,
    /// The topics last allowed, which spare most messages the rules.
    published: Vec<u8>,
    received: Vec<u8>,
}

/// A connection's limits on how fast it publishes.
pub struct Rates {
    messages: Option<TokenBucket>,
    bytes: Option<TokenBucket>,
    over: OverRate,
}

impl Rights {
    pub fn new(
        owner: Option<Box<str>>,
        queue: QueueCaps,
        admission: &mut Admission,
    ) -> Option<Box<Self>> {
        let (permissions, grants) = (admission.permissions.take(), admission.grants.take());
        let any = owner.is_some()
            || queue != QueueCaps::default()
            || permissions.is_some()
            || grants.is_some();
        any.then(|| Box::new(Self { owner, queue, grants, permissions, ..Self::default() }))
    }

    pub fn granted(admission: &mut Admission) -> Option<Box<Self>> {
        let ClientLimits { queue_messages, queue_bytes, .. } = admission.limits;
        let queue = QueueCaps { messages: queue_messages, bytes: queue_bytes };
        Self::new(admission.user.clone(), queue, admission)
    }

    pub fn permissions(&self) -> Option<Arc<dyn Permissions>> {
        self.permissions.clone()
    }

    pub fn set_permissions(&mut self, permissions: Option<Arc<dyn Permissions>>) {
        self.permissions = permissions;
        self.published.clear();
        self.received.clear();
    }

    #[inline]
    pub fn is_unrestricted(&self) -> bool {
        self.permissions.is_none()
    }

    #[inline]
    pub fn may_publish(&mut self, topic: TopicName) -> bool {
        check(&self.permissions, &mut self.published, topic, <dyn Permissions>::may_publish)
    }

    #[inline]
    pub fn may_receive(&mut self, topic: TopicName) -> bool {
        check(&self.permissions, &mut self.received, topic, <dyn Permissions>::may_receive)
    }

    pub fn may_subscribe(&self, filter: TopicFilter) -> bool {
        self.permissions.as_ref().is_none_or(|rules| match filter.group() {
            Some(name) => ask(|| rules.may_share(name, filter.pattern())),
            None => ask(|| rules.may_subscribe(filter.pattern())),
        })
    }
}

#[inline]
fn check(
    permissions: &Option<Arc<dyn Permissions>>,
    last: &mut Vec<u8>,
    topic: TopicName,
    rule: fn(&dyn Permissions, &str) -> bool,
) -> bool {
    let Some(rules) = permissions.as_ref().filter(|_| *last != topic.as_bytes()) else {
        return true;
    };
    let allowed = ask(|| rule(&**rules, topic.as_str()));
    if allowed {
        topic.as_bytes().clone_into(last);
    }
    allowed
}

fn ask(rule: impl FnOnce() -> bool) -> bool {
    guarded(rule).unwrap_or(false)
}

impl Rates {
    pub fn new(limits: ClientLimits, now_ms: u64) -> Option<Self> {
        let messages =
            limits.messages_per_second.map(|rate| TokenBucket::new(rate.get().into(), now_ms));
        let bytes = limits.bytes_per_second.map(|rate| TokenBucket::new(rate.get() as u64, now_ms));
        let over = limits.over_rate.unwrap_or_default();
        (messages.is_some() || bytes.is_some()).then_some(Self { messages, bytes, over })
    }

    /// Names the limit that has been passed.
    fn excess(&mut self, now_ms: u64) -> EndReason {
        let passed = self.messages.filter(|bucket| { *bucket }.wait_ms(1, now_ms) > 0);
        let (bucket, unit) =
            if passed.is_some() { (passed, "messages") } else { (self.bytes, "bytes") };
        EndReason::RateExceeded(bucket.map_or(0, |bucket| bucket.per_second()), unit)
    }

    fn wait_ms(&mut self, bytes: usize, now_ms: u64) -> u64 {
        let wait = |bucket: &mut Option<TokenBucket>, cost| {
            bucket.as_mut().map_or(0, |b| b.wait_ms(cost, now_ms))
        };
        wait(&mut self.messages, 1).max(wait(&mut self.bytes, bytes))
    }
}

impl Shard {
    /// Charges a PUBLISH of `bytes` to the connection's rates, before it is handled.
    pub(super) fn meter(&mut self, client: Client, bytes: usize) -> Handled {
        let Some(extra) = &mut self.connections[client.slot].extra else { return Ok(None) };
        let Some(rates) = &mut extra.rates else { return Ok(None) };
        if rates.wait_ms(bytes, self.now.ms) > 0 && rates.over == OverRate::Disconnect {
            return Err(rates.excess(self.now.ms));
        }
        rates.messages.iter_mut().for_each(|bucket| bucket.take(1));
        rates.bytes.iter_mut().for_each(|bucket| bucket.take(bytes));
        match rates.wait_ms(0, self.now.ms) {
            wait_ms @ 1.. if rates.over == OverRate::Slow => {
                extra.resume_at_ms = Some(self.now.ms + wait_ms);
                self.rearm_connection(client.slot);
                Ok(Some(Pause::Rate))
            }
            _ => Ok(None),
        }
    }
}
