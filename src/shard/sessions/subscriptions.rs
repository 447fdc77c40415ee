//! This shard's subscribers by filter, and its entries in the interest index.

use super::Sessions;
use super::filter_weight::FilterWeight;
use crate::codec::SubscriptionOptions;
use crate::model::MemoryUse;
use crate::routing::RoughCount;
use crate::session::{SessionKey, SubscribersKey};
use crate::shard::context::{Context, FILTER_WORK};
use crate::table::{PagedSlab, SplitMap, is_sparse};
use crate::topic::TopicFilter;
use crate::wal::Record;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::sync::Arc;

/// About what a subscription takes in a snapshot, beside its filter.
const SUBSCRIPTION_LOG_BYTES: usize = 16;

/// About what a filter takes in the tables beside its text and its nodes, and a shared group beside that.
const FILTER_BYTES: usize = 96;
const GROUP_BYTES: usize = 1024;
/// About what a member takes, and the copy that a compaction makes of it beside its filter.
const MEMBER_BYTES: usize = 48;
const COMPACTION_BYTES: usize = 64;

/// What becomes of a filter that loses its last subscriber on this shard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cleanup {
    Now,
    /// It stays in the index for a few turns, and leads to nobody.
    Later,
}

#[derive(Default)]
pub(super) struct SubscriberTable {
    pub(super) slab: PagedSlab<Subscribers>,
    /// The interest index has the keys of all other filters.
    by_group_filter: SplitMap<Arc<str>, SubscribersKey>,
    /// Filters that are to be removed, unless they have subscribers again.
    pub(super) unused: VecDeque<SubscribersKey>,
}

/// This shard's subscribers to one filter.
pub struct Subscribers {
    pub filter: Arc<str>,
    pub members: SmallVec<[Member; 1]>,
    pub(super) persistent_members: u32,
}

#[derive(Clone, Copy)]
pub struct Member {
    pub session: SessionKey,
    pub options: SubscriptionOptions,
    /// The version of the retained index when it first subscribed.
    pub since: u64,
    /// The session's rules forbid it for now.
    pub is_suspended: bool,
    pub(super) is_persistent: bool,
}

/// One of a session's subscriptions.
pub struct Subscription<'a> {
    pub key: SubscribersKey,
    pub filter: &'a Arc<str>,
    pub member: &'a Member,
}

impl SubscriberTable {
    /// Frees a page of the table, and returns whether there is more to free.
    pub fn shrink(&mut self) -> bool {
        self.by_group_filter.shrink();
        self.slab.shrink()
    }

    fn find(&self, cx: &Context, filter: TopicFilter) -> Option<SubscribersKey> {
        match filter.group() {
            Some(_) => self.by_group_filter.get(filter.as_str()).copied(),
            None => cx.shared.interest.subscribers(cx.id, filter),
        }
    }

    fn insert(&mut self, cx: &mut Context, filter: TopicFilter) -> SubscribersKey {
        count_filter(cx, filter, 1);
        let text: Arc<str> = filter.as_str().into();
        let new =
            Subscribers { filter: text.clone(), members: SmallVec::new(), persistent_members: 0 };
        let key = SubscribersKey::new(self.slab.insert(new), filter.group().is_some());
        if key.is_shared() {
            self.by_group_filter.insert(text, key);
        }
        key
    }
}

impl Sessions {
    #[inline(always)]
    pub fn subscribers(&self, key: SubscribersKey) -> &Subscribers {
        &self.subscribers.slab[key.slot()]
    }

    /// Returns a session's place among a filter's subscribers, if it has one.
    #[inline]
    pub fn member(&self, session: SessionKey, key: SubscribersKey) -> Option<&Member> {
        let place = self.entries[session].subscriptions.place(key)?;
        Some(&self.subscribers(key).members[place])
    }

    pub(super) fn member_mut(&mut self, session: SessionKey, key: SubscribersKey) -> &mut Member {
        let place = self.entries[session].subscriptions.place(key).expect("it has subscribed");
        &mut self.subscribers.slab[key.slot()].members[place]
    }

