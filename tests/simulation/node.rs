//! One run of a broker: what the reactors and the store's threads do, one small step at a time.

use super::disk::LossyDisk;
use super::role;
use super::world::{Limit, Plan};
use batonmq::internals::*;
use fastrand::Rng;
use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// A shard that wants a turn within this time is not at rest.
const SOON_MS: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlantedBug {
    ReorderInputs,
    SkipLastRead,
    AcknowledgeBeforeSync,
    /// A node's earlier term can go on writing.
    SkipFence,
}

/// A TCP connection.
#[derive(Default)]
pub struct Pipe {
    pub to_broker: Vec<u8>,
    pub to_client: Vec<u8>,
    /// How the client ended it.
    pub client_end: Option<EndReason>,
    pub broker_closed: bool,
    pub sent_disconnect: bool,
    /// The client has let go of it, and so pings no more.
    pub is_abandoned: bool,
    /// Its DISCONNECT had arrived when a rival took over.
    pub left_before_takeover: bool,
    /// Its place among all CONNECTs, as they were read.
    pub read_as: Option<usize>,
    pub login_refused: bool,
    place: Option<(usize, ConnectionKey)>,
    end_was_read: bool,
    is_full: bool,
}

enum ReactorInput {
    ShardInput(ShardInput),
    Arrival(Box<PendingConnect>, usize),
}

pub struct Node {
    pub shared: Arc<SharedState>,
    pub compactions: u64,
    pub loads_done: u64,
    /// In a cluster, while NATS cannot be reached.
    pub is_store_stalled: bool,
    /// What the store has synced for a cluster's thread.
    pub cluster_sync_points: Vec<SyncPoint>,
    shards: Vec<Shard>,
    /// When each shard last read the clock.
    turn_began_ms: Vec<u64>,
    mailboxes: Vec<VecDeque<ReactorInput>>,
    sockets: BTreeMap<(usize, ConnectionKey), usize>,
    logins: Vec<(usize, ConnectionKey, Box<Attempt>)>,
    loads: Vec<(usize, LoadFor, Vec<StoredId>)>,
    writer: Option<Writer>,
    compaction: Option<Compaction>,
    plan: Plan,
    has_typo: bool,
    now: Now,
}

/// Has a shard carry out a command that it answers at once.
fn ask<T: Send + 'static>(shard: &mut Shard, with_reply: impl FnOnce(Reply<T>) -> Command) -> T {
    let (reply, answer) = Reply::channel();
    shard.handle_input(with_reply(reply).into());
    answer.try_recv().unwrap()
}

/// A file cannot set a memory budget that is small enough for these few clients.
fn shard_settings(plan: Plan, config: &batonmq::Config) -> Settings {
    let mut settings = settings(config).0;
    if plan.limit == Limit::Memory {
        settings.limits.memory_bytes = Some(Size((160 + plan.seed as usize % 7 * 16) << 10));
    }
    settings
}

impl Node {
    /// `None` if the power fails during recovery.
    pub fn start(
        plan: Plan,
        config: &batonmq::Config,
        disk: &Arc<LossyDisk>,
        now: Now,
        rng: &mut Rng,
    ) -> Option<Self> {
        Self::start_with(plan, config, disk, now, rng, |shared, write_queue, log| {
            boot(shared, write_queue, log, &[], now)
        })
    }

