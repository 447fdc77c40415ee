//! Writes a merged log. Every message, session and group gets a new id.

use super::node::{NodeState, SessionCopy};
use super::retained;
use super::sessions::{MergedSession, epoch_of};
use super::unsettled::{self, DueLane, Kind, Recipients};
use crate::model::{Epoch, MessageRef, StoredId};
use crate::store::format::FileName;
use crate::store::snapshot::{DraftFile, put_flows, put_settings};
use crate::store::{Disk, StoreError};
use crate::topic::TopicFilter;
use crate::wal::{Expiry, PUBLISHED_LANES, Page, QueueEntry, Record, RoutingInfo, StoredSession};
use ahash::HashMap;
use roaring::RoaringTreemap;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::{io, mem};

struct MergedLog<'a> {
    nodes: &'a [NodeState],
    draft: DraftFile<'a>,
    last_counter: u64,
    /// By node and old id, the new id of each queued message and each session.
    ids: HashMap<(usize, StoredId), StoredId>,
    /// By filter.
    groups: BTreeMap<Box<str>, StoredId>,
}

pub fn write(
    nodes: &[NodeState],
    sessions: Vec<MergedSession>,
    target: &dyn Disk,
) -> Result<(), StoreError> {
    let draft = DraftFile::new(target, FileName::segment(1));
    let mut log = MergedLog {
        nodes,
        draft,
        last_counter: 0,
        ids: HashMap::default(),
        groups: BTreeMap::new(),
    };
    log.put_clocks(&sessions)?;
    for message in retained::choose(nodes) {
        log.put_message(message.view(), true)?;
    }
    log.put_queued_bodies(&sessions)?;
    log.put_groups(&sessions)?;
    let session_ids: Vec<_> = sessions.iter().map(|session| log.name_session(session)).collect();

    let filters: Vec<_> = log.groups.keys().cloned().collect();
    let lanes = Recipients::new(nodes, &sessions, filters.iter().map(AsRef::as_ref)).due_lanes();
    if lanes.len() as u64 >= PUBLISHED_LANES {
        let why =
            "too many shards have messages in transit; try again when the cluster is less busy";
        return Err(io::Error::other(why).into());
    }
    for (due, lane) in lanes.iter().zip(1..) {
        log.put_due(due, lane, &session_ids)?;
    }
    for (session, id) in sessions.into_iter().zip(session_ids) {
        log.put_session(session, id)?;
    }
    log.draft.finish()?;
    Ok(())
}

