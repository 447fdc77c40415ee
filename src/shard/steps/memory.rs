//! Keeps the broker within `limits.memory_bytes` and `queue.total_bytes`: the heaviest holders give
//! memory back, and those who wait for it go on.

use super::Shard;
use crate::model::{EndReason, MemoryUse, NoRoom};
use crate::session::SessionKey;
use crate::shard::context::{Activity, Demand, Holder, PeriodicTask, Shortage, Waiter};
use crate::shard::keys::ConnectionSlot;
use crate::shard::links::PeerCommand;
use crate::shard::report::{HolderName, MemoryHolder};

/// What it counts for to have one holder pay.
const PAYMENT_WORK: usize = 64 << 10;

/// How many holders of each kind are looked at for one demand.
const DEMAND_SEARCH: usize = 64;

impl Shard {
    /// Measures the memory at the end of a turn, and acts on it.
    #[inline]
    pub(super) fn enforce_memory_limits(&mut self) {
        let Self { cx, sessions, lobby, .. } = self;
        cx.accounting.memory.set(MemoryUse::PendingConnections, lobby.bytes());
        cx.accounting.memory.set(MemoryUse::History, cx.counters.history_bytes.get() as usize);
        sessions.charge_changed_flows(cx);
        cx.measure_memory();
        if self.cx.shortage().is_some() {
            self.reclaim();
        }
        if self.cx.has_waiters() {
            self.admit_waiters();
        }
    }

    #[inline(never)]
    fn reclaim(&mut self) {
        if self.cx.shortage() == Some(Shortage::Budget) {
            self.free_idle_buffers();
        }
        let run = self.cx.work.begin(Activity::Reclaiming);
        while let Some(shortage) = self.cx.shortage() {
            // What is still being freed may be enough.
            if self.cx.work.has_spent(run.share) || self.cx.accounting.has_discarded() {
                self.cx.timers.schedule(PeriodicTask::Wake, self.cx.now.ms);
                break;
            }
            let Some(holder) = self.cx.next_to_pay(shortage) else { break };
            self.cx.work.add(PAYMENT_WORK);
            if !self.evict_or_rerank(holder) {
                self.take_from(holder, shortage);
            }
            self.sessions.charge_changed_flows(&mut self.cx);
            self.cx.measure_memory();
        }
        self.cx.work.finish(run);
    }

    pub(super) fn free_idle_buffers(&mut self) {
        self.connections.free_idle_outboxes(&mut self.cx);
        self.sessions.free_idle_flows(&mut self.cx);
        self.cx.measure_memory();
    }

    /// Has a holder free what it can without loss, and ranks it by its part of the bodies that it
    /// shares. Returns whether its rank has changed.
    fn evict_or_rerank(&mut self, holder: Holder) -> bool {
        match holder {
            Holder::Session(_) | Holder::Input(_) => false,
            Holder::Output(handle) => self.connections.evict_or_rerank_outbox(&mut self.cx, handle),
            Holder::Flows(handle) => self.sessions.evict_or_rerank_flows(&mut self.cx, handle),
            Holder::Backlog(group) => {
                self.router.groups().evict_or_rerank_backlog(&mut self.cx, group)
            }
        }
    }

    /// Ends a holder's connection, or drops some of its messages.
    fn take_from(&mut self, holder: Holder, shortage: Shortage) {
        match holder {
            Holder::Session(_) => {}
            Holder::Input(slot) => {
                let bytes = self.connections[slot].input_bytes();
                self.end_connection(slot, EndReason::TooHeavy(bytes, "unfinished input"));
            }
            Holder::Output(handle) => {
                let Some((slot, bytes)) = self.connections.weigh_outbox(handle) else { return };
                self.end_connection(slot, EndReason::TooHeavy(bytes, "unread messages"));
                // A DISCONNECT would wait behind all that it has not read.
                self.connections.close(&mut self.cx, slot);
            }
            Holder::Flows(handle) => {
                let Some((session, _)) = self.sessions.weigh_flows(handle) else { return };
                if self.sessions.shed(&mut self.cx, session) {
                    let is_total = shortage == Shortage::Queues;
                    let why = if is_total { self.cx.limit_of_queues() } else { NoRoom::Budget };
                    self.end_too_far_behind(session, why);
                }
            }
            Holder::Backlog(group) => self.router.groups().shed_backlog(&mut self.cx, group),
        }
    }