    pub fn start_with(
        plan: Plan,
        config: &batonmq::Config,
        disk: &Arc<LossyDisk>,
        now: Now,
        rng: &mut Rng,
        boot: impl FnOnce(&Arc<SharedState>, Option<&Arc<WriteQueue>>, Recovered) -> Vec<Shard>,
    ) -> Option<Self> {
        let store = settings(config).1;
        let settings = shard_settings(plan, config);
        let (recovered, mut writer) = match plan.stored.then(|| recover(disk.clone(), &store)) {
            None => (Recovered::default(), None),
            Some(Ok((recovered, writer))) => (recovered, Some(writer)),
            Some(Err(_)) if disk.state().is_dead => return None,
            Some(Err(error)) => panic!("violation: recovery failed: {error}"),
        };
        let key = ahash::RandomState::with_seeds(rng.u64(..), 2, 3, 4);
        let shared = Arc::new(SharedState::new(settings, Hooks::default(), rng.usize(1..=4), key));
        let shards = boot(&shared, writer.as_ref().map(|writer| &writer.write_queue), recovered);
        if let Some(writer) = &mut writer {
            writer.write().and_then(|_| writer.sync()).ok()?;
        }
        Some(Self {
            shared,
            compactions: 0,
            loads_done: 0,
            is_store_stalled: false,
            cluster_sync_points: Vec::new(),
            turn_began_ms: vec![now.ms; shards.len()],
            mailboxes: shards.iter().map(|_| VecDeque::new()).collect(),
            shards,
            sockets: BTreeMap::new(),
            logins: Vec::new(),
            loads: Vec::new(),
            writer,
            compaction: None,
            plan,
            has_typo: false,
            now,
        })
    }

    pub fn accept(&mut self, pipes: &mut Vec<Pipe>, rng: &mut Rng) -> usize {
        let shard = rng.usize(..self.shards.len());
        let peer = Peer {
            address: Ipv4Addr::LOCALHOST.into(),
            port: 1,
            listener: Some(0),
            listener_port: 1883,
            is_local: true,
        };
        let place = (shard, self.shards[shard].accept(peer));
        self.sockets.insert(place, pipes.len());
        pipes.push(Pipe { place: Some(place), ..Pipe::default() });
        pipes.len() - 1
    }

    pub fn tell(&mut self, shard: usize, input: ShardInput) {
        self.mailboxes[shard].push_back(ReactorInput::ShardInput(input));
    }

    /// The process has ended.
    pub fn close_all(&self, pipes: &mut [Pipe]) {
        let moving = self.mailboxes.iter().flatten().filter_map(|input| match input {
            ReactorInput::Arrival(_, pipe) => Some(pipe),
            ReactorInput::ShardInput(_) => None,
        });
        for &pipe in self.sockets.values().chain(moving) {
            pipes[pipe].broker_closed = true;
        }
    }

    /// One thing that one of the broker's threads might do next.
    pub fn step(&mut self, pipes: &mut [Pipe], now: Now, rng: &mut Rng) {
        self.now = now;
        let shard = rng.usize(..self.shards.len());
        match rng.u8(..100) {
            0..35 => {
                let socket = self.sockets.values().nth(rng.usize(..self.sockets.len().max(1)));
                if let Some(&pipe) = socket {
                    let most = if rng.bool() { rng.usize(1..40) } else { usize::MAX };
                    self.read(pipes, pipe, most, false);
                }
            }
            35..50 => self.handle_next_input(shard, pipes, rng),
            50..57 => self.begin_turn(shard),
            57..65 => self.end_turn(shard, pipes),
            65..82 => {
                self.end_turn(shard, pipes);
                self.write(shard, pipes, || {
                    if rng.u8(..8) == 0 { rng.usize(..50) } else { usize::MAX }
                });
            }
            82..88 if !self.logins.is_empty() => {
                self.finish_login(rng.usize(..self.logins.len()), pipes, rng.u8(..12) == 0)
            }
            88..91 => self.write_log(),
            91..95 => self.sync_log(),
            95..98 => self.load(),
            98.. if self.plan.limit == Limit::Disk => self.compact_if_due(rng.bool()),
            98 if rng.u8(..2) == 0 => self.compact(),
            99 if rng.u8(..4) == 0 => self.operate(shard, rng),
            _ => {}
        }
    }

