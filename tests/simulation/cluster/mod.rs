//! Several nodes with the single broker's clients and checks. Each client connects to any node, while
//! nodes are added, killed, frozen and cut off, and frames are lost.
//!
//! The shards, the logs and all of a node's protocol are the real code. The heartbeats and the log in
//! JetStream are models: a node that is silent for long enough fails over, and its old log is fenced.

mod network;
mod process;

use super::actor::{Actor, Stage};
use super::model::Model;
use super::node::{Pipe, PlantedBug};
use super::role::Role;
use super::world::{Crashes, Plan};
use batonmq::Config;
use batonmq::internals::Now;
use fastrand::Rng;
use network::Network;
use process::{Process, Term};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

const FAILOVER_MS: u64 = 5500;
const TICK_MS: u64 = 25;
const NODES_MAX: u32 = 4;

/// How much happened.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counters {
    pub deliveries: u64,
    pub takeovers: u64,
    pub restarts: u64,
    pub failovers: u64,
    /// Processes that went on after their node had another term.
    pub fenced: u64,
}

/// What NATS keeps of a node.
struct Stored {
    disk: Arc<super::disk::LossyDisk>,
    has_merged_retained: bool,
    heard_at_ms: u64,
}

struct World {
    plan: Plan,
    rng: Rng,
    network: Rc<Network>,
    stored: BTreeMap<u32, Stored>,
    processes: Vec<Process>,
    pipes: Vec<Pipe>,
    actors: Vec<Actor>,
    model: Model,
    inflight: u8,
    counters: Counters,
}

pub fn run(plan: Plan) -> Counters {
    let mut world = World::new(plan);
    world.add(Role::Observer, "observer", 1);
    world.come_to_rest();
    let cast = [
        (Role::Publisher, "publisher", 3),
        (Role::Subscriber, "subscriber", 2),
        (Role::Viewer, "viewer", 1),
        // Without a group, QoS 1 is not logged.
        (Role::Member, "member", if plan.seed.is_multiple_of(3) { 3 } else { 0 }),
        (Role::Watcher, "watcher", 1),
        (Role::Keeper, "keeper", usize::from(plan.seed % 4 < 2) * 2),
        (Role::Latecomer, "latecomer", 2),
        (Role::Rival, "rival", 2),
        (Role::Rival, "rival", 2),
        (Role::Rival, "rival", 1),
    ];
    // Anything that a node logs takes its unlogged messages along.
    let is_plain = world.model.is_all_qos_1;
    let acts = |role| !is_plain || matches!(role, Role::Publisher | Role::Subscriber);
    for (role, name, count) in cast.into_iter().filter(|&(role, ..)| acts(role)) {
        world.add(role, name, count);
    }
    for _ in 0..plan.steps {
        world.take_random_step();
    }
    world.finish()
}

impl World {
    fn new(plan: Plan) -> Self {
        // The nodes pick where a group's round-robin begins with this.
        fastrand::seed(plan.seed);
        let mut rng = Rng::with_seed(plan.seed);
        let mut model = Model::default();
        model.members_churn = true;
        model.large_every = 10;
        model.is_all_qos_1 = plan.seed % 3 == 1;
        model.status.has_several_nodes = true;
        let mut world = Self {
            plan,
            inflight: rng.u8(1..12),
            rng,
            network: Network::starting_at(Now { ms: 1, wall_us: 1_800_000_000_000_000 }),
            stored: BTreeMap::new(),
            processes: Vec::new(),
            pipes: Vec::new(),
            actors: Vec::new(),
            model,
            counters: Counters::default(),
        };
        for node in 1..=world.rng.u32(2..NODES_MAX) {
            world.begin_term(node, true);
            world.come_to_rest();
        }
        world
    }

    fn add(&mut self, role: Role, name: &str, count: usize) {
        for number in 0..count {
            let id = if role == Role::Auditor { name.into() } else { format!("{name}{number}") };
            self.actors.push(Actor::new(role, id, &mut self.rng));
        }
    }