    #[inline(never)]
    fn admit_waiters(&mut self) {
        while let Some(waiter) = self.cx.next_with_room() {
            match waiter {
                Waiter::Packet(slot) => self.connections.handle_room(&mut self.cx, slot),
                Waiter::Load(load, ids) => self.cx.begin_load(load, ids),
            }
        }
    }

    /// Has all shards make room for the first who waits here.
    pub(super) fn demand_memory(&mut self) {
        let Some(demand) = self.cx.next_demand() else { return };
        self.meet_demand(demand);
        if !self.cx.is_met(demand) {
            for shard in self.cx.links.others() {
                self.cx.links.post_command(shard, PeerCommand::MeetDemand(demand));
            }
        }
    }

    /// Frees what can go without loss, and then has those pay who owe it, until there is room.
    pub(super) fn meet_demand(&mut self, demand: Demand) {
        if self.cx.is_met(demand) {
            return;
        }
        self.free_idle_buffers();
        for holder in self.cx.highest_payers(DEMAND_SEARCH) {
            if self.cx.is_met(demand) || self.cx.accounting.has_discarded() {
                return;
            }
            // An earlier one may have taken it along.
            if !self.cx.is_ranked(holder) {
                continue;
            }
            let (_, holder) = holder;
            self.cx.work.add(PAYMENT_WORK);
            self.evict_or_rerank(holder);
            let (bytes, is_stalled) = self.weigh(holder);
            if demand.applies_to(bytes, is_stalled) {
                self.take_from(holder, Shortage::Budget);
            }
            self.sessions.charge_changed_flows(&mut self.cx);
        }
    }

    /// Returns how much a holder could give back, and whether its client is stalled.
    fn weigh(&mut self, holder: Holder) -> (usize, bool) {
        let now_ms = self.cx.now.ms;
        let is_unread = |slot| self.connections.is_output_stalled(slot, now_ms);
        let weight = match holder {
            Holder::Session(_) => None,
            Holder::Input(slot) => {
                let connection = &self.connections[slot];
                Some((connection.input_bytes(), connection.is_input_stalled(now_ms)))
            }
            Holder::Output(handle) => {
                self.connections.weigh_outbox(handle).map(|(slot, bytes)| (bytes, is_unread(slot)))
            }
            Holder::Flows(handle) => self.sessions.weigh_flows(handle).map(|(session, bytes)| {
                (bytes, self.sessions.connection(session).is_none_or(is_unread))
            }),
            Holder::Backlog(group) => {
                self.router.groups().weigh_backlog(&mut self.cx, group).map(|it| (it.1, false))
            }
        };
        weight.unwrap_or_default()
    }

    /// Returns the `count` clients and groups that hold the most memory here, among others.
    pub(super) fn list_holders(&mut self, count: usize) -> Vec<MemoryHolder> {
        let mut sessions = Vec::new();
        let mut holders = Vec::new();
        let session_of = |shard: &Self, slot: ConnectionSlot| shard.connections[slot].session();
        for (_, holder) in self.cx.highest_holders(count) {
            sessions.extend(match holder {
                Holder::Session(session) => Some(session),
                Holder::Input(slot) => session_of(self, slot),
                Holder::Output(handle) => {
                    self.connections.weigh_outbox(handle).and_then(|(it, _)| session_of(self, it))
                }
                Holder::Flows(handle) => self.sessions.weigh_flows(handle).map(|(it, _)| it),
                Holder::Backlog(group) => {
                    let found = self.router.groups().weigh_backlog(&mut self.cx, group);
                    let describe =
                        |(it, bytes)| MemoryHolder { name: HolderName::Group(it), bytes };
                    holders.extend(found.map(describe));
                    None
                }
            });
        }
        sessions.sort_unstable();
        sessions.dedup();
        holders.extend(sessions.into_iter().map(|session: SessionKey| MemoryHolder {
            name: HolderName::Client(self.sessions[session].client_id().clone()),
            bytes: self.sessions.client_bytes(&self.connections, session),
        }));
        holders
    }
}