    /// Does all that is waiting, without letting time pass. Returns whether there was anything.
    pub fn catch_up(&mut self, pipes: &mut [Pipe], now: Now, rng: &mut Rng) -> bool {
        self.now = now;
        let unread =
            |&pipe: &usize| !pipes[pipe].to_broker.is_empty() || pipes[pipe].client_end.is_some();
        let mut busy = self.sockets.values().any(unread) || !self.logins.is_empty();
        while !self.logins.is_empty() {
            self.finish_login(0, pipes, false);
        }
        for pipe in self.sockets.values().copied().collect::<Vec<_>>() {
            self.read(pipes, pipe, usize::MAX, false);
        }
        for shard in 0..self.shards.len() {
            self.begin_turn(shard);
            while !self.mailboxes[shard].is_empty() {
                self.handle_next_input(shard, pipes, rng);
            }
            self.end_turn(shard, pipes);
            self.write(shard, pipes, || usize::MAX);
            busy |= self.shards[shard].next_turn_ms().is_some_and(|at| at <= now.ms + SOON_MS);
        }
        self.write_log();
        self.sync_log();
        self.load();
        if self.plan.limit == Limit::Disk {
            self.compact_if_due(true);
        }
        busy || !self.loads.is_empty()
            || !self.logins.is_empty()
            || self.mailboxes.iter().any(|m| !m.is_empty())
    }

    /// The process goes on after a pause. Some shards were stopped within a turn, and go on with
    /// its time. The others were between two, and their timers fire before they read anything.
    pub fn wake(
        &mut self,
        stopped_at_ms: u64,
        now: Now,
        mut is_between_turns: impl FnMut() -> bool,
    ) {
        self.now = now;
        for shard in (0..self.shards.len()).filter(|_| is_between_turns()) {
            self.begin_turn_after(shard, stopped_at_ms);
        }
    }

    /// What a reload does.
    pub fn change_rules(&mut self, config: &batonmq::Config, has_typo: bool) {
        self.has_typo = has_typo;
        let permissions = |id: &ClientId| role::permissions(id.as_str(), has_typo);
        for shard in &mut self.shards {
            shard.handle_input(
                Command::ChangeRules(Box::new(shard_settings(self.plan, config))).into(),
            );
            let mut results = Vec::new();
            for client in ask(shard, |reply| Command::ListConnected(Cursor::default(), reply)).value
            {
                let permissions = permissions(&client.identity.client_id);
                let admission = Admission { permissions, reads_system: true, ..Default::default() };
                results.push((client.key, Ok(admission)));
            }
            ask(shard, |reply| Command::ReviewConnected(results, reply));
            let mut results = Vec::new();
            for client in ask(shard, |reply| Command::ListAbsent(Cursor::default(), reply)).value {
                let permissions = permissions(&client.client_id);
                results.push((client.client_id, Presumed { permissions, reads_system: true }));
            }
            ask(shard, |reply| Command::ReviewAbsent(results, reply));
        }
    }

    /// A command from an operator or the store, which no client should notice.
    fn operate(&mut self, shard: usize, rng: &mut Rng) {
        let shard = &mut self.shards[shard];
        let from = Cursor::default();
        match rng.u8(..3) {
            0 => {
                let selection = Selection { connected: Some(true), ..Selection::default() };
                let most = usize::MAX;
                let listed =
                    ask(shard, |reply| Command::ListSessions { from, most, selection, reply });
                let present = ask(shard, |reply| Command::ListPresent { from, most, reply });
                assert_eq!(listed.value.len(), present.value.len(), "violation: the lists differ");
            }
            1 => {
                let ended = ask(shard, |reply| Command::EnforceBans(from, reply)).value;
                assert_eq!(ended, 0, "violation: nobody is banned");
            }
            _ if self.plan.limit == Limit::Disk => {}
            _ => {
                ask(shard, |reply| Command::RelogSessions(from, reply));
            }
        }
    }

    fn begin_turn(&mut self, shard: usize) {
        self.begin_turn_after(shard, self.now.ms);
    }

    fn begin_turn_after(&mut self, shard: usize, last_ended_ms: u64) {
        let last_began_ms = std::mem::replace(&mut self.turn_began_ms[shard], self.now.ms);
        self.shards[shard].note_turn_length(last_ended_ms - last_began_ms);
        self.shards[shard].begin_turn(self.now);
        self.shards[shard].handle_due();
    }

