use super::fields::{Fields, put_delta, put_id};
use crate::codec::{QoS, put_varint};
use crate::model::StoredId;
use smallvec::SmallVec;
use std::num::NonZeroU32;
use std::{iter, mem};

const RETAIN: u8 = 0x04;
const EXTRAS: u8 = 0x08;
const NEXT_ID: u8 = 0x10;
const SAME_SIZE: u8 = 0x20;
const SAME_TIME: u8 = 0x40;
const EXPIRES: u8 = 0x80;

/// An entry lists at most this many subscription identifiers, so that it stays small.
const LISTED_IDS_MAX: usize = 16;
/// Stands for a longer list. No subscription can have it. [MQTT-3.8.2.1.2]
const UNLISTED_IDS: &[NonZeroU32] = &[NonZeroU32::MAX];

/// One recipient's claim on a message: all that a queue knows of it but its body.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueEntry {
    /// Where the log has the body. Set exactly if the entry itself is logged.
    pub stored: Option<StoredId>,
    pub bytes: u32,
    /// By the steady clock.
    pub queued_at_s: u32,
    /// The message's, so that it can be removed without reading its body.
    pub expiry: Expiry,
    /// As the recipient gets them.
    pub qos: QoS,
    pub retain: bool,
    pub extras: Option<Box<EntryExtras>>,
}

/// When a message expires. It has 48 bits of milliseconds, which keeps an entry at 32 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Expiry([u8; 6]);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EntryExtras {
    pub subscription_ids: SmallVec<[NonZeroU32; 4]>,
    pub share: Option<GroupDelivery>,
}

/// The group that a message came through, and how another member would need to find it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupDelivery {
    pub group: StoredId,
    pub qos: QoS,
    pub retain: bool,
    /// Set for a member that is not logged: the log keeps this message for the group until the
    /// member has acknowledged it.
    pub held: Option<StoredId>,
}

/// The entry before, which the next is encoded against.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Previous {
    id: Option<StoredId>,
    bytes: u32,
    queued_at_s: u32,
    /// That of the last entry that had one.
    expires_at_ms: u64,
}

impl Expiry {
    pub const NEVER: Self = Self([0xff; 6]);

    #[inline]
    pub fn new(at_ms: Option<u64>) -> Self {
        match at_ms.map(u64::to_be_bytes) {
            Some([0, 0, low @ ..]) => Self(low),
            _ => Self::NEVER,
        }
    }

    #[inline]
    pub fn at_ms(self) -> Option<u64> {
        let [a, b, c, d, e, f] = self.0;
        (self != Self::NEVER).then(|| u64::from_be_bytes([0, 0, a, b, c, d, e, f]))
    }

    #[inline]
    pub fn has_passed(self, now_ms: u64) -> bool {
        self.at_ms().is_some_and(|at_ms| at_ms < now_ms)
    }
}

impl Default for Expiry {
    fn default() -> Self {
        Self::NEVER
    }
}

impl QueueEntry {
    pub fn share(&self) -> Option<GroupDelivery> {
        self.extras.as_ref()?.share
    }

    pub fn forget_hold(&mut self) {
        if let Some(share) = self.extras.as_mut().and_then(|extras| extras.share.as_mut()) {
            share.held = None;
        }
    }

    /// Returns whether it matched too many subscriptions to list their identifiers. They are looked up
    /// again when it is sent.
    #[inline]
    pub fn has_unlisted_ids(&self) -> bool {
        self.subscription_ids() == UNLISTED_IDS
    }

    pub fn subscription_ids(&self) -> &[NonZeroU32] {
        self.extras.as_ref().map_or(&[], |extras| &extras.subscription_ids)
    }

    #[inline]
    pub(super) fn encode(&self, out: &mut Vec<u8>, previous: &mut Previous) {
        let id = self.stored.expect("only a logged entry is encoded");
        let expires_at_ms = self.expiry.at_ms();
        let next = Previous {
            id: Some(id),
            bytes: self.bytes,
            queued_at_s: self.queued_at_s,
            expires_at_ms: expires_at_ms.unwrap_or(previous.expires_at_ms),
        };
        let previous = mem::replace(previous, next);
        let flags = self.qos as u8
            | (u8::from(self.retain) * RETAIN)
            | (u8::from(self.extras.is_some()) * EXTRAS)
            | (u8::from(previous.id.map(StoredId::next) == Some(id)) * NEXT_ID)
            | (u8::from(previous.bytes == self.bytes) * SAME_SIZE)
            | (u8::from(previous.queued_at_s == self.queued_at_s) * SAME_TIME)
            | (u8::from(expires_at_ms.is_some()) * EXPIRES);
        out.push(flags);
        if flags & NEXT_ID == 0 {
            put_varint(out, id.lane());
            put_delta(out, previous.id.map_or(0, StoredId::counter), id.counter());
        }
        if flags & SAME_SIZE == 0 {
            put_varint(out, self.bytes.into());
        }
        if flags & SAME_TIME == 0 {
            put_delta(out, previous.queued_at_s.into(), self.queued_at_s.into());
        }
        if let Some(at_ms) = expires_at_ms {
            put_delta(out, previous.expires_at_ms, at_ms);
        }
        if let Some(extras) = &self.extras {
            extras.encode(out);
        }
    }

