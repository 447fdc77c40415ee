//! Adds records up to the state that they describe. Recovery, compaction and repair all use this.
//!
//! It keeps no message bodies, and accepts any sequence of records, since a repaired log has gaps.

use crate::model::LastLogin;
use crate::model::{ClientId, Epoch, StoredId};
use crate::wal::{ClockReading, StoredReplay, StoredSubscription, Unsettled};
use crate::wal::{Page, QueueEntry, Record, StoredInflight, StoredSession, StoredSessions};
use ahash::HashMap;
use std::collections::{BTreeMap, VecDeque};
use std::mem;

#[derive(Default)]
pub struct ReplayedState {
    /// A group's queue is in here too, under the group's id.
    pub owners: StoredSessions,
    pub groups: BTreeMap<StoredId, Box<str>>,
    /// By group and message: what members that are not logged have not acknowledged.
    pub held: BTreeMap<StoredId, BTreeMap<StoredId, QueueEntry>>,
    pub clock: ClockReading,
    /// By topic.
    pub retained: HashMap<Box<[u8]>, StoredId>,
    pub lanes: BTreeMap<u64, LaneState>,
    pub last_counter: u64,
    pub last_version: u64,
    pub epoch_ceiling: Epoch,
    pub heard: HashMap<(u32, u64), StoredId>,
    pub stamps: HashMap<Box<[u8]>, u64>,
    messages: u64,
}

#[derive(Default)]
pub struct LaneState {
    /// Each with its place among all messages of the log.
    pub unsettled: VecDeque<(u64, Unsettled)>,
    /// By session, while any message is unsettled.
    pub routed_up_to: HashMap<StoredId, StoredId>,
}

impl ReplayedState {
    pub fn apply(&mut self, record: Record) {
        match record {
            Record::Message { id, routing, retained, body } => {
                self.last_counter = self.last_counter.max(id.counter());
                self.messages += 1;
                if let Some(routing) = routing {
                    self.last_version = self.last_version.max(routing.version);
                    let unsettled = Unsettled { id, routing, served: Vec::new() };
                    let lane = self.lanes.entry(id.lane()).or_default();
                    lane.unsettled.push_back((self.messages, unsettled));
                }
                if retained {
                    self.retained.insert(body.topic.as_bytes().into(), id);
                }
            }
            Record::Unretain { topic } => drop(self.retained.remove(topic.as_bytes())),
            Record::Settled { up_to } => {
                let Some(lane) = self.lanes.get_mut(&up_to.lane()) else { return };
                lane.unsettled.drain(..lane.unsettled.partition_point(|(_, u)| u.id <= up_to));
                if lane.unsettled.is_empty() {
                    lane.routed_up_to.clear();
                    lane.routed_up_to.shrink_to(1024);
                }
            }
            Record::Served { message, group } => {
                let Some(lane) = self.lanes.get_mut(&message.lane()) else { return };
                if let Ok(at) = lane.unsettled.binary_search_by_key(&message, |(_, u)| u.id) {
                    lane.unsettled[at].1.served.push(group);
                }
            }
            Record::Routed { session, up_to } => {
                self.last_counter = self.last_counter.max(up_to.counter());
                self.note_routed(session, Some(up_to));
            }
            Record::Ceiling { epoch, counter, version } => {
                self.epoch_ceiling = self.epoch_ceiling.max(epoch);
                self.last_counter = self.last_counter.max(counter);
                self.last_version = self.last_version.max(version);
            }
            Record::Heard { node, up_to } => drop(self.heard.insert((node, up_to.lane()), up_to)),
            Record::Stamp { topic, stamp } => {
                self.stamps.insert(topic.as_bytes().into(), stamp);
            }
            Record::Horizon { stamp } => {
                self.stamps.retain(|_, other| *other > stamp);
                self.stamps.shrink_to(4 * self.stamps.len());
            }
            Record::Group { id, filter } => {
                self.owner(id);
                self.groups.insert(id, filter.as_str().into());
            }
            Record::Hold { group, entry } => {
                if let Some(message) = entry.stored.filter(|_| self.groups.contains_key(&group)) {
                    self.held.entry(group).or_default().insert(message, entry.into_owned());
                }
            }
            Record::HoldEnded { group, message } => {
                if let Some(held) = self.held.get_mut(&group) {
                    held.remove(&message);
                }
            }
            Record::Clock(reading) => self.clock = reading,
            record => self.apply_to_session(record),
        }
    }