    fn read(&mut self, pipes: &mut [Pipe], number: usize, most: usize, paused_too: bool) {
        let reads = pipes.iter().filter(|pipe| pipe.read_as.is_some()).count();
        let pipe = &mut pipes[number];
        let Some((shard, key)) = pipe.place else { return };
        let shard = &mut self.shards[shard];
        if std::mem::take(&mut pipe.is_full) {
            shard.handle_writable(key);
        }
        if pipe.client_end.is_some() {
            shard.handle_hang_up(key);
        }
        if !(paused_too || shard.wants_input(key)) {
            return;
        }
        let bytes: Vec<u8> = pipe.to_broker.drain(..most.min(pipe.to_broker.len())).collect();
        match pipe.client_end {
            _ if !bytes.is_empty() => shard.handle_bytes(key, &bytes),
            Some(reason) if !std::mem::replace(&mut pipe.end_was_read, true) => {
                shard.handle_closed(key, reason)
            }
            _ => {}
        }
        // The first time that it is parked is for its login.
        if !bytes.is_empty() && !shard.wants_input(key) {
            pipe.read_as.get_or_insert(reads);
        }
    }

    /// Reads a connection that is about to be taken over.
    fn read_last(&mut self, shard: usize, key: ConnectionKey, pipes: &mut [Pipe]) {
        let pipe = self.sockets[&(shard, key)];
        pipes[pipe].left_before_takeover = pipes[pipe].sent_disconnect;
        if self.plan.planted_bug != Some(PlantedBug::SkipLastRead) {
            self.read(pipes, pipe, usize::MAX, true);
        }
    }

    fn handle_next_input(&mut self, shard: usize, pipes: &mut [Pipe], rng: &mut Rng) {
        let mailbox = &mut self.mailboxes[shard];
        let swaps = self.plan.planted_bug == Some(PlantedBug::ReorderInputs)
            && mailbox.len() > 1
            && rng.bool();
        match mailbox.remove(swaps.into()) {
            Some(ReactorInput::ShardInput(input)) => {
                if let Some(old) = self.shards[shard].connection_evicted_by(&input) {
                    self.read_last(shard, old, pipes);
                }
                self.shards[shard].handle_input(input);
            }
            Some(ReactorInput::Arrival(candidate, pipe)) => {
                let place = (shard, self.shards[shard].adopt(candidate));
                self.sockets.insert(place, pipe);
                pipes[pipe].place = Some(place);
            }
            None => {}
        }
    }

    fn finish_login(&mut self, at: usize, pipes: &mut [Pipe], refuse: bool) {
        let (shard, key, attempt) = self.logins.remove(at);
        if let Some(&pipe) = self.sockets.get(&(shard, key)) {
            pipes[pipe].login_refused = refuse;
        }
        let permissions = role::permissions(attempt.client_id.as_str(), self.has_typo);
        let outcome = match AuthChain::default().decide(attempt) {
            LoginOutcome::Admit(admission) if !refuse => {
                LoginOutcome::Admit(Box::new(Admission { permissions, ..*admission }))
            }
            _ => LoginOutcome::Refuse(EndReason::NotAuthorized("by chance")),
        };
        self.shards[shard].handle_login(key, outcome);
    }

    fn end_turn(&mut self, shard: usize, pipes: &mut [Pipe]) {
        self.apply_effects(shard, pipes);
        loop {
            self.shards[shard].end_turn();
            self.shards[shard].check_invariants();
            if !self.apply_effects(shard, pipes) {
                return;
            }
        }
    }

