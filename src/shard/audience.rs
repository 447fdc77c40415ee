//! This shard's subscribers by filter, and its entries in the interest index.

use super::Shard;
use super::groups::LocalGroup;
use crate::codec::SubscriptionOptions;
use crate::model::StoredId;
use crate::session::SubscribersKey;
use crate::topic::{TopicFilter, is_sparse, shrink_slab};
use slab::Slab;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

/// About what a subscription takes in a snapshot, beside its filter.
const SUBSCRIPTION_LOG_BYTES: usize = 16;

pub struct Subscribers {
    pub filter: Arc<str>,
    pub members: SmallVec<[Member; 1]>,
    persistent_members: u32,
    pub group: Option<Box<LocalGroup>>,
}

#[derive(Clone, Copy)]
pub struct Member {
    pub session: u32,
    pub options: SubscriptionOptions,
    /// The version of the retained index when it first subscribed.
    pub since: u64,
    /// The session's rules forbid it for now.
    pub is_suspended: bool,
}

impl Member {
    pub fn new(session: u32, options: SubscriptionOptions, since: u64) -> Self {
        Self { session, options, since, is_suspended: false }
    }
}

#[derive(Default)]
pub struct Audiences {
    slab: Slab<Subscribers>,
    pub by_group: BTreeMap<StoredId, SubscribersKey>,
}

impl Audiences {
    /// Returns whether it is still sparse.
    pub fn tidy(&mut self) -> bool {
        if is_sparse(self.slab.len(), self.slab.capacity()) {
            shrink_slab(&mut self.slab);
        }
        is_sparse(self.slab.len(), self.slab.capacity())
    }
}

impl Index<SubscribersKey> for Audiences {
    type Output = Subscribers;

    #[inline(always)]
    fn index(&self, key: SubscribersKey) -> &Subscribers {
        &self.slab[key.slot()]
    }
}

impl IndexMut<SubscribersKey> for Audiences {
    #[inline(always)]
    fn index_mut(&mut self, key: SubscribersKey) -> &mut Subscribers {
        &mut self.slab[key.slot()]
    }
}

impl Shard {
    pub(super) fn find_audience(&self, filter: TopicFilter) -> Option<SubscribersKey> {
        match filter.group() {
            Some(_) => {
                self.audiences.by_group.get(&self.shared.interest.group_id(filter)?).copied()
            }
            None => self.shared.interest.audience(self.id, filter),
        }
    }

    /// The session's subscription to exactly this filter.
    pub(super) fn find_member(
        &self,
        session: u32,
        filter: TopicFilter,
    ) -> Option<(SubscribersKey, usize)> {
        let key = self.find_audience(filter)?;
        Some((key, self.sessions[session].subscriptions.place(key)?))
    }

    /// Adds a subscription that the session does not have. From then on every shard routes to it.
    pub(super) fn join_audience(
        &mut self,
        filter: TopicFilter,
        member: Member,
    ) -> (SubscribersKey, usize) {
        let key = self.find_audience(filter).unwrap_or_else(|| {
            let (members, group) = (SmallVec::new(), None);
            let audience = Subscribers {
                filter: filter.as_str().into(),
                members,
                persistent_members: 0,
                group,
            };
            SubscribersKey::new(self.audiences.slab.insert(audience), filter.group().is_some())
        });
        let (audience, session) = (&mut self.audiences[key], &mut self.sessions[member.session]);
        let (place, persistent) = (audience.members.len(), session.is_persistent);
        audience.members.push(member);
        self.counters.subscriptions.add(1);
        self.counters.shared_subscriptions.add(key.is_shared().into());
        audience.persistent_members += u32::from(persistent);
        session.subscriptions.set_place(key, place);
        if persistent {
            self.accounting
                .wal
                .note_live((SUBSCRIPTION_LOG_BYTES + audience.filter.len()) as isize);
        }
        if let Some(outlet) = self.outlet.as_mut().filter(|_| place == 0) {
            outlet.want(&audience.filter, 1, 0);
        }
        if key.is_shared() {
            self.join_group(key, member.session);
        } else if place == 0 || (persistent && audience.persistent_members == 1) {
            self.shared.interest.set_audience(self.id, &audience.filter, key, persistent);
        }
        (key, place)
    }

    pub(super) fn leave_audience(&mut self, session: u32, key: SubscribersKey) {
        let Some(place) = self.sessions[session].subscriptions.remove(key) else { return };
        self.note_terms_changed(session);
        let (audience, persistent) =
            (&mut self.audiences[key], self.sessions[session].is_persistent);
        audience.members.swap_remove(place);
        self.counters.subscriptions.subtract(1);
        self.counters.shared_subscriptions.subtract(key.is_shared().into());
        audience.persistent_members -= u32::from(persistent);
        if let Some(moved) = audience.members.get(place) {
            self.sessions[moved.session].subscriptions.set_place(key, place);
        }
        if persistent {
            self.accounting
                .wal
                .note_live(-((SUBSCRIPTION_LOG_BYTES + audience.filter.len()) as isize));
        }
        if is_sparse(audience.members.len(), audience.members.capacity()) {
            audience.members.shrink_to_fit();
        }
        let deserted = audience.members.is_empty();
        if let Some(outlet) = self.outlet.as_mut().filter(|_| deserted) {
            outlet.want(&audience.filter, -1, 0);
        }
        if key.is_shared() {
            self.leave_group(key, session);
        } else if deserted {
            self.shared.interest.remove_audience(self.id, &audience.filter);
        } else if persistent && audience.persistent_members == 0 {
            self.shared.interest.set_audience(self.id, &audience.filter, key, false);
        }
        if deserted {
            self.audiences.slab.remove(key.slot());
            self.tidy_later();
        }
    }
}