    /// Starts a node, on a copy of its log that the earlier term can no longer write to.
    fn begin_term(&mut self, node: u32, has_listeners: bool) {
        let heard_at_ms = self.network.now().ms;
        let new = || Stored { disk: Arc::default(), has_merged_retained: false, heard_at_ms };
        let stored = self.stored.entry(node).or_insert_with(new);
        let disk = Arc::new(stored.disk.copy());
        disk.restart(&mut self.rng, true);
        stored.disk.state().is_dead = self.plan.planted_bug != Some(PlantedBug::SkipFence);
        *stored = Stored { disk: disk.clone(), heard_at_ms, ..*stored };
        let term =
            *self.network.terms.borrow_mut().entry(node).and_modify(|it| *it += 1).or_insert(1);
        self.model.has_crashed |= term > 1;
        let config = format!(
            "node = 'n{node}'\nmqtt.inflight = {}\nlimits.mailbox_bytes = 4096\n\
             store.segment_bytes = 16384\nstore.buffer_bytes = 8192\n\
             queue.application.client_ids = ['observer*']\n",
            self.inflight
        );
        let config = Config::from_toml(&config).unwrap();
        let term = Term {
            address: (node, term),
            disk,
            has_merged_retained: stored.has_merged_retained,
            has_listeners,
        };
        let process = Process::start(term, (self.plan, &config), &self.network, &mut self.rng);
        self.processes.push(process);
    }

    fn is_current(&self, process: &Process) -> bool {
        self.network.terms.borrow()[&process.address.0] == process.address.1
    }

    fn end_process(&mut self, at: usize) {
        self.processes.remove(at).driver.close_all(&mut self.pipes);
    }

    /// Has an actor act, with a node that it may connect to. It does nothing while none takes clients.
    fn with_actor<T: Default>(
        &mut self,
        at: usize,
        act: impl FnOnce(&mut Actor, &mut Stage) -> T,
    ) -> T {
        let Self { processes, pipes, model, rng, actors, .. } = self;
        let takes_clients =
            |it: &&mut Process| it.has_listeners && it.is_open() && it.frozen_ms.is_none();
        let open: Vec<_> = processes.iter_mut().filter(takes_clients).collect();
        let Some(process) = rng.choice(open) else { return T::default() };
        act(&mut actors[at], &mut Stage { node: &mut process.driver, pipes, model, rng })
    }

    fn take_random_step(&mut self) {
        let actor = self.rng.usize(..self.actors.len());
        let at = self.rng.usize(..self.processes.len());
        match self.rng.u32(..10_000) {
            0..300 => self.with_actor(actor, Actor::act),
            300..1800 => drop(self.with_actor(actor, Actor::react)),
            1800..1950 => self.pass_time(),
            1950..1952 if self.plan.crashes == Crashes::Random => self.cause_fault(at),
            1952..1956 if self.plan.crashes == Crashes::Random && self.model.is_all_qos_1 => {
                self.lose_last_frames(at)
            }
            _ if self.processes[at].frozen_ms.is_some() => {}
            _ => self.processes[at].step(&mut self.pipes, &mut self.rng),
        }
    }

    fn cause_fault(&mut self, at: usize) {
        let now_ms = self.network.now().ms;
        let until_ms = now_ms + self.rng.u64(..8000);
        let address @ (node, _) = self.processes[at].address;
        let nodes = self.stored.len() as u32;
        match self.rng.u8(..8) {
            0 | 1 if self.processes.len() > 1 => {
                let restarts = self.is_current(&self.processes[at]) && self.rng.bool();
                self.end_process(at);
                if restarts {
                    self.counters.restarts += 1;
                    self.begin_term(node, true);
                }
            }
            2 => drop(self.processes[at].frozen_ms.get_or_insert((now_ms, until_ms))),
            3 => drop(self.network.isolated.borrow_mut().insert(address, until_ms)),
            4 => {
                let other = self.rng.u32(1..=nodes);
                self.network.cuts.borrow_mut().insert([node.min(other), node.max(other)], until_ms);
            }
            5 if nodes < NODES_MAX => self.begin_term(nodes + 1, true),
            6 => self.bring_back_nodes(),
            _ => self.network.is_lossy.set(!self.network.is_lossy.get()),
        }
    }

    /// Kills and restarts a process whose last frames reach nobody.
    fn lose_last_frames(&mut self, at: usize) {
        let (node, _) = self.processes[at].address;
        if !self.is_current(&self.processes[at]) || self.processes[at].frozen_ms.is_some() {
            return;
        }
        if self.rng.bool() {
            self.publish_steadily();
        }
        for _ in 0..3 {
            self.processes[at].catch_up(&mut self.pipes, &mut self.rng);
        }
        self.network.lose_frames_from(node);
        self.end_process(at);
        self.counters.restarts += 1;
        self.begin_term(node, true);
    }

    /// Lets the publishers work for a while with nobody coming or going, so that little is logged.
    fn publish_steadily(&mut self) {
        for _ in 0..60 {
            for at in 0..self.actors.len() {
                self.with_actor(at, Actor::react);
                if self.actors[at].role == Role::Publisher {
                    self.with_actor(at, Actor::publish_some);
                }
            }
            for process in self.processes.iter_mut().filter(|it| it.frozen_ms.is_none()) {
                process.catch_up(&mut self.pipes, &mut self.rng);
            }
        }
    }