    fn apply_to_session(&mut self, record: Record) {
        match record {
            Record::Session { id, client_id, expiry_s, owner, application } => {
                let session = self.owner(id);
                session.client_id = ClientId::new(client_id);
                session.expiry_s = Some(expiry_s);
                session.owner = owner.map(Box::from);
                session.application = application;
                session.queue_caps = Default::default();
            }
            Record::Caps { session, caps } => self.owner(session).queue_caps = caps,
            Record::Login { session, claimed_name, reads_system } => {
                let claimed_name = claimed_name.map(Box::from);
                self.owner(session).last_login = Some(LastLogin { claimed_name, reads_system });
            }
            Record::Claimed { session, epoch } => self.owner(session).epoch = epoch,
            Record::End { owner } => {
                self.groups.remove(&owner);
                self.held.remove(&owner);
                self.change_and_prune(owner, forget_durable_state);
            }
            Record::Connected { session, presence } => {
                self.epoch_ceiling = self.epoch_ceiling.max(presence.epoch);
                let session = self.owner(session);
                session.client_id = presence.client_id.clone();
                session.presence = Some(Box::new(presence.into_owned()));
            }
            Record::Disconnected { session, at_ms } => self.change_and_prune(session, |session| {
                session.presence = None;
                session.disconnected_at_ms = at_ms;
            }),
            Record::Will { session, client_id, will } => {
                let session = self.owner(session);
                session.client_id = ClientId::new(client_id);
                session.will = Some(Box::new(will.into_owned()));
            }
            Record::WillGone { session } => self.change_and_prune(session, |s| s.will = None),
            Record::Subscribe { session, filter, options, since } => {
                self.last_version = self.last_version.max(since);
                let list = &mut self.owner(session).subscriptions;
                let subscription =
                    StoredSubscription { filter: filter.as_str().into(), options, since };
                if list.is_empty() {
                    list.reserve_exact(1);
                }
                match list.binary_search_by(|other| (*other.filter).cmp(filter.as_str())) {
                    Ok(at) => list[at] = subscription,
                    Err(at) => list.insert(at, subscription),
                }
            }
            Record::Unsubscribe { session, filter } => {
                let list = &mut self.owner(session).subscriptions;
                if let Ok(at) = list.binary_search_by(|other| (*other.filter).cmp(filter.as_str()))
                {
                    list.remove(at);
                }
            }
            record => self.apply_to_flows(record),
        }
    }

    fn apply_to_flows(&mut self, record: Record) {
        match record {
            Record::PushBack { owner, routed, entry } => {
                self.note_routed(owner, entry.stored.filter(|_| routed));
                push_back(&mut self.owner(owner).queue, &entry);
            }
            Record::PushFront { owner, entry } => {
                let mut page = Page::default();
                page.push(&entry);
                self.owner(owner).queue.push_front(page);
            }
            Record::Cleared { owner } => {
                let stored = self.owner(owner);
                stored.queue.clear();
                stored.inflight.clear();
                stored.replays.clear();
                stored.awaiting_release.clear();
            }
            Record::Pop { owner, message } => pop(&mut self.owner(owner).queue, message),
            Record::Expired { owner, now_ms, count } => {
                remove_expired(&mut self.owner(owner).queue, now_ms, count);
            }
            Record::Replay { session, filter } => {
                let replay = StoredReplay { filter: filter.as_str().into(), from: Vec::new() };
                self.owner(session).replays.push(replay);
            }
            Record::Replayed { session, filter, next } => {
                let replays = &mut self.owner(session).replays;
                let found = replays.iter().position(|replay| *replay.filter == *filter.as_str());
                match (found, next) {
                    (Some(at), Some(next)) => replays[at].from = next.to_vec(),
                    (Some(at), None) => drop(replays.remove(at)),
                    (None, _) => {}
                }
            }
            Record::Withdraw { session, group } => {
                let queue = &mut self.owner(session).queue;
                let stays =
                    |entry: &QueueEntry| entry.share().is_none_or(|share| share.group != group);
                for page in mem::take(queue) {
                    for entry in page.iter().filter(stays) {
                        push_back(queue, &entry);
                    }
                }
            }
            Record::Inflight { session, id, routed, entry } => {
                self.note_routed(session, entry.stored.filter(|_| routed));
                self.owner(session)
                    .inflight
                    .push_back(StoredInflight { id, entry: Some(entry.into_owned()) });
            }
            Record::Received { session, id } => {
                let inflight = &mut self.owner(session).inflight;
                match id.position_in(inflight, |inflight| inflight.id) {
                    Some(at) => inflight[at].entry = None,
                    None => inflight.push_back(StoredInflight { id, entry: None }),
                }
            }
            Record::InflightDone { session, id } => {
                let inflight = &mut self.owner(session).inflight;
                id.position_in(inflight, |inflight| inflight.id).and_then(|at| inflight.remove(at));
            }
            Record::Accepted { session, id } => {
                self.owner(session).awaiting_release.insert(id);
            }
            Record::Released { session, id } => {
                self.owner(session).awaiting_release.remove(&id);
            }
            _ => {}
        }
    }