    /// Returns whether it installed a connection, or may have ended one.
    fn apply_effects(&mut self, shard: usize, pipes: &mut [Pipe]) -> bool {
        let mut changed = false;
        while let Some(effect) = self.shards[shard].poll_effect() {
            match effect {
                Effect::Login(key, _, attempt) => self.logins.push((shard, key, attempt)),
                Effect::Intercept(..) => unreachable!("there is no interceptor"),
                Effect::Move(key, to, candidate) => {
                    let pipe = self.sockets.remove(&(shard, key)).unwrap();
                    pipes[pipe].place = None;
                    self.mailboxes[usize::from(to)]
                        .push_back(ReactorInput::Arrival(candidate, pipe));
                }
                Effect::Claim(key) => {
                    if let Some(old) = self.shards[shard].incumbent(key) {
                        self.read_last(shard, old, pipes);
                    }
                    self.shards[shard].install(key);
                    changed = true;
                }
                Effect::Probe(key) => {
                    let pipe = self.sockets.get(&(shard, key)).map(|&pipe| &pipes[pipe]);
                    let has_input = pipe.is_some_and(|pipe| !pipe.to_broker.is_empty());
                    self.shards[shard].handle_probe(key, has_input);
                    changed = true;
                }
                Effect::Read(_) | Effect::TcpTimeout(..) => {}
                Effect::Linger(key) => pipes[self.sockets[&(shard, key)]].broker_closed = true,
                Effect::Close(key) => {
                    let pipe = &mut pipes[self.sockets.remove(&(shard, key)).unwrap()];
                    pipe.broker_closed = true;
                    pipe.place = None;
                }
                Effect::Send(to, input) => {
                    self.mailboxes[usize::from(to)].push_back(ReactorInput::ShardInput(input))
                }
                Effect::Load(target, ids) => self.loads.push((shard, target, ids)),
            }
        }
        changed
    }

    fn write(&mut self, shard: usize, pipes: &mut [Pipe], mut room: impl FnMut() -> usize) {
        while let Some((key, output)) = self.shards[shard].poll_transmit() {
            let pipe = &mut pipes[self.sockets[&(shard, key)]];
            let bytes = output.slices().collect::<Vec<_>>().concat();
            let count = if pipe.is_full { 0 } else { bytes.len().min(room()) };
            pipe.is_full |= count < bytes.len();
            pipe.to_client.extend(&bytes[..count]);
            self.shards[shard].handle_written(key, count);
        }
        self.apply_effects(shard, pipes);
    }

    fn write_log(&mut self) {
        let Some(writer) = &mut self.writer else { return };
        let written = writer.write();
        writer
            .write_queue
            .set_stalled(written.is_err_and(|error| error.kind() == ErrorKind::StorageFull));
        if self.plan.planted_bug == Some(PlantedBug::AcknowledgeBeforeSync) {
            self.give_sync_points();
        }
    }

    fn sync_log(&mut self) {
        if !self.is_store_stalled && self.writer.as_mut().is_some_and(|it| it.sync().is_ok()) {
            self.give_sync_points();
            if let Some(writer) = &mut self.writer {
                writer.mark();
            }
        }
    }

    fn give_sync_points(&mut self) {
        for (shard, sync_point) in self.writer.iter_mut().flat_map(Writer::take_sync_points) {
            match self.mailboxes.get_mut(usize::from(shard)) {
                Some(mailbox) => {
                    mailbox.push_back(ReactorInput::ShardInput(ShardInput::Synced(sync_point)))
                }
                None => self.cluster_sync_points.push(sync_point),
            }
        }
    }

    /// Returns `None` if they have to be asked for again.
    pub fn read_bodies(&self, ids: &[StoredId]) -> Option<Bodies> {
        let writer = self.writer.as_ref()?;
        load(&*writer.disk, &writer.catalog, ids).unwrap()
    }

    fn load(&mut self) {
        for (shard, target, ids) in std::mem::take(&mut self.loads) {
            match self.read_bodies(&ids) {
                Some(bodies) => {
                    self.loads_done += 1;
                    self.mailboxes[shard]
                        .push_back(ReactorInput::ShardInput(ShardInput::Loaded(target, bodies)));
                }
                None => self.loads.push((shard, target, ids)),
            }
        }
    }

    fn compact_if_due(&mut self, is_rested: bool) {
        let is_due = self.writer.as_mut().is_some_and(|it| it.wants_compaction(is_rested));
        if is_due || self.compaction.is_some() {
            self.compact();
        }
    }

    /// The cut and the compaction are two steps, with any others between.
    fn compact(&mut self) {
        let Some(writer) = &mut self.writer else { return };
        let Some(compaction) = self.compaction.take() else {
            return self.compaction = writer.cut().ok();
        };
        match compaction.run(&*writer.disk, &writer.catalog, &AtomicBool::new(false), None) {
            Ok(()) => self.compactions += 1,
            Err(StoreError::Io(_)) => {}
            Err(error) => panic!("violation: compaction failed: {error}"),
        }
    }
}
