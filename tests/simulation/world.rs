//! One run: a broker, its disk and its clients, driven at random from one seed and then run until
//! idle.

use super::actor::{Actor, Stage};
use super::disk::LossyDisk;
use super::model::Model;
use super::node::{Node, Pipe, PlantedBug};
use super::role::{HOARD_S, Role, SHELVES};
use crate::support::wire::Publish;
use batonmq::internals::{EndReason, MemoryUse, Now};
use batonmq::{Config, DropReason};
use fastrand::Rng;
use std::sync::Arc;

const PING_INTERVAL_MS: u64 = 1000;
const CLOCK_STEP_US: u64 = 2 * 3600 * 1_000_000;
const DISK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub seed: u64,
    pub steps: usize,
    pub stored: bool,
    pub crashes: Crashes,
    pub limit: Limit,
    pub planted_bug: Option<PlantedBug>,
}

/// What is so small that the run reaches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    None,
    Queue,
    Disk,
    Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crashes {
    Never,
    /// Also within recovery, and with spells of a full disk.
    Random,
    /// In this disk operation, and perhaps again within recovery.
    At(u64),
}

/// How much happened, so that a test can tell that it tested something.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub takeovers: u64,
    pub pauses: u64,
    /// Of clients that had gone silent.
    pub timeouts: u64,
    pub deliveries: u64,
    pub refusals: u64,
    /// Clean sessions that were ended for falling behind.
    pub overflows: u64,
    /// Steps after which memory was tight.
    pub tight_steps: u64,
    pub clock_steps: u64,
    pub typos: u64,
    pub crashes: u64,
    pub compactions: u64,
    pub loads: u64,
    /// Until the random steps ended.
    pub disk_operations: u64,
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            steps: 16_000,
            stored: true,
            crashes: Crashes::Never,
            limit: Limit::None,
            planted_bug: None,
        }
    }
}

impl std::iter::Sum for Counters {
    fn sum<I: Iterator<Item = Self>>(runs: I) -> Self {
        let add = |a: Self, b: Self| Self {
            takeovers: a.takeovers + b.takeovers,
            pauses: a.pauses + b.pauses,
            timeouts: a.timeouts + b.timeouts,
            deliveries: a.deliveries + b.deliveries,
            refusals: a.refusals + b.refusals,
            overflows: a.overflows + b.overflows,
            clock_steps: a.clock_steps + b.clock_steps,
            typos: a.typos + b.typos,
            tight_steps: a.tight_steps + b.tight_steps,
            crashes: a.crashes + b.crashes,
            compactions: a.compactions + b.compactions,
            loads: a.loads + b.loads,
            disk_operations: a.disk_operations + b.disk_operations,
        };
        let sum = runs.fold(Self::default(), add);
        println!("{sum:?}");
        sum
    }
}

struct World {
    plan: Plan,
    rng: Rng,
    now: Now,
    config: Config,
    disk: Arc<LossyDisk>,
    node: Node,
    pipes: Vec<Pipe>,
    actors: Vec<Actor>,
    model: Model,
    /// The rules are wrong for the tenant.
    has_typo: bool,
    counters: Counters,
}

pub fn run(plan: Plan) -> Counters {
    let mut world = World::new(plan);
    // The observer must not miss anything, so it is there first.
    world.add(Role::Observer, "observer", 1);
    world.come_to_rest();
    world.fill_shelves();
    // With these, members no longer see their messages in order.
    let odd_members = usize::from(world.model.members_churn);
    let cast = [
        (Role::Publisher, "publisher", 3),
        (Role::Subscriber, "subscriber", 2),
        (Role::Tenant, "tenant", 1),
        (Role::Viewer, "viewer", 1),
        (Role::Member, "member", 3 - odd_members),
        (Role::Helper, "helper", odd_members),
        (Role::Outsider, "outsider", odd_members),
        (Role::Collector, "collector", 2),
        (Role::Watcher, "watcher", 1),
        (Role::Hoarder, "hoarder", usize::from(plan.limit == Limit::Disk && plan.seed % 4 < 2)),
        (Role::Keeper, "keeper", 2),
        (Role::Latecomer, "latecomer", 2),
        (Role::Rival, "rival", 2),
        (Role::Rival, "rival", 2),
        (Role::Rival, "rival", 1),
    ];
    for (role, name, count) in cast {
        world.add(role, name, count);
    }
    for _ in 0..plan.steps {
        world.run_random_steps();
    }
    world.finish()
}

