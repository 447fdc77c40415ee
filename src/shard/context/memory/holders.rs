//! Who holds memory, in the order in which they give it back.
//!
//! Each shard keeps its holders sorted by rank, and shows the others its highest. So the broker's
//! heaviest holder is found without a search, on whichever shard it is.

use crate::model::{MemoryUse, SharedBytes, StoredId};
use crate::session::SessionKey;
use crate::shard::context::Context;
use crate::shard::keys::ConnectionSlot;
use crate::shard::pool::Handle;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst};

/// Who holds less than this is never made to give it back.
const LIGHT_BYTES: usize = 1 << 10;

/// While memory is only tight, a holder keeps this much that it could free without loss.
const TIGHT_CACHE_BYTES: usize = 32 << 10;

/// How many of a holder's bodies are looked at for others who share them.
const BODIES_SEARCH: usize = 1024;

/// The ranks of one tier. There are four to a doubling of the weight.
const RANKS: u8 = 85;

const BLOCK_BYTES: usize = 64;
const BLOCKS_MAX: u32 = (1 << 24) - 1;

/// One part of what a client or a group holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    Session(SessionKey),
    Input(ConnectionSlot),
    Output(Handle),
    /// A session's queue and its messages in flight.
    Flows(Handle),
    Backlog(StoredId),
}

/// How much a holder could give back. A shared body weighs in full for each that holds it.
#[derive(Clone, Copy)]
pub enum Weight {
    /// It cannot give this back, and is ranked only to be shown.
    Fixed(usize),
    Held(usize),
    /// This is on disk too, or spare room, so it goes before all else.
    Cached(usize),
}

/// What a holder was last charged, and its rank. The holder keeps it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Charge(u32);

/// A weight's tier and its rounded logarithm. The highest rank pays first, and 0 is never ranked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(u8);

/// Why memory has to be given back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shortage {
    /// Three quarters of the budget are in use.
    Tight,
    /// Queues are over `queue.total_bytes`.
    Queues,
    /// The broker is at `limits.memory_bytes`.
    Budget,
}

#[derive(Default)]
pub(super) struct Holders {
    queues: BTreeSet<(Rank, Holder)>,
    others: BTreeSet<(Rank, Holder)>,
    pub has_changed: bool,
}

/// The highest ranks of one shard.
#[derive(Default)]
pub(super) struct Gauge {
    of_queues: AtomicU8,
    of_all: AtomicU8,
    /// A request to give memory back is on its way to the shard.
    is_asked: AtomicBool,
}

impl Holder {
    fn usage(self) -> MemoryUse {
        match self {
            Self::Session(_) => MemoryUse::Sessions,
            Self::Input(_) => MemoryUse::Input,
            Self::Output(_) => MemoryUse::Output,
            Self::Flows(_) | Self::Backlog(_) => MemoryUse::QueueIndexes,
        }
    }
}

impl Weight {
    pub const NONE: Self = Self::Held(0);

    /// Returns the weight of `bytes` of messages, of which `logged_bytes` are on disk too, in buffers
    /// with `spare_bytes` of room. A little room is left out, since it changes all the time.
    #[inline]
    pub fn of_messages(bytes: usize, logged_bytes: usize, spare_bytes: usize) -> Self {
        if logged_bytes >= LIGHT_BYTES || spare_bytes >= TIGHT_CACHE_BYTES {
            Self::Cached(logged_bytes + spare_bytes)
        } else {
            Self::Held(bytes)
        }
    }

