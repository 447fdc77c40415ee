use crate::model::{ShardId, StoredId};
use crate::session::SubscribersKey;
use std::slice;

/// Who holds one pattern. Most have a single holder, and this is no larger than one.
#[derive(Default)]
pub(super) enum Holders {
    #[default]
    None,
    One(Holder),
    #[allow(clippy::box_collection, reason = "a Vec would make each pattern 8 bytes larger")]
    Many(Box<Vec<Holder>>),
}

const _: () = assert!(size_of::<Holders>() == size_of::<Holder>());

/// A shard's ordinary subscribers, or a group.
#[derive(Clone, Copy)]
pub(super) enum Holder {
    Shard { shard: ShardId, subscribers: SubscribersKey, durable: bool, count: RoughCount },
    Group(StoredId),
}

/// A number of subscribers, rounded down to a power of two, so that few changes reach the index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RoughCount(u8);

impl RoughCount {
    pub fn of(count: usize) -> Self {
        Self(if count < 4 { 0 } else { count.ilog2() as u8 })
    }

    #[inline]
    pub(super) fn get(self) -> usize {
        1 << self.0
    }
}

impl Holders {
    #[inline]
    pub fn as_slice(&self) -> &[Holder] {
        match self {
            Self::None => &[],
            Self::One(holder) => slice::from_ref(holder),
            Self::Many(holders) => holders,
        }
    }

    pub fn push(&mut self, holder: Holder) {
        match self {
            Self::None => *self = Self::One(holder),
            Self::One(first) => *self = Self::Many(Box::new(vec![*first, holder])),
            Self::Many(holders) => holders.push(holder),
        }
    }

    pub fn remove(&mut self, is_it: impl Fn(&Holder) -> bool) {
        match self {
            Self::One(holder) if is_it(holder) => *self = Self::None,
            Self::None | Self::One(_) => {}
            Self::Many(holders) => {
                holders.retain(|holder| !is_it(holder));
                if let [only] = holders[..] {
                    *self = Self::One(only);
                }
            }
        }
    }
}

impl Holder {
    pub fn is_shard(&self, wanted: ShardId) -> bool {
        matches!(*self, Self::Shard { shard, .. } if shard == wanted)
    }
}
