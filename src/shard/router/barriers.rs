//! Keeps a replay of retained messages behind the writes that are under way between shards.
//!
//! A new subscription ignores retained writes from before it, but an older one of the same session
//! gets them. If they are still under way from another shard, they would follow the replay of a newer
//! value. So such a replay waits until every shard has answered through its link.

use super::Router;
use crate::model::StoredId;
use crate::session::{Replay, SessionKey, SubscribersKey};
use crate::shard::connections::{Connections, Pause};
use crate::shard::context::Context;
use crate::shard::keys::{Client, ConnectionKey};
use crate::shard::links::Marks;
use crate::shard::sessions::{Sessions, update_first_page};
use crate::topic::TopicFilter;
use ahash::HashMap;
use std::collections::hash_map::Entry;
use std::mem;

/// With more subscriptions than this, an overlap is assumed and not looked for.
const OVERLAP_SEARCH: usize = 32;

#[derive(Default)]
pub(super) struct Barriers {
    next: Vec<WaitingReplay>,
    current: Option<(Marks, Vec<WaitingReplay>)>,
    /// How many of those replays each connection has.
    counts: HashMap<ConnectionKey, usize>,
    /// No write up to this version is under way to this shard.
    arrived_version: u64,
}

struct WaitingReplay {
    connection: ConnectionKey,
    session: SessionKey,
    /// Tells whether the key still names the same session.
    session_id: StoredId,
    replay: Replay,
}

impl Router {
    /// Queues a replay, now or after a barrier. `new` is its subscription, unless the session had that
    /// before.
    pub(super) fn queue_replay(
        &mut self,
        cx: &mut Context,
        connections: &Connections,
        sessions: &mut Sessions,
        client: Client,
        replay: Replay,
        new: Option<SubscribersKey>,
    ) {
        let session = client.session;
        let filter = TopicFilter::trusted(&replay.filter);
        sessions.log_replay(cx, session, filter);
        let overlaps = || {
            let mut others = sessions.subscriptions(session).filter(|other| Some(other.key) != new);
            others.any(|other| filter.may_overlap(TopicFilter::trusted(other.filter)))
        };
        let waits = cx.shared.shards() > 1
            && replay.up_to_version > self.barriers.arrived_version
            && (sessions.count_subscriptions(session) > OVERLAP_SEARCH || overlaps());
        if waits {
            let connection = connections.key(client.slot);
            let session_id = sessions[session].id();
            *self.barriers.counts.entry(connection).or_default() += 1;
            self.barriers.next.push(WaitingReplay { connection, session, session_id, replay });
        } else {
            sessions.push_replay(session, replay);
        }
    }

    /// Returns whether a connection has a replay that waits for a barrier.
    pub fn awaits_barrier(&self, connection: ConnectionKey) -> bool {
        self.barriers.counts.contains_key(&connection)
    }

    /// Starts the replays whose barrier has been passed, and sets up the next barrier.
    #[inline]
    pub fn advance_barriers(
        &mut self,
        cx: &mut Context,
        connections: &mut Connections,
        sessions: &mut Sessions,
    ) {
        if let Some((_, passed)) =
            self.barriers.current.take_if(|(marks, _)| cx.links.has_passed(marks))
        {
            for WaitingReplay { connection, session, session_id, mut replay } in passed {
                update_first_page(&mut replay, &cx.shared.retained.read());
                self.barriers.arrived_version =
                    self.barriers.arrived_version.max(replay.up_to_version);
                if sessions.get(session).is_some_and(|session| session.id() == session_id) {
                    sessions.push_replay(session, replay);
                    self.send_queued(cx, connections, sessions, session);
                }
                if let Entry::Occupied(mut count) = self.barriers.counts.entry(connection) {
                    *count.get_mut() -= 1;
                    if *count.get() == 0 {
                        count.remove();
                        connections.release(connection, Pause::Barrier);
                    }
                }
            }
        }
        if self.barriers.current.is_none() && !self.barriers.next.is_empty() {
            self.barriers.current = Some((cx.links.ask_all(), mem::take(&mut self.barriers.next)));
        }
    }
}
