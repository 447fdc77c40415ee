//! Jobs that can be too long for one turn. Each takes small steps, within a share of every turn.

use super::Shard;
use crate::access::{Admission, Presumed};
use crate::model::{ClientId, EndReason};
use crate::shard::context::{Activity, Share};
use crate::shard::keys::ConnectionKey;
use crate::shard::reply::Reply;
use std::vec;

/// What it counts for to free one message of a queue that has been cleared.
const FREE_WORK: usize = 256;
/// What it counts for to apply new rules to one client, beside its subscriptions.
const REVIEW_WORK: usize = 8192;

/// What new rules grant to some clients, as far as it has not been applied.
pub(super) enum Review {
    Connected {
        results: vec::IntoIter<(ConnectionKey, Result<Admission, EndReason>)>,
        /// How many connections it has ended.
        ended: usize,
        reply: Reply<usize>,
    },
    Absent(vec::IntoIter<(ClientId, Presumed)>, Reply<()>),
}

impl Shard {
    #[inline]
    pub(super) fn has_jobs(&self) -> bool {
        self.cx.accounting.has_discarded()
            || self.sessions.has_unused_filters()
            || !self.reviews.is_empty()
            || self.shutdown.has_step()
            || self.can_resume_replays()
    }

    #[inline]
    fn can_resume_replays(&self) -> bool {
        self.sessions.has_deferred_replays() && self.cx.cluster.do_all_nodes_respond()
    }

    #[inline]
    pub(super) fn work_jobs(&mut self) {
        if self.has_jobs() {
            let run = self.cx.work.begin(Activity::Jobs);
            self.take_steps(run.share);
            self.cx.work.finish(run);
        }
    }

    /// Gives each job a step in turn, until all are done or `share` is spent.
    #[inline(never)]
    pub(super) fn take_steps(&mut self, share: Share) {
        while self.has_jobs() && !self.cx.work.has_spent(share) {
            let freed = self.cx.accounting.free_discarded();
            self.cx.work.add(freed * FREE_WORK);
            self.sessions.remove_unused_filter(&mut self.cx);
            self.review_next();
            if self.can_resume_replays() {
                self.sessions.resume_deferred_replay(&self.cx);
            }
            self.take_shutdown_step();
        }
    }

    pub(super) fn begin_review(&mut self, review: Review) {
        self.reviews.push_back(review);
        self.take_steps(self.cx.work.new_share());
    }

    fn review_next(&mut self) {
        let Some(mut review) = self.reviews.pop_front() else { return };
        self.cx.work.add(REVIEW_WORK);
        let has_more = match &mut review {
            Review::Connected { results, ended, .. } => results
                .next()
                .map(|(key, result)| *ended += usize::from(self.review_connected(key, result))),
            Review::Absent(results, _) => {
                results.next().map(|(client_id, presumed)| self.review_absent(&client_id, presumed))
            }
        };
        match review {
            review if has_more.is_some() => self.reviews.push_front(review),
            Review::Connected { ended, reply, .. } => reply.send(ended),
            Review::Absent(_, reply) => reply.send(()),
        }
    }

    /// Applies what the new rules grant to a connected client. Returns whether that has ended it.
    fn review_connected(
        &mut self,
        key: ConnectionKey,
        result: Result<Admission, EndReason>,
    ) -> bool {
        let Some(client) = self.connections.client(key) else { return false };
        match result {
            Ok(mut admission) => {
                self.connections.set_limits(&self.cx, client.slot, &admission);
                self.rearm(client);
                self.renew_login(client, &mut admission);
                self.sessions.mark_sendable(client.session);
                false
            }
            Err(reason) => {
                self.disconnect(client, reason, None);
                true
            }
        }
    }

    /// Applies the new rules to an absent client. One that has come back meanwhile has logged in under
    /// them.
    fn review_absent(&mut self, client_id: &ClientId, presumed: Presumed) {
        let Self { cx, connections, sessions, router, .. } = self;
        if let Some(session) =
            sessions.find(client_id).filter(|&it| sessions.connection(it).is_none())
        {
            sessions.presume(session, presumed);
            sessions.apply_rules_to_will(cx, session);
            router.apply_rights(cx, connections, sessions, session);
        }
    }
}