impl World {
    fn new(plan: Plan) -> Self {
        let mut rng = Rng::with_seed(plan.seed);
        // Small enough that every window fills and every kind of pause happens.
        let mut config = format!(
            "mqtt.inflight = {}\nlimits.mailbox_bytes = 4096\n\
             store.segment_bytes = 16384\nstore.buffer_bytes = 8192\n\
             queue.application.client_ids = ['observer*']\n",
            rng.u8(1..12)
        );
        config += &match plan.limit {
            Limit::None => String::new(),
            Limit::Memory => "limits.packet_bytes = '16KiB'\nhistory.bytes = 0".into(),
            Limit::Queue => format!("queue.messages = {}", rng.u8(3..20)),
            Limit::Disk => format!("store.disk_bytes = {DISK_BYTES}"),
        };
        let config = Config::from_toml(&config).unwrap();
        let disk = Arc::<LossyDisk>::default();
        let now = Now { ms: 1, wall_us: 1_800_000_000_000_000 };
        let mut counters = Counters::default();
        if let Crashes::At(operation) = plan.crashes {
            disk.state().fails_at = Some(operation);
        }
        let node = start(plan, &config, &disk, now, &mut rng, &mut counters);
        let mut model = Model::default();
        model.members_churn = rng.bool();
        model.may_lack_room = plan.limit != Limit::None;
        model.large_every = if plan.limit == Limit::Disk { 2 } else { 10 };
        Self {
            plan,
            rng,
            now,
            config,
            disk,
            node,
            pipes: Vec::new(),
            actors: Vec::new(),
            model,
            has_typo: false,
            counters,
        }
    }

    fn add(&mut self, role: Role, name: &str, count: usize) {
        for number in 0..count {
            let id = if role == Role::Auditor { name.into() } else { format!("{name}{number}") };
            self.actors.push(Actor::new(role, id, &mut self.rng));
        }
    }

    fn fill_shelves(&mut self) {
        self.add(Role::Librarian, "librarian", 1);
        let librarian = self.actors.len() - 1;
        loop {
            self.come_to_rest();
            let crashes = self.counters.crashes;
            for shelf in 0..SHELVES {
                let book = Publish::new(&format!("shelf/{shelf}"), "book", 1).retained();
                self.with_actor(librarian, |actor, stage| actor.publish(book, stage));
            }
            self.come_to_rest();
            if crashes == self.counters.crashes {
                return;
            }
        }
    }

    fn with_actor<T>(&mut self, at: usize, act: impl FnOnce(&mut Actor, &mut Stage) -> T) -> T {
        let Self { node, pipes, model, rng, actors, .. } = self;
        act(&mut actors[at], &mut Stage { node, pipes, model, rng })
    }

    fn run_random_steps(&mut self) {
        let actor = self.rng.usize(..self.actors.len());
        let faulty = self.plan.crashes == Crashes::Random;
        match self.rng.u32(..10_000) {
            0..900 => self.with_actor(actor, Actor::act),
            900..3400 => {
                self.with_actor(actor, Actor::react);
            }
            3400..3600 => self.pass_time(25),
            3600..3602 if faulty => self.crash(),
            3602..3605 if faulty => {
                let mut disk = self.disk.state();
                disk.fails_at = Some(disk.operations + self.rng.u64(..12));
            }
            3605..3625 if faulty => self.disk.state().is_full = self.rng.u8(..6) == 0,
            3625..3630 => self.pause(),
            3630..3632 => self.step_clock(),
            3632..3635 => self.set_typo(!self.has_typo),
            _ => self.node.step(&mut self.pipes, self.now, &mut self.rng),
        }
        if self.plan.limit == Limit::Memory {
            let shared = &self.node.shared;
            let used: u64 = MemoryUse::ALL.map(|usage| shared.memory_bytes(usage)).iter().sum();
            self.counters.tight_steps += u64::from(used > shared.memory_budget_bytes() / 4 * 3);
        }
        self.crash_if_dead();
    }

