//! A shard's logic, with no I/O: it takes bytes, mail and the time, and answers with effects.
//!
//! A driver (the reactor, or the simulator) runs each turn like this:
//!
//! 1. [`Shard::begin_turn`] with the time.
//! 2. The `handle_*` calls for whatever has happened, then [`Shard::handle_due`].
//! 3. [`Shard::end_turn`], then every [`Effect`], until there are no more.
//! 4. The writes that [`Shard::poll_transmit`] asks for. Mail has left by then, so a publish is in
//!    its subscribers' mailboxes before its acknowledgement is on the wire.
//! 5. [`Shard::note_turn_length`].

mod absent;
mod acks;
mod audience;
mod bounds;
mod burst;
mod chatter;
mod clock;
mod commons;
mod connection;
mod connectors;
mod deliver;
mod drain;
mod drops;
mod ending;
mod epoch;
mod evacuate;
mod gather;
mod group_backlog;
mod groups;
mod hand_back;
mod hooks;
mod input;
mod inspect;
mod links;
mod lobby;
mod login;
mod mail;
mod node;
mod open;
mod orders;
mod packet_size;
mod pause;
mod ping;
mod pool;
mod presence;
mod publish;
mod pump;
mod quota;
mod refusal;
mod registry;
mod relog;
mod remember;
mod replay;
mod restore;
mod rights;
mod rivals;
mod settings;
mod silence;
mod statistics;
mod subscribe;
mod suspend;
mod takeover;
mod text;
mod tidy;
mod timers;
mod trace;
mod transmit;
mod will;

pub use commons::SharedState;
pub use connection::{ConnectionKey, Peer};
pub use connectors::{ConnectorQueue, ConnectorSettings};
pub use hooks::{Hooks, Interception};
pub use inspect::{ClientReport, ClientView, Found, PRESENCE_FILTER, Selection};
pub use lobby::PendingConnect;
pub use mail::{Call, LoadFor, ShardInput};
pub use node::*;
pub use restore::boot;
pub use settings::{LimitSettings, MqttSettings, Settings, ShutdownSettings};
pub use takeover::TakeoverRefusal;
pub use trace::Traced;

use crate::access::{Attempt, Event};
use crate::history::{Flapping, History};
use crate::model::{Counters, Now, ShardId, StoredId, SyncPoint};
use crate::routing::{RoundRobin, RouteCache};
use crate::session::{Outbox, QueueAccounting};
use crate::wal::LogWriter;
use connection::Connections;
use pool::Pool;
use registry::{Flows, Registry};
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

/// How much one connection, or the mailbox, may cause in one turn: bytes copied, plus a charge for
/// each delivery. It comes to a few milliseconds.
const SHARE_OF_TURN: usize = 16 << 20;

/// What it counts for to add or remove one subscription.
const FILTER_WORK: usize = 8192;

pub struct Shard {
    id: ShardId,
    shared: Arc<SharedState>,
    settings: Settings,
    counters: Arc<Counters>,
    now: Now,
    clock: clock::SteadyClock,
    effects: VecDeque<Effect>,
    /// All work so far, in the unit of `SHARE_OF_TURN`.
    work: usize,
    turn_began_at_work: usize,

    connections: Connections,
    lobby: lobby::Lobby,
    outboxes: Pool<Outbox>,
    transmit: transmit::Transmit,
    waiting: pause::Waiting,

    sessions: Registry,
    tombstones: rivals::Tombstones,
    flows: Pool<Flows>,
    /// Sessions that may be able to send more.
    hungry: VecDeque<u32>,
    quota: quota::Quota,
    waiting_publishers: refusal::WaitingPublishers,
    /// Sessions whose queues can have an age limit.
    applications: BTreeSet<u32>,
    audiences: audience::Audiences,
    burst: burst::Burst,
    barriers: replay::Barriers,

    /// Taken out while a route from it is in use.
    routes: Option<Box<RouteCache>>,
    turns: RoundRobin,
    links: links::Links,
    inbox: mail::Inbox,
    accounting: QueueAccounting,
    /// The store was out of room, even for overdrafts, when this turn began.
    overdrawn: bool,
    /// Another shard found queues over their total.
    shed_requested: bool,
    epochs: epoch::Epochs,
    timers: timers::Timers,
    long_turns: silence::LongTurns,
    sync_watch: ping::SyncWatch,
    gathering: gather::Gathering,
    tidying: tidy::Tidying,
    wants_shrink: bool,
    drops: drops::Drops,
    hooked: hooks::Hooked,
    /// For the observers, at the end of the turn.
    events: Vec<Event>,
    /// What the last events that were handed over wait for.
    events_sync_point: SyncPoint,
    drain: Option<drain::Drain>,
    /// How many other shards have said that they are draining.
    farewells: usize,

    history: History,
    /// In this turn.
    denials: usize,
    flapping: Flapping,
    chatter: chatter::Chatter,
    traces: Vec<trace::Trace>,
    watchers: Vec<presence::Watcher>,
    /// How often the rules have changed.
    rules_changes: u32,

    /// In a cluster: where all that is published here goes.
    outlet: Option<Box<node::Outlet>>,
    /// In a cluster, on the first shard: what comes from all nodes, this one included.
    inlet: node::Inlet,
    /// Its node has lost its lease.
    cut_off: bool,
}

