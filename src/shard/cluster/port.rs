//! A shard's end of the port. On a single broker, each method does nothing or gives the answer for one.

use super::claim::{ClaimRequest, RemoteConnect, Reservation};
use super::egress::Egress;
use super::output::{Announcement, ClusterOutput, FilterFlag, FlagChange, InterestChange, Uplink};
use super::retained::{ReplayKey, ReplayScope, RetainedRead, RetainedReader};
use crate::model::{Claim, ClientId, Epoch, MessageRef, Now, ShardId, StoredId, SyncPoint};
use crate::routing::{Group, RetainedQuery};
use crate::session::{RemoteReplay, Session, SessionKey};
use crate::shard::keys::ConnectionKey;
use crate::shard::reply::Reply;
use crate::table::PagedVec;
use crate::wal::{LogWriter, Record, Recovered};
use std::sync::Arc;

const ENDED_GROUPS_MAX: usize = 4096;

pub struct ClusterPort(Role);

enum Role {
    SingleBroker,
    Node(Box<NodeState>),
    /// Its node is between two terms. It has no log, and refuses every CONNECT.
    Halted,
}

struct NodeState {
    egress: Egress,
    /// By session key.
    claims: PagedVec<Claim>,
    has_lost_lease: bool,
}

impl ClusterPort {
    pub const SINGLE_BROKER: Self = Self(Role::SingleBroker);
    pub const HALTED: Self = Self(Role::Halted);

    pub fn for_node(uplink: Arc<Uplink>) -> Self {
        let egress = Egress::new(uplink);
        let claims = PagedVec::default();
        Self(Role::Node(Box::new(NodeState { egress, claims, has_lost_lease: false })))
    }

    #[inline(always)]
    fn node(&self) -> Option<&NodeState> {
        if let Role::Node(node) = &self.0 { Some(node) } else { None }
    }

    #[inline(always)]
    fn node_mut(&mut self) -> Option<&mut NodeState> {
        if let Role::Node(node) = &mut self.0 { Some(node) } else { None }
    }

    /// Returns the way out, if messages are routed by way of the cluster and not by this shard.
    #[inline(always)]
    pub fn egress(&mut self) -> Option<&mut Egress> {
        self.node_mut().map(|node| &mut node.egress)
    }

    #[inline]
    pub fn begin_turn(&mut self, now: Now) {
        if let Some(egress) = self.egress() {
            egress.begin_turn(now);
        }
    }

    /// Logs the messages that other nodes have not confirmed in time. Returns when to look again.
    #[inline]
    pub fn log_overdue(&mut self, now_ms: u64, wal: &mut LogWriter) -> Option<u64> {
        self.egress()?.log_overdue(now_ms, wal)
    }

    pub fn end_turn(&mut self, shard: ShardId, logged: bool) {
        if let Some(egress) = self.egress() {
            egress.end_turn(shard, logged);
        }
    }

    /// Sends what an earlier run had not got out.
    pub fn send_unsettled(&mut self, log: &mut Recovered, wal: &mut LogWriter) {
        if let Some(egress) = self.egress() {
            egress.send_unsettled(log, wal);
        }
    }

    pub fn start_routing(&mut self, wal: &mut LogWriter) {
        if let Some(egress) = self.egress() {
            egress.start_routing(wal);
        }
    }

    /// Notes a sync of the store, and returns the sync point that the shard has reached.
    #[inline]
    pub fn handle_synced(&mut self, synced: SyncPoint) -> SyncPoint {
        self.egress().map_or(synced, |egress| egress.acks.handle_synced(synced))
    }

    /// Notes what other nodes have confirmed, and returns the sync point that the shard has reached.
    pub fn handle_confirmed(&mut self, confirmed: SyncPoint) -> SyncPoint {
        self.egress().map_or(SyncPoint::NONE, |egress| egress.acks.handle_confirmed(confirmed))
    }