    /// Has each node that has failed over taken back by a process of its own.
    fn bring_back_nodes(&mut self) {
        for node in self.stored.keys().copied().collect::<Vec<_>>() {
            if !self.processes.iter().any(|it| it.address.0 == node && it.has_listeners) {
                self.begin_term(node, true);
            }
        }
    }

    fn pass_time(&mut self) {
        self.network.pass(TICK_MS);
        let now_ms = self.network.now().ms;
        if now_ms % 1000 < TICK_MS {
            for at in 0..self.actors.len() {
                self.actors[at].ping_on(&mut self.pipes);
            }
        }
        for at in (0..self.processes.len()).rev() {
            self.send_heartbeat(at, now_ms);
        }
        let is_silent = |(_, stored): &(&u32, &Stored)| stored.heard_at_ms + FAILOVER_MS < now_ms;
        if let Some((&node, _)) = self.stored.iter().find(is_silent) {
            self.counters.failovers += 1;
            self.begin_term(node, false);
        }
    }

    /// Lets a process that is in touch with NATS be heard, and perhaps read the membership list.
    fn send_heartbeat(&mut self, at: usize, now_ms: u64) {
        let is_current = self.is_current(&self.processes[at]);
        let process = &mut self.processes[at];
        if let Some((since_ms, _)) = process.frozen_ms.take_if(|(_, until_ms)| *until_ms <= now_ms)
        {
            process.driver.wake(since_ms, process.now(), || true);
        }
        if process.frozen_ms.is_some() || self.network.is_isolated(process.address) {
            return;
        }
        if is_current {
            let stored = self.stored.get_mut(&process.address.0).unwrap();
            stored.heard_at_ms = now_ms;
            stored.has_merged_retained |= process.is_open();
        }
        if self.rng.u8(..6) > 0 {
            return;
        }
        if is_current {
            process.read_membership();
        } else if self.processes.len() > 1 {
            self.counters.fenced += 1;
            self.end_process(at);
        }
    }

    /// Connects everyone, and runs until no client has had anything to do for a second.
    fn come_to_rest(&mut self) {
        let mut quiet_since_ms = self.network.now().ms;
        for round in 0..40_000 {
            if round % 2 == 1 {
                self.pass_time();
            }
            let mut busy = false;
            for process in &mut self.processes {
                process.catch_up(&mut self.pipes, &mut self.rng);
                busy |= !process.is_open();
            }
            for at in 0..self.actors.len() {
                busy |= self.with_actor(at, Actor::react);
                if self.actors[at].pipe.is_none() {
                    self.with_actor(at, Actor::connect);
                }
            }
            if busy || !self.actors.iter().all(Actor::is_at_rest) {
                quiet_since_ms = self.network.now().ms;
            } else if self.network.now().ms > quiet_since_ms + 1000 {
                return;
            }
        }
        let stuck: Vec<_> = self.actors.iter().filter(|a| !a.is_at_rest()).map(|a| &a.id).collect();
        panic!("violation: the cluster does not come to rest; waiting: {stuck:?}");
    }

    fn finish(mut self) -> Counters {
        self.network.is_lossy.set(false);
        self.network.cuts.take();
        self.network.isolated.take();
        for at in (0..self.processes.len()).rev() {
            let is_current = self.is_current(&self.processes[at]);
            let process = &mut self.processes[at];
            if let Some((since_ms, _)) = process.frozen_ms.take() {
                process.driver.wake(since_ms, process.now(), || true);
            }
            if !is_current {
                self.end_process(at);
            }
        }
        self.bring_back_nodes();
        for rival in self.actors.extract_if(.., |actor| actor.role == Role::Rival) {
            if let Some(pipe) = rival.pipe {
                self.pipes[pipe].is_abandoned = true;
            }
        }
        // Keep-alives, will delays and session expiries of the rivals that went silent.
        for _ in 0..8 {
            self.come_to_rest();
        }
        self.add(Role::Auditor, "auditor", 1);
        self.come_to_rest();
        self.model.check_at_rest(&["latecomer0", "latecomer1"]);
        let stats = self.processes.iter().map(|process| process.driver.shared.stats());
        let connections: u64 = stats.map(|stats| stats.connections).sum();
        assert_eq!(connections, self.actors.len() as u64, "violation: a client is connected twice");
        let takeovers = self.model.status.takeovers;
        Counters { deliveries: self.model.deliveries, takeovers, ..self.counters }
    }
}