/// What a shard needs its driver to do.
pub enum Effect {
    /// Have this listener's gate decide, and call [`Shard::handle_login`] now or later.
    Login(ConnectionKey, u16, Box<Attempt>),
    /// Run it on another thread, and answer with [`ShardInput::Intercepted`].
    Intercept(ConnectionKey, Interception),
    /// Take the socket and the candidate to [`Shard::adopt`] on that shard.
    Move(ConnectionKey, ShardId, Box<PendingConnect>),
    /// Read what has come from [`Shard::incumbent`], then call [`Shard::install`].
    Claim(ConnectionKey),
    /// The connection takes input again.
    Read(ConnectionKey),
    /// Ask the kernel whether the socket holds unread bytes, and call [`Shard::handle_probe`].
    Probe(ConnectionKey),
    /// Let TCP wait this many milliseconds for an answer, in place of `mqtt.tcp_timeout`.
    TcpTimeout(ConnectionKey, u64),
    /// Shut down the sending side, and go on reading.
    Linger(ConnectionKey),
    Close(ConnectionKey),
    Send(ShardId, ShardInput),
    /// Read these bodies from the store, and answer with [`ShardInput::Loaded`].
    Load(LoadFor, Vec<StoredId>),
}

impl Shard {
    fn new(id: ShardId, shared: Arc<SharedState>, wal: LogWriter, now: Now) -> Self {
        let (settings, mut history) = (shared.settings.clone(), History::default());
        history.set_limits(&settings.history, shared.shards());
        Self {
            id,
            counters: shared.counters[usize::from(id)].clone(),
            now,
            clock: clock::SteadyClock::resume(Default::default(), now),
            effects: VecDeque::new(),
            work: 0,
            turn_began_at_work: 0,
            connections: Connections::default(),
            lobby: lobby::Lobby::default(),
            outboxes: Pool::default(),
            transmit: transmit::Transmit::default(),
            waiting: pause::Waiting::default(),
            sessions: Registry::default(),
            tombstones: rivals::Tombstones::default(),
            flows: Pool::default(),
            hungry: VecDeque::new(),
            quota: quota::Quota::default(),
            waiting_publishers: refusal::WaitingPublishers::default(),
            applications: BTreeSet::new(),
            audiences: audience::Audiences::default(),
            burst: burst::Burst::default(),
            barriers: replay::Barriers::default(),
            routes: Some(Box::new(RouteCache::new(id))),
            links: links::Links::new(id, shared.shards(), settings.limits.mailbox_bytes.0),
            turns: RoundRobin::new(id),
            inbox: mail::Inbox::default(),
            accounting: QueueAccounting::new(wal),
            overdrawn: false,
            shed_requested: false,
            epochs: epoch::Epochs::default(),
            timers: timers::Timers::default(),
            long_turns: silence::LongTurns::default(),
            sync_watch: ping::SyncWatch::default(),
            gathering: gather::Gathering::default(),
            tidying: tidy::Tidying::default(),
            wants_shrink: false,
            drops: drops::Drops::default(),
            hooked: shared.hooks.summary(),
            events: Vec::new(),
            events_sync_point: SyncPoint::default(),
            drain: None,
            farewells: 0,
            history,
            denials: 0,
            flapping: Flapping::default(),
            chatter: chatter::Chatter::default(),
            traces: Vec::new(),
            watchers: Vec::new(),
            rules_changes: 0,
            outlet: None,
            inlet: node::Inlet::default(),
            cut_off: false,
            settings,
            shared,
        }
    }

    pub fn begin_turn(&mut self, now: Now) {
        (self.now, self.denials, self.turn_began_at_work) = (now, 0, self.work);
        self.overdrawn = self.accounting.wal.is_overdrawn();
        self.advance_clock();
        self.inbox.begin_turn();
        self.inlet.begin_turn();
    }

    /// Takes up what earlier turns left over, and fires the timers.
    pub fn handle_due(&mut self) {
        self.work_inbox();
        self.work_inlet();
        self.resume_waiting();
        self.fire_timers();
    }

    /// Hands this turn's records to the store, and then its batches to the driver.
    pub fn end_turn(&mut self) {
        self.feed_hungry();
        self.enforce_total_bytes();
        self.advance_barriers();
        self.announce_drops();
        self.enforce_quota();
        self.advance_drain();
        self.watch_clock();
        self.await_credit();
        self.tell_observers();
        self.await_gathered();
        let effects = &mut self.effects;
        let settled = self
            .links
            .seal(|to, batch| effects.push_back(Effect::Send(to, ShardInput::Batch(batch))));
        if let Some(up_to) = settled {
            self.accounting.wal.record(crate::wal::Record::Settled { up_to });
        }
        let logged = self.accounting.wal.commit();
        if let Some(outlet) = &mut self.outlet {
            outlet.end_turn(logged);
        }
        self.counters.queued.set(self.accounting.messages as u64);
        self.transmit.flushed_at_work = self.work;
    }

    /// Whether this turn has been long enough that what can wait for the next one should.
    #[inline]
    pub fn is_turn_spent(&self) -> bool {
        self.work - self.turn_began_at_work > SHARE_OF_TURN
    }

    pub fn counters(&self) -> &Arc<Counters> {
        &self.counters
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// When the next turn is needed if nothing happens, on the monotonic clock.
    pub fn next_turn_ms(&self) -> Option<u64> {
        let busy = !self.hungry.is_empty()
            || !self.inbox.is_empty()
            || self.inlet_is_due()
            || !self.effects.is_empty()
            || self.transmit.is_due()
            || self.can_resume();
        if busy {
            return Some(self.now.ms);
        }
        [self.timers.first_ms(), self.lobby.first_deadline_ms()].into_iter().flatten().min()
    }
}

impl AsMut<QueueAccounting> for Shard {
    fn as_mut(&mut self) -> &mut QueueAccounting {
        &mut self.accounting
    }
}