    /// Has the cluster's thread send `answer` once all that this shard has done is logged and has left
    /// the node. A halted shard drops the reply.
    pub fn reply<T: Send + 'static>(&mut self, reply: Reply<T>, answer: T) {
        if let Some(egress) = self.egress() {
            egress.turn.on_sent.push(Box::new(move || reply.send(answer)));
        }
    }

    /// Notes that so many packet parts, or commands in order, are done.
    pub fn note_finished(&mut self, count: usize) {
        if let Some(egress) = self.egress() {
            egress.turn.finished += count;
        }
    }

    pub fn count_received(&mut self, from: u32, messages: u64) {
        if let Some(egress) = self.egress().filter(|egress| egress.uplink.node != from) {
            egress.turn.received += messages;
        }
    }

    /// Returns whether publishers have to wait for other nodes to catch up.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.node().is_some_and(|node| node.egress.is_full())
    }

    /// Returns whether the buffer for any node is full, even for a silent one.
    pub fn has_full_buffer(&self) -> bool {
        self.node().is_some_and(|node| node.egress.has_full_buffer())
    }

    pub fn has_too_much_unconfirmed(&self) -> bool {
        self.node().is_some_and(|node| node.egress.acks.is_full())
    }

    /// Returns whether a message can have subscribers, or a group members, that this broker's index
    /// does not show. Any of those may be persistent.
    #[inline]
    pub fn may_have_remote_subscribers(&self) -> bool {
        self.node().is_some()
    }

    /// Returns whether another node may have a subscriber under `$SYS`.
    #[inline]
    pub fn may_want_system(&self) -> bool {
        self.node().is_some_and(|node| node.egress.may_want_system())
    }

    /// Returns whether every connection has to be logged, for the node that fails over for this one.
    pub fn needs_all_connections(&self) -> bool {
        self.node().is_some()
    }

    /// Returns whether messages expire by the wall clock, which is all that nodes have in common.
    pub fn shares_wall_clock(&self) -> bool {
        self.node().is_some()
    }

    /// Returns the cluster's clock, if epochs come from it.
    pub fn epoch_source(&self) -> Option<impl Fn(Now) -> Epoch> {
        let clock = &self.node()?.egress.uplink.hybrid_clock;
        Some(|now: Now| Epoch(clock.next(now.wall_us)))
    }
}

/// The lease and shutdown.
impl ClusterPort {
    pub fn is_halted(&self) -> bool {
        matches!(self.0, Role::Halted)
    }

    /// Returns whether another node may be failing over for this one.
    pub fn has_lost_lease(&self) -> bool {
        self.is_halted() || self.node().is_some_and(|node| node.has_lost_lease)
    }

    pub fn set_lease_lost(&mut self, is_lost: bool) {
        if let Some(node) = self.node_mut() {
            node.has_lost_lease = is_lost;
        }
    }

    /// Asks for a shutdown marker behind all that this shard has sent. Returns whether one will come.
    pub fn send_shutdown_marker(&mut self) -> bool {
        let Some(egress) = self.egress() else { return false };
        egress.turn.shutdown_marker = true;
        true
    }
}

/// Subscriptions and groups.
impl ClusterPort {
    /// Reports a change in how many shards hold a filter, and in how many members of its group are
    /// connected.
    pub fn change_interest(&mut self, filter: &Arc<str>, holders: i32, connected: i32) {
        if let Some(egress) = self.egress() {
            egress.turn.interest_changes.push(InterestChange {
                filter: filter.clone(),
                holders,
                connected,
            });
        }
    }

    pub fn change_flag(&mut self, flag: FilterFlag, filter: &Arc<str>, change: i32) {
        if change != 0
            && let Some(egress) = self.egress()
        {
            egress.turn.flags.push(FlagChange { flag, filter: filter.clone(), change });
        }
    }

    /// Returns whether a SUBSCRIBE has to wait for [`ClusterPort::announce`].
    #[inline]
    pub fn needs_announcements(&self) -> bool {
        self.node().is_some()
    }

    /// Tells all nodes of these filters. `ClusterCommand::Announced` follows when they know, and when
    /// all that they had acknowledged before has come.
    pub fn announce(
        &mut self,
        shard: ShardId,
        key: ConnectionKey,
        filters: Vec<Arc<str>>,
        has_groups: bool,
    ) {
        let Some(egress) = self.egress() else { return };
        let uplink = egress.uplink.clone();
        let announcement = Announcement::new(uplink.clone(), filters);
        let send =
            move || uplink.send(ClusterOutput::Announce { shard, key, announcement, has_groups });
        egress.turn.on_sent.push(Box::new(send));
    }

    /// Ends an announcement behind this turn's subscriptions, so that interest never lapses.
    pub fn end_announcement(&mut self, mut announcement: Announcement) {
        if let Some(egress) = self.egress() {
            egress.turn.interest_changes.extend(announcement.withdraw());
        }
    }

    /// Notes that a group has lost its last member here. Returns whether other nodes may have members.
    pub fn note_group_end(&mut self, group: &Group) -> bool {
        let Some(egress) = self.egress() else { return false };
        let mut ended = egress.uplink.ended_groups.lock();
        ended.truncate(ENDED_GROUPS_MAX);
        ended.push_front((group.id, group.filter.clone()));
        true
    }

