//! What the cluster's thread can have a shard do. `cluster/input.rs` describes each command.

use super::Shard;
use super::connect::Contender;
use super::recovery::halted;
use crate::model::{Claim, Class, ClientId, EndReason, Epoch};
use crate::session::{Session, SessionKey};
use crate::shard::cluster::{ClusterCommand, ClusterInput, HeldSession};
use crate::shard::cluster::{ClusterPage, ReplayKey};
use crate::shard::cluster::{ImportOutcome, LastImport, QueuePage, RemoteConnect, TakeoverRefusal};
use crate::shard::connections::Pause;
use crate::shard::context::Activity;
use crate::shard::effect::{Effect, ShardInput};
use crate::shard::keys::{ConnectionKey, Cursor};
use crate::shard::node;
use crate::shard::reply::{Paged, Reply};
use std::mem;

impl Shard {
    /// Returns the connection that an input may evict, whose socket is to be read a last time before.
    pub fn connection_evicted_by(&self, input: &ShardInput) -> Option<ConnectionKey> {
        let ShardInput::Cluster(input) = input else { return None };
        self.connection_to_read(input.evicts()?)
    }

    pub(super) fn handle_cluster_input(&mut self, input: ClusterInput) {
        match input {
            ClusterInput::Now(command) => self.handle_cluster_command(command),
            ClusterInput::InOrder(command) => {
                self.handle_cluster_command(command);
                self.cx.cluster.note_finished(1);
            }
            ClusterInput::Messages(part) => {
                self.ingress.push(part);
                self.work_ingress();
            }
        }
    }

    /// Routes what has come from the cluster, as far as this turn allows.
    #[inline]
    pub(super) fn work_ingress(&mut self) {
        let run = self.cx.work.begin(Activity::Ingress);
        while !self.cx.work.has_spent(run.share)
            && let Some(part) = self.ingress.pop(&self.cx)
        {
            let Self { cx, connections, sessions, router, ingress, .. } = self;
            ingress.receive(cx, connections, sessions, router, part, run.share);
        }
        self.cx.work.finish(run);
    }

    fn handle_cluster_command(&mut self, command: ClusterCommand) {
        use ClusterCommand::*;
        let Self { cx, connections, sessions, router, ingress, .. } = self;
        match command {
            Wake => {}
            Ping(reply) => cx.cluster.reply(reply, ()),
            StartRouting(reply) => {
                cx.cluster.start_routing(&mut cx.accounting.wal);
                cx.cluster.reply(reply, ());
            }
            Confirmed(sync_point) => {
                let reached = cx.cluster.handle_confirmed(sync_point);
                self.handle_reached(reached);
            }
            CountDrops(reason, count) => cx.monitor.report_other_drops(reason, count),
            SetLeaseLost(is_lost) => self.set_lease_lost(is_lost),
            ShutdownMarker => self.shutdown.note_marker(),
            Announced(key, announcement) => {
                if let Some(slot) = connections.slot(key) {
                    connections.handle_announced(slot, announcement);
                }
            }

            Claimed(key, result) => self.handle_claimed(key, result),
            GetClaim(client_id, reply) => {
                let claim = cx.cluster.held_claim(sessions.find(&client_id));
                cx.cluster.reply(reply, claim);
            }
            Evict { connect, epoch, reply } => {
                self.answer(reply, |shard| shard.yield_client_id(connect, epoch))
            }
            ImportFlapping(client_id, state) => cx.monitor.import_flapping(&client_id, state),
            DropSession { client_id, before, reply } => {
                self.answer(reply, |shard| shard.drop_session(&client_id, before))
            }
            FindAbsent(mut client_ids, reply) => {
                client_ids.retain(|client_id| sessions.find(client_id).is_none());
                let flaps: Vec<_> =
                    client_ids.iter().map(|it| cx.monitor.has_flapping_state(it)).collect();
                cx.cluster.reply(reply, client_ids.into_iter().zip(flaps).collect());
            }
            ListClaims(from, reply) => reply.send(self.list_claims(from)),
            AdoptSession(client_id, claim, reply) => {
                if let Some(key) =
                    sessions.find(&client_id).filter(|&it| cx.cluster.claim(it) == Claim::None)
                {
                    cx.cluster.set_claim(key, &sessions[key], claim, &mut cx.accounting.wal);
                }
                cx.cluster.reply(reply, ());
            }

            BeginBuffering(client_id, filters) => ingress.begin_buffering(client_id, filters),
            Export(client_id, reply) => {
                let key = sessions.find(&client_id);
                let export = key.and_then(|key| sessions.export(cx, key, ingress.marks()));
                cx.cluster.reply(reply, export);
            }
            KeepForExport(client_id, reply) => {
                let key = sessions.find(&client_id).inspect(|&key| sessions.await_client(cx, key));
                cx.cluster.reply(reply, key.is_some());
            }
            ImportPage { client_id, epoch, page, reply } => {
                self.import_page(&client_id, epoch, &page);
                self.cx.cluster.reply(reply, ());
            }
            FinishImport(import) => self.finish_import(*import),
            CancelImport(client_id) => {
                ingress.end_buffering(&client_id);
                if self.importing_session(&client_id).is_some() {
                    self.drop_session(&client_id, None);
                }
            }

            ForwardBacklogs { idle, orphans, reply } => {
                let forwarded =
                    node::forward_backlogs(cx, sessions, router.groups(), &idle, &orphans);
                cx.cluster.reply(reply, forwarded);
            }
            HasBacklog(filter, reply) => {
                let has_backlog =
                    node::group_of(cx, &filter).is_some_and(|group| group.has_backlog());
                cx.cluster.reply(reply, has_backlog);
            }
            HoldGroup(filter) => ingress.hold_group(filter),
            ReleaseGroup(filter) => ingress.release_group(&filter),
            FlushGroup(filter, reply) => {
                let has_more = ingress.flush_group(cx, sessions, router.groups(), &filter);
                cx.cluster.reply(reply, has_more);
            }

            ReplayPages(pages, reply) => {
                self.answer(reply, |shard| shard.handle_replay_pages(pages))
            }
            ForgetWrites { timestamp, nodes, reply } => {
                reply.send(node::forget_writes(cx, timestamp, &nodes))
            }
            AdoptRetained(messages, reply) => {
                node::adopt_retained(cx, messages);
                cx.cluster.reply(reply, ());
            }
            YieldRetained(theirs, reply) => {
                node::yield_retained(cx, &theirs);
                cx.cluster.reply(reply, ());
            }
        }
    }