impl MergedLog<'_> {
    fn new_id(&mut self, lane: u64) -> StoredId {
        self.last_counter += 1;
        StoredId::new(lane, self.last_counter).expect("no log has that many records")
    }

    fn put_clocks(&mut self, sessions: &[MergedSession]) -> io::Result<()> {
        let states = || self.nodes.iter().map(|node| &node.scan.state);
        let claims = sessions.iter().flat_map(|session| &session.0).map(epoch_of);
        let epoch =
            claims.chain(states().map(|state| state.epoch_ceiling)).max().unwrap_or_default();
        let clock = states().map(|state| state.clock).max_by_key(|clock| clock.steady_ms);
        self.draft.put(Record::Ceiling { epoch, counter: 0, version: 0 })?;
        self.draft.put(Record::Clock(clock.unwrap_or_default()))
    }

    fn put_message(&mut self, body: MessageRef, retained: bool) -> io::Result<StoredId> {
        let id = self.new_id(0);
        self.draft.put(Record::Message { id, routing: None, retained, body })?;
        Ok(id)
    }

    fn put_queued_bodies(&mut self, sessions: &[MergedSession]) -> Result<(), StoreError> {
        let nodes = self.nodes;
        let mut wanted = vec![RoaringTreemap::new(); nodes.len()];
        let stored_id = |entry: QueueEntry| Some(entry.stored?.get());
        for copy in sessions.iter().flat_map(|session| &session.0) {
            wanted[copy.node].extend(entries_of(&copy.stored).filter_map(stored_id));
        }
        for (at, (node, mut wanted)) in nodes.iter().zip(wanted).enumerate() {
            let backlogs = node.scan.state.groups.keys().flat_map(|&id| backlog_of(node, id));
            wanted.extend(backlogs.filter_map(stored_id));
            node.scan.find_bodies(&*node.log.disk, &wanted, |old, body| {
                let id = self.put_message(body, false)?;
                self.ids.insert((at, old), id);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Writes each group with the backlogs of all nodes, and what was on its way between them.
    fn put_groups(&mut self, sessions: &[MergedSession]) -> io::Result<()> {
        let nodes = self.nodes;
        for subscription in sessions.iter().flat_map(|it| &it.0[0].stored.subscriptions) {
            if TopicFilter::trusted(&subscription.filter).group().is_some() {
                self.group(&subscription.filter)?;
            }
        }
        for (at, node) in nodes.iter().enumerate() {
            for (&old, filter) in &node.scan.state.groups {
                let group = self.group(filter)?;
                self.ids.insert((at, old), group);
                for entry in backlog_of(node, old) {
                    self.push_back(group, self.renamed(at, entry))?;
                }
            }
        }
        for (at, node) in nodes.iter().enumerate() {
            for (_, message) in node.scan.state.lanes.values().flat_map(|lane| &lane.unsettled) {
                let Some(outer) = node.bodies.get(&message.id) else { continue };
                let filter = outer.topic().as_str();
                if Kind::of(message.id) == Kind::ToGroup
                    && unsettled::group_lacks(nodes, filter, at, message)
                    && let Some(&group) = self.groups.get(filter)
                    && let Some(body) = MessageRef::decode(outer.view().payload)
                {
                    let entry = QueueEntry {
                        stored: Some(self.put_message(body, false)?),
                        bytes: body.encoded_bytes() as u32,
                        queued_at_s: (node.scan.state.clock.steady_ms / 1000) as u32,
                        expiry: Expiry::new(body.expires_at_ms),
                        qos: body.qos,
                        retain: body.retain,
                        extras: None,
                    };
                    self.push_back(group, Some(entry))?;
                }
            }
        }
        Ok(())
    }

    /// Returns the id of a group, and writes the group if it is new.
    fn group(&mut self, filter: &str) -> io::Result<StoredId> {
        if let Some(&id) = self.groups.get(filter) {
            return Ok(id);
        }
        let id = self.new_id(0);
        self.groups.insert(filter.into(), id);
        self.draft.put(Record::Group { id, filter: TopicFilter::trusted(filter) })?;
        Ok(id)
    }

    fn name_session(&mut self, session: &MergedSession) -> StoredId {
        let id = self.new_id(0);
        self.ids.extend(session.0.iter().map(|copy| ((copy.node, copy.id), id)));
        id
    }

    fn put_due(&mut self, due: &DueLane, lane: u64, session_ids: &[StoredId]) -> io::Result<()> {
        let mut ids = Vec::new();
        for message in &due.messages {
            let id = self.new_id(lane);
            ids.push(id);
            let source = message.source.and_then(|old| self.ids.get(&(due.node, old)).copied());
            let routing = Some(RoutingInfo { source, version: 0 });
            let body = message.body.view();
            self.draft.put(Record::Message { id, routing, retained: false, body })?;
            for &filter in &message.served {
                self.draft.put(Record::Served { message: id, group: self.groups[filter] })?;
            }
        }
        for (&session, &had) in &due.had {
            if let Some(&up_to) = ids[..had].last() {
                self.draft.put(Record::Routed { session: session_ids[session], up_to })?;
            }
        }
        Ok(())
    }

    fn put_session(&mut self, session: MergedSession, id: StoredId) -> io::Result<()> {
        let mut copies = session.0.into_iter();
        let SessionCopy { node, mut stored, .. } = copies.next().expect("a session has a copy");
        // A single broker has no claims, and a new cluster makes its own.
        stored.epoch = Epoch::default();
        for subscription in &mut stored.subscriptions {
            subscription.since = 0;
        }
        stored.inflight.retain_mut(|inflight| match inflight.entry.take() {
            Some(entry) => {
                inflight.entry = self.renamed(node, entry);
                inflight.entry.is_some()
            }
            None => true,
        });
        let queue = mem::take(&mut stored.queue);
        put_settings(&mut self.draft, id, &stored)?;
        put_flows(&mut self.draft, id, &stored, |_| true)?;
        for entry in queue.iter().flat_map(Page::iter) {
            self.push_back(id, self.renamed(node, entry))?;
        }
        for copy in copies {
            for entry in entries_of(&copy.stored) {
                self.push_back(id, self.renamed(copy.node, entry))?;
            }
        }
        Ok(())
    }

    /// Returns an entry with the new ids, or `None` if its log lacks the message.
    fn renamed(&self, node: usize, mut entry: QueueEntry) -> Option<QueueEntry> {
        entry.stored = Some(*self.ids.get(&(node, entry.stored?))?);
        if let Some(extras) = &mut entry.extras {
            extras.share = extras.share.and_then(|mut share| {
                share.group = *self.ids.get(&(node, share.group))?;
                Some(share)
            });
        }
        Some(entry)
    }

    fn push_back(&mut self, owner: StoredId, entry: Option<QueueEntry>) -> io::Result<()> {
        let Some(entry) = entry else { return Ok(()) };
        self.draft.put(Record::PushBack { owner, routed: false, entry: Cow::Owned(entry) })
    }
}

/// Returns a session's messages in flight, and then its queue.
fn entries_of(session: &StoredSession) -> impl Iterator<Item = QueueEntry> {
    let inflight = session.inflight.iter().filter_map(|inflight| inflight.entry.clone());
    inflight.chain(session.queue.iter().flat_map(Page::iter))
}

/// Returns what members that are not logged hold of a group's messages, and then its queue.
fn backlog_of(node: &NodeState, group: StoredId) -> impl Iterator<Item = QueueEntry> {
    let state = &node.scan.state;
    let held = state.held.get(&group).into_iter().flat_map(|held| held.values().cloned());
    held.chain(state.owners.get(&group).into_iter().flat_map(entries_of))
}