    /// Leaves the backlog of a group that has ended here to the cluster's thread.
    pub fn hand_over_backlog(&mut self, group: &Arc<Group>) {
        if let Some(egress) = self.egress() {
            egress.turn.orphans.push(group.clone());
        }
    }

    /// Sends a message to a member of the group with this filter on another node.
    pub fn send_to_group(&mut self, filter: &str, message: MessageRef, wal: &mut LogWriter) {
        if let Some(egress) = self.egress() {
            egress.send_to_group(filter, message, wal);
        }
    }

    /// Returns the filter of a group that has ended here lately, and may have members elsewhere.
    pub fn filter_of_ended_group(&self, group: StoredId) -> Option<Arc<str>> {
        let ended = self.node()?.egress.uplink.ended_groups.lock();
        ended.iter().find(|(id, _)| *id == group).map(|(_, filter)| filter.clone())
    }
}

/// Retained messages.
impl ClusterPort {
    pub fn node_number(&self) -> u32 {
        self.node().map_or(0, |node| node.egress.uplink.node)
    }

    /// Returns what a replay that begins now needs, if it has to read from all nodes.
    pub fn begin_replay(&self, now: Now) -> Option<Box<RemoteReplay>> {
        let up_to_timestamp = self.node()?.egress.uplink.hybrid_clock.next(now.wall_us);
        Some(Box::new(RemoteReplay { up_to_timestamp, ..RemoteReplay::default() }))
    }

    /// Asks all nodes for a page. `ClusterCommand::ReplayPages` answers.
    pub fn read_for_replay(
        &self,
        shard: ShardId,
        key: ReplayKey,
        query: RetainedQuery,
        scope: ReplayScope,
    ) {
        if let Some(node) = self.node() {
            let reader = RetainedReader::Replay { shard, key, scope };
            node.egress.uplink.send(ClusterOutput::ReadRetained(RetainedRead { query, reader }));
        }
    }

    /// The shard has a turn when this changes.
    pub fn do_all_nodes_respond(&self) -> bool {
        self.node().is_some_and(|node| node.egress.uplink.routes().do_all_respond())
    }
}

/// Claims to client ids.
impl ClusterPort {
    /// Returns whether a client's CONNECT has to wait for [`ClusterPort::request_claim`].
    pub fn needs_claims(&self) -> bool {
        self.node().is_some()
    }

    /// Asks the cluster for a client id. `ClusterCommand::Claimed` answers.
    pub fn request_claim(
        &self,
        shard: ShardId,
        key: ConnectionKey,
        connect: RemoteConnect,
        reservation: Reservation,
        now_ms: u64,
    ) -> Option<ClaimRequest> {
        let (request, handle) = ClaimRequest::new(reservation, now_ms);
        self.node()?.egress.uplink.send(ClusterOutput::Claim { shard, key, connect, handle });
        Some(request)
    }

    pub fn claim(&self, session: SessionKey) -> Claim {
        self.node().and_then(|node| node.claims.get(session.index()).copied()).unwrap_or_default()
    }

    /// Returns the claim to compare with other nodes', which is `None` only without a session.
    pub fn held_claim(&self, session: Option<SessionKey>) -> Claim {
        session.map_or(Claim::None, |session| self.claim(session).max(Claim::Outdated))
    }

    /// Replaces a session's claim in memory alone.
    #[inline]
    pub fn replace_claim(&mut self, session: SessionKey, claim: Claim) {
        if let Some(node) = self.node_mut() {
            *node.claims.get_or_extend(session.index()) = claim;
        }
    }

    /// Frees a bounded part of the room of sessions that have gone.
    pub fn shrink(&mut self) {
        if let Some(node) = self.node_mut() {
            node.claims.trim(|claim| *claim == Claim::None);
        }
    }

    /// Replaces a session's claim, and logs it.
    pub fn set_claim(
        &mut self,
        key: SessionKey,
        session: &Session,
        claim: Claim,
        wal: &mut LogWriter,
    ) {
        self.replace_claim(key, claim);
        wal.record(Record::Claimed { session: session.id(), epoch: claim.into() });
    }

    /// Gives up the claim of a session that ends.
    pub fn release_claim(&mut self, session: SessionKey, client_id: &ClientId) {
        self.replace_claim(session, Claim::None);
        if let Some(egress) = self.egress() {
            egress.turn.ended.push(client_id.clone());
        }
    }
}
