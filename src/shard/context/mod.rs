//! What every part of a shard needs: the settings, the time, and the ways out.
//!
//! The context knows no connection and no session.

mod clock;
mod memory;
mod room;
mod sweep;
mod sync;
mod timers;
mod work;

pub use memory::{Charge, Demand, Holder, SharedMemory, Shortage, Waiter, WaiterKey, Weight};
pub use sweep::SWEEP_MESSAGES;
pub use timers::{PeriodicTask, Timer};
pub use work::{Activity, FILTER_WORK, QUEUE_WORK, Share};

use super::cluster::ClusterPort;
use super::effect::{Effect, ShardInput};
use super::links::Links;
use super::monitor::Monitor;
use super::settings::Settings;
use super::shared::SharedState;
use crate::access::ObserverEvent;
use crate::model::{ClientId, Counters, Message, MessageBuf, Now, ShardId};
use crate::session::{QueueAccounting, Session};
use crate::wal::{LogWriter, Record};
use clock::SteadyClock;
use memory::MemoryMeter;
use std::collections::VecDeque;
use std::sync::Arc;
use sync::SyncWaiters;
use timers::Timers;
pub use work::WorkMeter;

/// From the first thing that leaves a table until the tables shrink.
pub const SHRINK_DELAY_MS: u64 = 10_000;

pub struct Context {
    pub id: ShardId,
    pub shared: Arc<SharedState>,
    pub settings: Settings,
    pub counters: Arc<Counters>,
    /// When this turn began.
    pub now: Now,
    pub work: WorkMeter,
    pub memory: MemoryMeter,
    pub timers: Timers,
    /// The log, and the count of what queues hold.
    pub accounting: QueueAccounting,
    pub links: Links,
    pub cluster: ClusterPort,
    pub monitor: Monitor,
    effects: VecDeque<Effect>,
    clock: SteadyClock,
    sync: SyncWaiters,
    rules_version: u32,
    has_interceptors: bool,
    is_shutting_down: bool,
    is_store_buffer_full: bool,
}

impl Context {
    pub fn new(
        id: ShardId,
        shared: Arc<SharedState>,
        wal: LogWriter,
        cluster: ClusterPort,
        now: Now,
    ) -> Self {
        let settings = shared.settings.clone();
        Self {
            id,
            counters: shared.counters[usize::from(id)].clone(),
            now,
            work: WorkMeter::default(),
            memory: MemoryMeter::new(&settings, shared.memory.clone()),
            timers: Timers::default(),
            accounting: QueueAccounting::new(wal),
            links: Links::new(id, shared.shards(), settings.limits.mailbox_bytes.0),
            monitor: Monitor::new(id, shared.clone(), now),
            effects: VecDeque::new(),
            clock: SteadyClock::new(cluster.shares_wall_clock(), now),
            sync: SyncWaiters::default(),
            rules_version: 0,
            has_interceptors: !shared.hooks.interceptors.is_empty(),
            is_shutting_down: false,
            is_store_buffer_full: false,
            cluster,
            settings,
            shared,
        }
    }

    pub fn begin_turn(&mut self, now: Now) {
        self.now = now;
        self.work.begin_turn();
        self.monitor.begin_turn(now);
        self.cluster.begin_turn(now);
        self.is_store_buffer_full = self.accounting.wal.is_buffer_full();
        self.advance_clock();
    }

    /// Hands this turn's records to the store, and then its batches to the driver and the cluster.
    pub fn end_turn(&mut self) {
        if let Some(at_ms) = self.monitor.take_summary_request() {
            self.timers.schedule(PeriodicTask::Summary, at_ms);
        }
        self.watch_clock();
        self.tell_observers();
        self.request_gathered_sync();
        let effects = &mut self.effects;
        let send = |to, batch| effects.push_back(Effect::Send(to, ShardInput::Batch(batch)));
        if let Some(up_to) = self.links.seal(send) {
            self.accounting.wal.record(Record::Settled { up_to });
        }
        if let Some(at_ms) = self.cluster.log_overdue(self.now.ms, &mut self.accounting.wal) {
            self.timers.schedule(PeriodicTask::Wake, at_ms);
        }
        let logged = self.accounting.wal.commit();
        self.cluster.end_turn(self.id, logged);
        if logged {
            self.note_unwritten();
        }
        self.show_ranks();
        self.counters.queued.set(self.accounting.messages as u64);
        self.work.note_flush();
    }

    #[inline]
    pub fn emit(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }

    #[inline]
    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    pub fn has_effects(&self) -> bool {
        !self.effects.is_empty()
    }

    /// Has the tables shrunk in a while, after something has left them.
    #[inline]
    pub fn shrink_later(&mut self) {
        self.timers.schedule(PeriodicTask::Shrink, self.now.ms + SHRINK_DELAY_MS);
    }

    /// Does one step of shrinking, and returns whether there may be more to free.
    pub fn shrink(&mut self) -> bool {
        self.effects.shrink_to(1024);
        self.cluster.shrink();
        self.shared.interest.shrink()
    }

    /// Returns how often the rules have changed.
    pub fn rules_version(&self) -> u32 {
        self.rules_version
    }

    pub fn change_rules(&mut self, settings: Settings) {
        self.monitor.configure(&settings);
        self.settings = settings;
        self.rules_version += 1;
        self.change_budget();
    }

    /// Takes over what does not come from the log, from the shard of an earlier term.
    pub fn inherit(&mut self, earlier: Self) {
        self.monitor.inherit(earlier.monitor, &earlier.settings);
        self.settings = earlier.settings;
        self.rules_version = earlier.rules_version;
        self.change_budget();
    }

    #[inline(always)]
    pub fn has_interceptors(&self) -> bool {
        self.has_interceptors
    }

    #[inline(always)]
    pub fn is_shutting_down(&self) -> bool {
        self.is_shutting_down
    }

    pub fn begin_shutdown(&mut self) {
        self.is_shutting_down = true;
    }

    /// Returns whether other shards and nodes have room for more messages from this one.
    pub fn has_link_credit(&self) -> bool {
        !self.links.is_congested() && !self.cluster.is_full()
    }

    /// Returns whether the store is keeping up with what is logged.
    #[inline]
    pub fn has_store_credit(&self) -> bool {
        !self.accounting.wal.lacks_credit()
    }

    /// Returns whether the store had no room for even a connection's last packets, which cannot wait,
    /// when this turn began.
    #[inline(always)]
    pub fn is_store_buffer_full(&self) -> bool {
        self.is_store_buffer_full
    }

    /// Tells the observers of a message, if they want to hear of messages.
    pub fn observe_message(
        &mut self,
        session: &Session,
        message: MessageBuf,
        event: fn(ClientId, Message) -> ObserverEvent,
    ) {
        if self.monitor.observes_messages() {
            let message = self.message_for_hooks(message);
            self.monitor.observe(session, |id| event(id, message));
        }
    }
}

impl AsMut<QueueAccounting> for Context {
    fn as_mut(&mut self) -> &mut QueueAccounting {
        &mut self.accounting
    }
}