    fn handle_replay_pages(&mut self, pages: Vec<(ReplayKey, ClusterPage)>) {
        self.sessions.share_logged_bodies(true);
        for (key, page) in pages {
            self.handle_replay_page(key, page);
        }
        self.sessions.share_logged_bodies(false);
    }

    fn handle_replay_page(&mut self, key: ReplayKey, page: ClusterPage) {
        let Self { cx, connections, sessions, router, .. } = self;
        let session = key.session;
        if sessions.get(session).is_none() {
            return;
        }
        let is_last = page.next.is_none();
        if sessions.requested_read(session) == Some(key.read) {
            sessions.receive_replay_page(session, page);
            router.send_queued(cx, connections, sessions, session);
            sessions.release_replay_page(session);
        }
        // As on a single broker, what follows a SUBSCRIBE waits for the first page of each filter.
        if let Some(slot) = sessions.connection(session)
            && !(is_last && sessions.requested_read(session).is_some())
            && !router.awaits_barrier(connections.key(slot))
        {
            connections.release(connections.key(slot), Pause::Barrier);
        }
    }

    /// Takes a step, and replies with its result once its effects are logged and have left the node.
    fn answer<T: Send + 'static>(&mut self, reply: Reply<T>, step: impl FnOnce(&mut Self) -> T) {
        let result = step(self);
        self.cx.cluster.reply(reply, result);
    }

    fn handle_claimed(&mut self, key: ConnectionKey, result: Result<Epoch, TakeoverRefusal>) {
        let Some(slot) = self.connections.slot(key) else { return };
        let Some(mut pending) = self.lobby.take_claimant(slot) else { return };
        if let (Ok(epoch), Some(claim)) = (result, &mut pending.claim) {
            claim.grant(epoch);
        }
        self.lobby.return_claimant(slot, pending);
        match result {
            Ok(_) => self.cx.emit(Effect::Claim(key)),
            Err(refusal) => self.end_connection(slot, refusal.into()),
        }
    }

    /// The old node's half of a takeover, for a CONNECT on another node.
    fn yield_client_id(
        &mut self,
        connect: RemoteConnect,
        epoch: Epoch,
    ) -> Result<HeldSession, TakeoverRefusal> {
        let RemoteConnect { client_id, source, user, other_user, yields, clean_start } = connect;
        let claim = self.cx.cluster.held_claim(self.sessions.find(&client_id));
        if claim > Claim::At(epoch) {
            return Err(TakeoverRefusal::Superseded);
        }
        let contender = Contender {
            user: user.as_deref(),
            name: source.username.as_deref(),
            other_user,
            yields,
            is_granted: false,
        };
        let clean_start = !self.check_takeover(&client_id, contender)? || clean_start;
        if let Some(old) = self.sessions.find_client(&client_id) {
            self.finish_input(old.slot);
            self.evict(old.slot, source, clean_start);
        }
        let flapping = self.cx.monitor.export_flapping(&client_id);
        let Some(session) = self.resume_or_end(&client_id, clean_start) else {
            return Ok(HeldSession { claim, filters: None, has_will: false, flapping });
        };
        self.sessions.await_client(&self.cx, session);
        let ordinary = self.sessions.subscriptions(session).filter(|it| !it.key.is_shared());
        let filters = Some(ordinary.map(|it| it.filter.clone()).collect());
        let has_will = self.sessions[session].will().is_some();
        Ok(HeldSession { claim, filters, has_will, flapping })
    }

    /// Removes a session that has been imported elsewhere or outdated, if its claim is older than
    /// `before`. Its messages and its will are not lost, so they are neither counted nor published.
    fn drop_session(&mut self, client_id: &ClientId, before: Option<Epoch>) {
        let claim = self.cx.cluster.held_claim(self.sessions.find(client_id));
        if before.is_some_and(|epoch| claim >= Claim::At(epoch)) {
            return;
        }
        if let Some(client) = self.sessions.find_client(client_id) {
            self.disconnect(client, EndReason::TakenOver, None);
        }
        if let Some(session) = self.sessions.find(client_id) {
            self.cancel_will(session);
            self.sessions.clear_flows(&mut self.cx, session);
            self.end_session(session);
            self.remove_session(session);
        }
    }

    fn list_claims(&self, from: Cursor) -> Paged<Vec<(ClientId, bool)>> {
        self.sessions.list(from, usize::MAX, |key| {
            let client_id = self.sessions[key].client_id();
            let is_own = self.sessions[key].is_hidden();
            (!is_own).then(|| (client_id.clone(), self.cx.cluster.claim(key) != Claim::None))
        })
    }

    /// Adds a page to a session's queue, and makes the session for the first. Returns `None` if it has
    /// been deleted, or a later claim has the client id.
    fn import_page(
        &mut self,
        client_id: &ClientId,
        epoch: Epoch,
        page: &QueuePage,
    ) -> Option<SessionKey> {
        let session = if page.is_first {
            self.begin_import(client_id, epoch)?
        } else {
            self.importing_session(client_id)?
        };
        node::import_queue(&mut self.cx, &mut self.sessions, session, page);
        Some(session)
    }

    fn begin_import(&mut self, client_id: &ClientId, epoch: Epoch) -> Option<SessionKey> {
        self.drop_session(client_id, Some(epoch));
        let Self { cx, sessions, .. } = self;
        if sessions.find(client_id).is_some() {
            return None;
        }
        cx.shared.sessions.add();
        let wal = &mut cx.accounting.wal;
        let key = sessions.insert(Session::without_client(client_id.clone(), Class::Device, wal));
        cx.cluster.set_claim(key, &sessions[key], Claim::Importing, wal);
        Some(key)
    }

    fn importing_session(&self, client_id: &ClientId) -> Option<SessionKey> {
        self.sessions.find(client_id).filter(|&key| self.cx.cluster.claim(key) == Claim::Importing)
    }

    fn finish_import(&mut self, import: LastImport) {
        let LastImport { client_id, epoch, session: export, last_page, reply } = import;
        let Some(buffered) = self.ingress.take_buffered(&mut self.cx, &client_id, &export.marks)
        else {
            return self.cx.cluster.reply(reply, ImportOutcome::Overflowed);
        };
        if let Some(key) = self.import_page(&client_id, epoch, &last_page) {
            let Self { cx, connections, sessions, router, .. } = self;
            node::finish_import(cx, connections, sessions, router, key, &export, &buffered);
            sessions.await_client(cx, key);
            self.handle_session_deadlines(key);
            if let Some(key) = self.importing_session(&client_id) {
                // It stays below its CONNECT's until that is in: till then other nodes may have copies.
                let claim = Claim::At(Epoch(epoch.0 - 1));
                self.cx.cluster.set_claim(
                    key,
                    &self.sessions[key],
                    claim,
                    &mut self.cx.accounting.wal,
                );
            }
        }
        self.cx.cluster.reply(reply, ImportOutcome::Done);
    }
}