    #[inline]
    pub(super) fn decode(fields: &mut Fields, previous: &mut Previous) -> Option<Self> {
        let flags = fields.byte()?;
        previous.id = Some(if flags & NEXT_ID == 0 {
            let base = previous.id.map_or(0, StoredId::counter);
            StoredId::new(fields.number()?, fields.delta(base)?)?
        } else {
            previous.id?.next()
        });
        if flags & SAME_SIZE == 0 {
            previous.bytes = fields.number()?;
        }
        if flags & SAME_TIME == 0 {
            previous.queued_at_s = fields.delta(previous.queued_at_s.into())?.try_into().ok()?;
        }
        let mut expiry = Expiry::NEVER;
        if flags & EXPIRES != 0 {
            previous.expires_at_ms = fields.delta(previous.expires_at_ms)?;
            expiry = Expiry::new(Some(previous.expires_at_ms));
        }
        Some(Self {
            expiry,
            stored: previous.id,
            bytes: previous.bytes,
            queued_at_s: previous.queued_at_s,
            qos: QoS::from_bits(flags)?,
            retain: flags & RETAIN != 0,
            extras: if flags & EXTRAS == 0 {
                None
            } else {
                Some(EntryExtras::decode(fields)?.into())
            },
        })
    }
}

impl EntryExtras {
    /// Returns `None` where there is nothing to remember.
    #[inline]
    pub fn boxed(
        subscription_ids: &[NonZeroU32],
        share: Option<GroupDelivery>,
    ) -> Option<Box<Self>> {
        let needed = !subscription_ids.is_empty() || share.is_some();
        let is_listed = subscription_ids.len() <= LISTED_IDS_MAX;
        let ids = if is_listed { subscription_ids } else { UNLISTED_IDS };
        needed.then(|| Box::new(Self { subscription_ids: ids.into(), share }))
    }

    fn encode(&self, out: &mut Vec<u8>) {
        put_varint(out, self.subscription_ids.len() as u64);
        for id in &self.subscription_ids {
            put_varint(out, id.get().into());
        }
        out.push(self.share.is_some().into());
        if let Some(share) = self.share {
            put_id(out, share.group);
            out.push(share.qos as u8 | (u8::from(share.retain) * RETAIN));
        }
    }

    fn decode(fields: &mut Fields) -> Option<Self> {
        let count: usize = fields.number()?;
        let ids = (0..count).map(|_| NonZeroU32::new(fields.number()?));
        let subscription_ids = ids.collect::<Option<_>>()?;
        let share = fields.option(|fields| {
            let group = fields.id()?;
            let flags = fields.byte()?;
            Some(GroupDelivery {
                group,
                qos: QoS::from_bits(flags)?,
                retain: flags & RETAIN != 0,
                held: None,
            })
        })?;
        Some(Self { subscription_ids, share })
    }
}

/// A run of logged entries packed into one to a few bytes each: what a backlog costs in memory.
#[derive(Clone, Debug, Default)]
pub struct Page {
    packed: Vec<u8>,
    front_at: usize,
    before_front: Previous,
    back: Previous,
    /// No entry in it expires before this.
    first_expiry: Expiry,
}

impl Page {
    const FULL_BYTES: usize = 4000;

    pub fn is_full(&self) -> bool {
        self.packed.len() >= Self::FULL_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.front_at == self.packed.len()
    }

    pub fn push(&mut self, entry: &QueueEntry) {
        entry.encode(&mut self.packed, &mut self.back);
        self.first_expiry = self.first_expiry.min(entry.expiry);
    }

    pub fn first_expiry(&self) -> Expiry {
        self.first_expiry
    }

    /// Keeps the entries that `keeps` picks.
    pub fn retain(&mut self, keeps: impl FnMut(&QueueEntry) -> bool) {
        let old = mem::take(self);
        for entry in old.iter().filter(keeps) {
            self.push(&entry);
        }
    }

    pub fn pop(&mut self) -> Option<QueueEntry> {
        let mut fields = Fields(&self.packed[self.front_at..]);
        let entry = QueueEntry::decode(&mut fields, &mut self.before_front)?;
        self.front_at = self.packed.len() - fields.0.len();
        Some(entry)
    }

    pub fn front(&self) -> Option<QueueEntry> {
        self.iter().next()
    }

    pub fn iter(&self) -> impl Iterator<Item = QueueEntry> {
        let mut fields = Fields(&self.packed[self.front_at..]);
        let mut previous = self.before_front;
        iter::from_fn(move || QueueEntry::decode(&mut fields, &mut previous))
    }
}