    /// Returns it without the part of its `bodies` that others hold.
    pub fn without_others_share<'a>(self, bodies: impl Iterator<Item = &'a SharedBytes>) -> Self {
        match self {
            Self::Held(bytes) if bytes >= LIGHT_BYTES => {
                let others_bytes = bodies.take(BODIES_SEARCH).map(SharedBytes::others_part).sum();
                Self::Held(bytes.saturating_sub(others_bytes).max(LIGHT_BYTES))
            }
            other => other,
        }
    }

    pub fn bytes(self) -> usize {
        let (Self::Fixed(bytes) | Self::Held(bytes) | Self::Cached(bytes)) = self;
        bytes
    }

    #[inline]
    fn rank(self) -> Rank {
        let (tier, bytes) = match self {
            Self::Fixed(bytes) => (0, bytes),
            Self::Held(bytes) => (1, bytes),
            Self::Cached(bytes) => (2, bytes),
        };
        if bytes < LIGHT_BYTES {
            return Rank(0);
        }
        let doublings = bytes.ilog2() - LIGHT_BYTES.ilog2();
        let quarters = (bytes >> (bytes.ilog2() - 2)) as u32 & 3;
        Rank(tier * RANKS + (1 + 4 * doublings + quarters).min(RANKS.into()) as u8)
    }
}

impl Charge {
    #[inline]
    fn new(bytes: usize, rank: Rank) -> Self {
        let blocks = bytes.div_ceil(BLOCK_BYTES).min(BLOCKS_MAX as usize) as u32;
        Self(blocks << 8 | u32::from(rank.0))
    }

    pub fn bytes(self) -> usize {
        (self.0 >> 8) as usize * BLOCK_BYTES
    }

    fn rank(self) -> Rank {
        Rank(self.0 as u8)
    }
}

impl Holders {
    fn set_of(&mut self, holder: Holder) -> &mut BTreeSet<(Rank, Holder)> {
        self.has_changed = true;
        match holder {
            Holder::Flows(_) | Holder::Backlog(_) => &mut self.queues,
            Holder::Session(_) | Holder::Input(_) | Holder::Output(_) => &mut self.others,
        }
    }

    fn highest(&self, shortage: Shortage) -> Option<(Rank, Holder)> {
        let other = self.others.last().filter(|_| shortage == Shortage::Budget);
        self.queues.last().max(other).copied()
    }
}

impl Gauge {
    fn highest(&self, shortage: Shortage) -> &AtomicU8 {
        if shortage == Shortage::Budget { &self.of_all } else { &self.of_queues }
    }
}

impl Shortage {
    /// Returns the lowest rank that pays.
    fn lowest_rank(self) -> Rank {
        match self {
            Self::Tight => Weight::Cached(TIGHT_CACHE_BYTES).rank(),
            Self::Queues | Self::Budget => Weight::Held(LIGHT_BYTES).rank(),
        }
    }
}

impl Context {
    /// Replaces a holder's `charge` with `own_bytes`, which leave out message bodies, and ranks it.
    /// Returns whether its rank has changed.
    #[inline]
    pub fn charge(
        &mut self,
        holder: Holder,
        charge: &mut Charge,
        own_bytes: usize,
        weight: Weight,
    ) -> bool {
        let new = Charge::new(own_bytes, weight.rank());
        new != *charge && self.replace_charge(holder, std::mem::replace(charge, new), new)
    }

    #[inline]
    pub fn discharge(&mut self, holder: Holder, charge: &mut Charge) {
        self.charge(holder, charge, 0, Weight::NONE);
    }

    #[inline(never)]
    fn replace_charge(&mut self, holder: Holder, old: Charge, new: Charge) -> bool {
        self.accounting.memory.add(holder.usage(), new.bytes() as isize - old.bytes() as isize);
        if old.rank() == new.rank() {
            return false;
        }
        let set = self.memory.holders.set_of(holder);
        if old.rank() != Rank(0) {
            let was_ranked = set.remove(&(old.rank(), holder));
            debug_assert!(was_ranked, "{holder:?} did not have {old:?}");
        }
        if new.rank() != Rank(0) {
            set.insert((new.rank(), holder));
        }
        true
    }

    /// Returns why memory has to be given back, if it has to.
    #[inline]
    pub fn shortage(&self) -> Option<Shortage> {
        let reading = &self.memory.reading;
        if reading.pressure.is_tight && self.memory.free_bytes() < 0 {
            Some(Shortage::Budget)
        } else if reading.queued_bytes.max(0) as usize > self.queue_total_bytes() {
            Some(Shortage::Queues)
        } else {
            reading.pressure.is_tight.then_some(Shortage::Tight)
        }
    }