/// From one term of a node to the next.
impl Shard {
    /// Returns whether its node is between two terms.
    pub fn is_halted(&self) -> bool {
        self.cx.cluster.is_halted()
    }

    fn set_lease_lost(&mut self, is_lost: bool) {
        self.cx.cluster.set_lease_lost(is_lost);
        if !is_lost || self.is_halted() {
            return;
        }
        for slot in self.connections.slots() {
            if self.connections[slot].peer.is_embedded() {
                continue;
            }
            self.end_connection(slot, EndReason::LeaseLost);
            // What it is told would wait behind acknowledgements that may never be given.
            if self.connections.awaits_sync(slot) {
                self.connections.close(&mut self.cx, slot);
            }
        }
    }

    /// Forgets all clients. Another process has this node's log, and announces their ends.
    pub fn halt(&mut self) {
        for slot in self.connections.slots() {
            if self.connections[slot].session().is_some() {
                self.cx.counters.count_end(EndReason::LeaseLost);
            }
        }
        self.replace_with(halted(self.cx.id, &self.cx.shared, self.cx.now));
    }

    /// Becomes `next`, and keeps what does not come from the log. The driver has closed all sockets.
    pub fn replace_with(&mut self, next: Self) {
        let earlier = mem::replace(self, next);
        self.connections.succeed(&earlier.connections);
        self.cx.inherit(earlier.cx);
    }
}