    /// Drops what belongs to no session or group.
    pub fn finish(&mut self) {
        self.owners.retain(|id, owner| {
            let is_group = self.groups.contains_key(id);
            if owner.expiry_s.is_none() && !is_group {
                forget_durable_state(owner);
            }
            is_group || !is_gone(owner)
        });
    }

    #[inline]
    fn owner(&mut self, id: StoredId) -> &mut StoredSession {
        self.last_counter = self.last_counter.max(id.counter());
        self.owners.entry(id).or_default()
    }

    fn change_and_prune(&mut self, id: StoredId, change: impl FnOnce(&mut StoredSession)) {
        let Some(session) = self.owners.get_mut(&id) else { return };
        change(session);
        // Subscriptions without a session are what a gap leaves; a later record may yet name it.
        if is_gone(session) && session.subscriptions.is_empty() {
            self.owners.swap_remove(&id);
        }
    }

    #[inline]
    fn note_routed(&mut self, session: StoredId, message: Option<StoredId>) {
        let Some(message) = message else { return };
        if let Some(lane) = self.lanes.get_mut(&message.lane()) {
            lane.routed_up_to.insert(session, message);
        }
    }
}

fn is_gone(session: &StoredSession) -> bool {
    session.expiry_s.is_none() && session.presence.is_none() && session.will.is_none()
}

fn forget_durable_state(session: &mut StoredSession) {
    let StoredSession { client_id, presence, disconnected_at_ms, epoch, will, .. } =
        mem::take(session);
    *session = StoredSession {
        client_id,
        presence,
        disconnected_at_ms,
        epoch,
        will,
        ..Default::default()
    };
}

fn push_back(queue: &mut VecDeque<Page>, entry: &QueueEntry) {
    if queue.back().is_none_or(Page::is_full) {
        queue.push_back(Page::default());
    }
    if let Some(page) = queue.back_mut() {
        page.push(entry);
    }
}

fn remove_expired(queue: &mut VecDeque<Page>, now_ms: u64, mut count: u64) {
    for page in queue.iter_mut().filter(|page| page.first_expiry().has_passed(now_ms)) {
        if count == 0 {
            break;
        }
        page.retain(|entry| {
            let goes = count > 0 && entry.expiry.has_passed(now_ms);
            count -= u64::from(goes);
            !goes
        });
    }
    queue.retain(|page| !page.is_empty());
}

/// `message` is at the front, unless a gap took the records that removed those before it.
fn pop(queue: &mut VecDeque<Page>, message: StoredId) {
    let position =
        queue.iter().flat_map(Page::iter).position(|entry| entry.stored == Some(message));
    for _ in 0..position.map_or(0, |at| at + 1) {
        queue.front_mut().and_then(Page::pop);
        if queue.front().is_some_and(Page::is_empty) {
            queue.pop_front();
        }
    }
}