    /// Finds a session's subscription to exactly this filter.
    pub fn find_subscription(
        &self,
        cx: &Context,
        session: SessionKey,
        filter: TopicFilter,
    ) -> Option<SubscribersKey> {
        self.subscribers.find(cx, filter).filter(|&key| self.member(session, key).is_some())
    }

    /// Returns a session's subscriptions, with those to shared groups last.
    pub fn subscriptions(
        &self,
        session: SessionKey,
    ) -> impl DoubleEndedIterator<Item = Subscription<'_>> {
        self.entries[session].subscriptions.places().map(|(key, place)| {
            let subscribers = self.subscribers(key);
            Subscription { key, filter: &subscribers.filter, member: &subscribers.members[place] }
        })
    }

    pub fn count_subscriptions(&self, session: SessionKey) -> usize {
        self.entries[session].subscriptions.count()
    }

    /// Returns the shared groups that a session is a member of.
    #[inline]
    pub fn groups_of(&self, session: SessionKey) -> SmallVec<[SubscribersKey; 4]> {
        self.entries[session].subscriptions.shared().collect()
    }

    /// Adds a subscription that the session does not have, and logs nothing. From then on every shard
    /// routes to it, unless it is to a shared group, which it has to join next.
    pub fn add_subscription(
        &mut self,
        cx: &mut Context,
        session: SessionKey,
        filter: TopicFilter,
        options: SubscriptionOptions,
        since: u64,
    ) -> SubscribersKey {
        let key = self
            .subscribers
            .find(cx, filter)
            .unwrap_or_else(|| self.subscribers.insert(cx, filter));
        debug_assert!(self.member(session, key).is_none(), "it has subscribed already");
        let entry = &mut self.entries[session];
        let subscribers = &mut self.subscribers.slab[key.slot()];
        let is_first = subscribers.members.is_empty();
        let is_persistent = entry.session.is_persistent();
        entry.subscriptions.set_place(key, subscribers.members.len());
        entry.filter_weight += FilterWeight::of(filter);
        subscribers.members.push(Member {
            session,
            options,
            since,
            is_suspended: false,
            is_persistent,
        });
        cx.accounting.memory.add(MemoryUse::Subscriptions, subscribers.member_bytes(is_persistent));
        cx.counters.subscriptions.add(1);
        cx.counters.shared_subscriptions.add(key.is_shared().into());
        if is_persistent {
            subscribers.persistent_members += 1;
            cx.accounting.wal.note_live(subscribers.log_bytes());
        }
        if is_first {
            cx.cluster.change_interest(&subscribers.filter, 1, 0);
        }
        let count = subscribers.members.len();
        let is_first_persistent = is_persistent && subscribers.persistent_members == 1;
        if is_first || is_first_persistent || RoughCount::of(count) != RoughCount::of(count - 1) {
            subscribers.update_index(cx, key);
        }
        self.charge_session(cx, session);
        key
    }

    /// Sets a subscription as a SUBSCRIBE asks, and logs it. `since` is given for a new one.
    pub fn set_subscription(
        &mut self,
        cx: &mut Context,
        session: SessionKey,
        key: SubscribersKey,
        options: SubscriptionOptions,
        since: Option<u64>,
    ) {
        let member = self.member_mut(session, key);
        member.options = options; // [MQTT-3.8.4-3]
        member.is_suspended = false;
        member.since = since.unwrap_or(member.since);
        let since = member.since;
        self.note_blockers_changed(session);
        if let Some(session) = self[session].durable_id() {
            let filter = TopicFilter::trusted(&self.subscribers(key).filter);
            cx.accounting.wal.record(Record::Subscribe { session, filter, options, since });
        }
    }

    /// Removes a subscription, and logs that if the session is durable. If it was to a shared group,
    /// the session has to leave that next. Returns whether it was the filter's last on this shard.
    pub fn remove_subscription(
        &mut self,
        cx: &mut Context,
        session: SessionKey,
        key: SubscribersKey,
        cleanup: Cleanup,
    ) -> bool {
        self.note_blockers_changed(session);
        if self.has_deferred_replays() {
            self.cancel_deferred_replay(cx, session, self.subscribers(key).filter.clone());
        }
        let entry = &mut self.entries[session];
        let place = entry.subscriptions.remove(key).expect("it has subscribed");
        let subscribers = &mut self.subscribers.slab[key.slot()];
        let filter = TopicFilter::trusted(&subscribers.filter);
        entry.filter_weight -= FilterWeight::of(filter);
        if let Some(session) = entry.session.durable_id() {
            cx.accounting.wal.record(Record::Unsubscribe { session, filter });
        }
        let Member { is_persistent, .. } = subscribers.members.swap_remove(place);
        if let Some(moved) = subscribers.members.get(place) {
            self.entries[moved.session].subscriptions.set_place(key, place);
        }
        cx.accounting
            .memory
            .add(MemoryUse::Subscriptions, -subscribers.member_bytes(is_persistent));
        cx.counters.subscriptions.subtract(1);
        cx.counters.shared_subscriptions.subtract(key.is_shared().into());
        if is_persistent {
            subscribers.persistent_members -= 1;
            cx.accounting.wal.note_live(-subscribers.log_bytes());
        }
        if subscribers.members.is_empty() {
            cx.cluster.change_interest(&subscribers.filter, -1, 0);
            if cleanup == Cleanup::Now || key.is_shared() {
                self.remove_filter(cx, key);
            } else {
                self.subscribers.unused.push_back(key);
            }
            return true;
        }
        if is_sparse(subscribers.members.len(), subscribers.members.capacity()) {
            subscribers.members.shrink_to_fit();
        }
        let count = subscribers.members.len();
        let was_last_persistent = is_persistent && subscribers.persistent_members == 0;
        if was_last_persistent || RoughCount::of(count) != RoughCount::of(count + 1) {
            subscribers.update_index(cx, key);
        }
        false
    }

    #[inline]
    pub fn has_unused_filters(&self) -> bool {
        !self.subscribers.unused.is_empty()
    }

    /// Removes the next of the filters that were left for later.
    pub fn remove_unused_filter(&mut self, cx: &mut Context) {
        let Some(key) = self.subscribers.unused.pop_front() else { return };
        if self.subscribers.slab.get(key.slot()).is_some_and(|it| it.members.is_empty()) {
            self.remove_filter(cx, key);
        }
    }

    fn remove_filter(&mut self, cx: &mut Context, key: SubscribersKey) {
        let Subscribers { filter, .. } = self.subscribers.slab.remove(key.slot());
        count_filter(cx, TopicFilter::trusted(&filter), -1);
        if key.is_shared() {
            self.subscribers.by_group_filter.remove(&filter);
        } else {
            cx.shared.interest.remove_subscribers(cx.id, &filter);
        }
        cx.shrink_later();
    }
}