    /// Returns the holder that is next to pay, if it is on this shard. If it is on another, that shard
    /// is asked to go on.
    pub fn next_to_pay(&mut self, shortage: Shortage) -> Option<Holder> {
        self.show_ranks();
        let own = self.memory.holders.highest(shortage);
        let least =
            shortage.lowest_rank().max(own.map_or(Rank(0), |(rank, _)| rank.clearly_higher()));
        let gauges = &self.memory.shared.gauges;
        let rank_of = |shard: u16| Rank(gauges[usize::from(shard)].highest(shortage).load(SeqCst));
        let heaviest = self.links.others().max_by_key(|&shard| rank_of(shard));
        let Some(shard) = heaviest.filter(|&shard| rank_of(shard) >= least) else {
            return own.filter(|&(rank, _)| rank >= shortage.lowest_rank()).map(|(_, it)| it);
        };
        if !gauges[usize::from(shard)].is_asked.swap(true, SeqCst) {
            self.links.batch(shard).reclaim = true;
        }
        // It has to see the same shortage.
        self.exchange_totals(0);
        None
    }

    /// Another shard has found that this one has the heaviest holder.
    pub fn handle_reclaim_request(&mut self) {
        self.memory.shared.gauges[usize::from(self.id)].is_asked.store(false, SeqCst);
    }

    /// Returns the `count` highest holders of each tier and kind, by falling rank.
    pub fn highest_holders(&self, count: usize) -> Vec<(Rank, Holder)> {
        let Holders { queues, others, .. } = &self.memory.holders;
        let mut found = Vec::<(Rank, Holder)>::new();
        for set in [queues, others] {
            let first_of = |tier: u8| (Rank(tier * RANKS + 1), Holder::Session(SessionKey::MIN));
            found.extend(set.range(..first_of(1)).rev().take(count));
            found.extend(set.range(first_of(1)..first_of(2)).rev().take(count));
            found.extend(set.range(first_of(2)..).rev().take(count));
        }
        found.sort_unstable_by(|a, b| b.cmp(a));
        found
    }

    /// Returns those of the highest holders that can give memory back.
    pub fn highest_payers(&self, count: usize) -> Vec<(Rank, Holder)> {
        let mut found = self.highest_holders(count);
        found.retain(|&(rank, _)| rank >= Shortage::Budget.lowest_rank());
        found
    }

    /// Returns whether a holder still has this rank.
    pub fn is_ranked(&self, ranked: (Rank, Holder)) -> bool {
        let Holders { queues, others, .. } = &self.memory.holders;
        queues.contains(&ranked) || others.contains(&ranked)
    }

    /// Shows the other shards this one's highest ranks.
    #[inline]
    pub(in crate::shard::context) fn show_ranks(&mut self) {
        if !std::mem::take(&mut self.memory.holders.has_changed) {
            return;
        }
        let gauge = &self.memory.shared.gauges[usize::from(self.id)];
        for shortage in [Shortage::Queues, Shortage::Budget] {
            let rank = self.memory.holders.highest(shortage).map_or(0, |(rank, _)| rank.0);
            gauge.highest(shortage).store(rank, SeqCst);
        }
    }

    /// Panics unless exactly these holders are ranked, each as its charge says.
    #[cfg(feature = "internals")]
    pub fn check_ranks(&self, charges: Vec<(Holder, Charge)>) {
        let Holders { queues, others, .. } = &self.memory.holders;
        let ranks = charges.into_iter().map(|(holder, charge)| (charge.rank(), holder));
        let expected: BTreeSet<_> = ranks.filter(|&(rank, _)| rank != Rank(0)).collect();
        assert_eq!(queues | others, expected, "the ranks of those who hold memory");
    }
}

impl Rank {
    /// Returns the lowest rank that is clearly higher.
    fn clearly_higher(self) -> Self {
        Self(self.0.saturating_add(2))
    }
}
