//! Logs again what is held in memory, after part of the log has been found damaged.
//!
//! Each call does a page of the work, submits it, and returns where the next has to go on.

use super::Shard;
use super::registry::Logged;
use crate::model::StoredId;
use crate::routing::RetainedMessage;
use crate::session::Inflight;
use crate::topic::TopicFilter;
use crate::wal::Record;
use std::borrow::Cow;

const RETAINED_PER_CALL: usize = 1024;
const RETAINED_BYTES_PER_CALL: usize = 1 << 20;

impl Shard {
    /// Sessions and groups, with all but the bodies of their messages.
    pub fn relog_sessions(&mut self, from: u32) -> Option<u32> {
        let (page, next) = self.sessions.page(from);
        let is_logged = |&session: &u32| self.sessions[session].logged != Logged::Nothing;
        let page: Vec<_> = page.filter(is_logged).collect();
        for session in page {
            self.set_expiry(session, self.sessions[session].expiry_s);
            self.log_will(session);
            self.relog_connection(session);
            if self.sessions[session].is_durable() {
                self.relog_subscriptions(session);
                self.relog_flows(session);
            }
            self.accounting.wal.boundary();
        }
        if next.is_none() {
            for group in self.local_groups().into_iter().filter(|group| group.is_durable()) {
                group.with_backlog(self, |shard, backlog| {
                    backlog.queue.relog(group.id, &mut shard.accounting);
                });
            }
        }
        self.accounting.wal.submit();
        next
    }

    fn relog_flows(&mut self, session: u32) {
        let (flows, session) = (self.sessions[session].flows, self.sessions[session].id);
        let Some(flows) = flows.map(|flows| &mut self.flows[flows]) else {
            return self.accounting.wal.record(Record::Cleared { owner: session });
        };
        flows.queue.relog(session, &mut self.accounting);
        let wal = &mut self.accounting.wal;
        for &Inflight { id, ref kept, .. } in flows.flights.iter() {
            wal.record(match kept {
                Some((entry, _)) => {
                    Record::Inflight { session, id, routed: false, entry: Cow::Borrowed(entry) }
                }
                None => Record::Received { session, id },
            });
        }
        for id in flows.awaiting_release.iter() {
            wal.record(Record::Accepted { session, id });
        }
    }

    fn relog_connection(&mut self, session: u32) {
        let state = &self.sessions[session];
        let id = state.id;
        match state.connection {
            Some(_) if state.embedded => {}
            Some(slot) => {
                let presence = Cow::Owned(self.presence_of(slot, session));
                self.accounting.wal.record(Record::Connected { session: id, presence });
            }
            None if state.is_durable() => {
                let left_ms = state.expires_at_ms.saturating_sub(self.now.ms);
                let away_ms = (u64::from(state.expiry_s) * 1000).saturating_sub(left_ms);
                let at_ms = self.now.wall_ms().saturating_sub(away_ms);
                self.accounting.wal.record(Record::Disconnected { session: id, at_ms });
            }
            None => {}
        }
    }

    fn relog_subscriptions(&mut self, session: u32) {
        let (state, wal) = (&self.sessions[session], &mut self.accounting.wal);
        for key in state.subscriptions.iter() {
            let Some(place) = state.subscriptions.place(key) else { continue };
            let audience = &self.audiences[key];
            let (member, filter) =
                (audience.members[place], TopicFilter::trusted(&audience.filter));
            if let Some(local) = audience.group.as_ref().filter(|local| local.group.is_durable()) {
                wal.record(Record::Group { id: local.group.id, filter });
            }
            let (options, since) = (member.options, member.since);
            wal.record(Record::Subscribe { session: state.id, filter, options, since });
        }
    }

    /// The retained messages, from the topic `from` on, that the log has lost.
    pub fn relog_retained(
        &mut self,
        mut from: Vec<u8>,
        is_readable: impl Fn(StoredId) -> bool,
    ) -> Option<Vec<u8>> {
        let (mut retained, wal) = (self.shared.retained.write(), &mut self.accounting.wal);
        let mut bytes = 0;
        for _ in 0..RETAINED_PER_CALL {
            let Some(kept) = retained.first_from(&from).cloned() else {
                wal.submit();
                return None;
            };
            from = [kept.message.topic().as_bytes(), &[0]].concat();
            if kept.stored.is_some_and(|id| !is_readable(id)) {
                bytes += kept.message.bytes().len();
                let stored = wal.record_message(kept.message.view(), None, true);
                retained.put(RetainedMessage { stored, ..kept });
                wal.boundary();
            }
            if bytes > RETAINED_BYTES_PER_CALL {
                break;
            }
        }
        wal.submit();
        Some(from)
    }
}