/// Counts the memory and the work of a filter that comes to this shard (`sign` 1) or leaves it (-1).
fn count_filter(cx: &mut Context, filter: TopicFilter, sign: isize) {
    let weight = FilterWeight::of(filter);
    // The tree has the text of a wildcard filter a second time, and allocates for each level.
    let text_bytes = if filter.has_wildcard() { 2 * weight.bytes() } else { weight.bytes() };
    let bytes = FILTER_BYTES + text_bytes + usize::from(filter.group().is_some()) * GROUP_BYTES;
    cx.accounting.memory.add(MemoryUse::Subscriptions, sign * bytes as isize);
    cx.work.add(FILTER_WORK / 2 + weight.work());
}

impl Subscribers {
    /// Tells the other shards of a change in its members, unless they are a group's.
    fn update_index(&self, cx: &Context, key: SubscribersKey) {
        if !key.is_shared() {
            let is_durable = self.persistent_members > 0;
            let count = RoughCount::of(self.members.len());
            cx.shared.interest.set_subscribers(cx.id, &self.filter, key, is_durable, count);
        }
    }

    fn member_bytes(&self, is_persistent: bool) -> isize {
        (MEMBER_BYTES + usize::from(is_persistent) * (COMPACTION_BYTES + self.filter.len()))
            as isize
    }
    fn log_bytes(&self) -> isize {
        (SUBSCRIPTION_LOG_BYTES + self.filter.len()) as isize
    }
}