    fn pass_time(&mut self, ms: u64) {
        let pings = (self.now.ms + ms) / PING_INTERVAL_MS - self.now.ms / PING_INTERVAL_MS;
        self.now = Now { ms: self.now.ms + ms, wall_us: self.now.wall_us + ms * 1000 };
        for _ in 0..pings {
            for actor in &self.actors {
                actor.ping_on(&mut self.pipes);
            }
        }
    }

    /// The broker's process is stopped, while its sockets take what the clients go on sending.
    /// Half of the pauses end about when a keep-alive runs out.
    fn pause(&mut self) {
        let length_ms =
            if self.rng.bool() { self.rng.u64(2000..3500) } else { self.rng.u64(..12_000) };
        let stopped_at_ms = self.now.ms;
        self.pass_time(length_ms);
        self.node.wake(stopped_at_ms, self.now, || self.rng.bool());
        self.counters.pauses += 1;
    }

    /// The wall clock is set two hours back or ahead. A step ahead passes for time unless the
    /// running broker has seen it, so it gets the turns and the syncs for that.
    fn step_clock(&mut self) {
        if self.rng.bool() {
            self.now.wall_us -= CLOCK_STEP_US;
        } else if self.disk.state().is_sound() {
            self.now.wall_us += CLOCK_STEP_US;
        } else {
            return;
        }
        self.counters.clock_steps += 1;
        for _ in 0..4 {
            self.node.catch_up(&mut self.pipes, self.now, &mut self.rng);
        }
    }

    fn set_typo(&mut self, has_typo: bool) {
        self.has_typo = has_typo;
        self.counters.typos += u64::from(has_typo);
        self.model.note_rules(has_typo);
        self.node.change_rules(&self.config, has_typo);
    }

    fn crash_if_dead(&mut self) {
        if self.disk.state().is_dead {
            self.crash();
        }
    }

    fn crash(&mut self) {
        self.check_drops();
        self.model.has_crashed = true;
        self.model.members_churn = true;
        // What is on the wire may still arrive.
        for pipe in &mut self.pipes {
            pipe.broker_closed = true;
        }
        for at in 0..self.actors.len() {
            self.with_actor(at, Actor::react);
        }
        self.counters.compactions += self.node.compactions;
        self.counters.loads += self.node.loads_done;
        // The clock may come back wrong.
        self.now.wall_us -= self.rng.u64(..2_000_000);
        self.disk.state().is_dead = true;
        self.node =
            start(self.plan, &self.config, &self.disk, self.now, &mut self.rng, &mut self.counters);
        self.node.change_rules(&self.config, self.has_typo);
    }

    /// Connects everyone but the rivals, and runs until nothing is under way.
    fn come_to_rest(&mut self) {
        for round in 0..5000 {
            if round % 16 == 15 {
                // For what waits on a timer: a publisher that looks for room, or a gathered sync.
                self.pass_time(25);
            }
            let mut busy = self.node.catch_up(&mut self.pipes, self.now, &mut self.rng);
            busy |= self.disk.state().is_dead;
            self.crash_if_dead();
            for at in 0..self.actors.len() {
                busy |= self.with_actor(at, Actor::react);
                if self.actors[at].pipe.is_none() {
                    self.with_actor(at, Actor::connect);
                }
            }
            if !busy && self.actors.iter().all(Actor::is_at_rest) {
                return;
            }
        }
        let stuck: Vec<_> = self.actors.iter().filter(|a| !a.is_at_rest()).map(|a| &a.id).collect();
        panic!("violation: the broker does not come to rest; waiting: {stuck:?}");
    }

    fn finish(mut self) -> Counters {
        self.counters.disk_operations = self.disk.state().operations;
        {
            let mut disk = self.disk.state();
            disk.fails_at = None;
            disk.is_full = false;
        }
        for rival in self.actors.extract_if(.., |actor| actor.role == Role::Rival) {
            if let Some(pipe) = rival.pipe {
                self.pipes[pipe].is_abandoned = true;
            }
        }
        self.set_typo(false);
        if let Some(hoarder) = self.actors.iter().position(|actor| actor.role == Role::Hoarder) {
            self.with_actor(hoarder, Actor::leave);
            self.node.catch_up(&mut self.pipes, self.now, &mut self.rng);
            self.pass_time(u64::from(HOARD_S) * 1000 + 1000);
        }
        self.come_to_rest();
        // Keep-alives, will delays and session expiries of the rivals that went silent.
        for _ in 0..10 {
            self.pass_time(4000);
            self.come_to_rest();
        }
        self.add(Role::Auditor, "auditor", 1);
        self.come_to_rest();
        self.model.check_at_rest(&["latecomer0", "latecomer1"]);
        self.check_drops();
        let peak_bytes = self.disk.state().peak_bytes;
        // A power loss can bring back any file that has been removed.
        let has_budget = self.plan.limit == Limit::Disk && self.plan.crashes == Crashes::Never;
        // Persistent clients always come in, and their events are much beside so small a budget.
        assert!(
            !has_budget || peak_bytes <= DISK_BYTES + DISK_BYTES / 16,
            "violation: the log took {peak_bytes} bytes"
        );
        let stats = self.node.shared.stats();
        assert_eq!(
            (stats.queued_bytes, stats.connections),
            (0, self.actors.len() as u64),
            "violation"
        );

        for pipe in self.pipes.iter_mut() {
            pipe.client_end = Some(EndReason::Closed);
        }
        self.actors.clear();
        self.come_to_rest();
        assert_eq!(self.node.shared.stats().connections, 0, "violation");
        for usage in [MemoryUse::Connections, MemoryUse::Input, MemoryUse::Loads] {
            assert_eq!(self.node.shared.memory_bytes(usage), 0, "violation: {usage:?} is charged");
        }
        Counters {
            takeovers: self.model.status.takeovers,
            timeouts: self.model.status.timeouts,
            deliveries: self.model.deliveries,
            refusals: self.model.refusals,
            overflows: self.model.overflows,
            compactions: self.counters.compactions + self.node.compactions,
            loads: self.counters.loads + self.node.loads_done,
            ..self.counters
        }
    }

    fn check_drops(&self) {
        let mut drops = self.node.shared.stats().drops;
        use DropReason::{Expired, NotAuthorized, Offline, QueueFull, RetainedFull, SessionEnded};
        // The model sees whether any of these was owed.
        drops.retain(|reason, _| ![Offline, SessionEnded, Expired, NotAuthorized].contains(reason));
        if self.model.may_lack_room {
            drops.retain(|reason, _| ![QueueFull, RetainedFull].contains(reason));
        }
        // A full disk may refuse a message, which is then not acknowledged either.
        let refused = self.node.shared.stats().ends.get("store_unavailable").copied().unwrap_or(0);
        drops.retain(|&reason, &mut count| reason != DropReason::StoreFailed || count > refused);
        assert!(drops.is_empty(), "violation: messages were dropped: {drops:?}");
    }
}

/// Starts a broker, again and again if the power fails meanwhile.
fn start(
    plan: Plan,
    config: &Config,
    disk: &Arc<LossyDisk>,
    now: Now,
    rng: &mut Rng,
    counters: &mut Counters,
) -> Node {
    loop {
        if disk.state().is_dead {
            counters.crashes += 1;
            let power_lost = rng.u8(..4) > 0;
            disk.restart(rng, power_lost);
            let mut disk = disk.state();
            disk.fails_at = (rng.u8(..3) == 0).then(|| disk.operations + rng.u64(..8));
        }
        if let Some(node) = Node::start(plan, config, disk, now, rng) {
            return node;
        }
    }
}
