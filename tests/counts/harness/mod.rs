//! Real shards on one thread and without sockets, for counting and timing what they do.
//!
//! The clients read all that they are sent, and acknowledge it, unless they are given another habit.
//! Once its buffers have grown, the harness allocates nothing. The program that includes it has `wire`
//! at its root.

#![allow(dead_code, unused_imports, reason = "each program uses a part")]

mod traffic;
mod turn;

pub use traffic::{Traffic, message};
pub use turn::Habit;

use crate::wire::{self, Connect, Properties};
use batonmq::internals::*;
use std::sync::Arc;
use std::time::Duration;
use tempfile::TempDir;
use turn::{Input, ShardDriver};

const START: Now = Now { ms: 1, wall_us: 1_700_000_000_000_000 };

pub struct Harness {
    pub shared: Arc<SharedState>,
    pub counters: Counters,
    /// The connections that `dial` has made, in the order in which the shards took them.
    pub accepted: Vec<ConnectionRef>,
    drivers: Vec<ShardDriver>,
    store: Option<(Writer, TempDir)>,
    loads: Vec<(usize, LoadFor, Vec<StoredId>)>,
    now: Now,
}

/// What has happened so far.
#[derive(Clone, Copy, Default)]
pub struct Counters {
    /// PUBLISH packets that clients have read.
    pub deliveries: u64,
    /// Inputs that one shard sent to another. Each may have to wake a thread.
    pub shard_inputs: u64,
    pub turns: u64,
    pub most_deliveries_in_a_turn: u64,
    pub most_work_in_a_turn: usize,
    pub longest_turn: Duration,
}

/// A shard's number, and a connection there.
pub type ConnectionRef = (usize, ConnectionKey);

impl Harness {
    /// Starts shards with the default settings and no log.
    pub fn new(shards: usize) -> Self {
        Self::with(Settings::default(), shards, false)
    }

    /// Starts shards with a log that is written and never synced.
    pub fn stored(shards: usize) -> Self {
        Self::with(Settings::default(), shards, true)
    }

    pub fn with(settings: Settings, shards: usize, is_stored: bool) -> Self {
        let store = is_stored.then(|| {
            let folder = TempDir::new().unwrap();
            let disk = Arc::new(Folder::create(folder.path()).unwrap());
            let (_, writer) = recover(disk, &StoreSettings::default()).unwrap();
            (writer, folder)
        });
        let key = ahash::RandomState::with_seeds(1, 2, 3, 4);
        let shared = Arc::new(SharedState::new(settings, Hooks::default(), shards, key));
        let write_queue = store.as_ref().map(|(writer, _)| &writer.write_queue);
        let shards = boot(&shared, write_queue, Recovered::default(), &[], START);
        let drivers = shards.into_iter().map(ShardDriver::new).collect();
        Self {
            shared,
            counters: Counters::default(),
            accepted: Vec::new(),
            drivers,
            store,
            loads: Vec::new(),
            now: START,
        }
    }

    pub fn shards(&mut self) -> impl Iterator<Item = &mut Shard> {
        self.drivers.iter_mut().map(|driver| &mut driver.shard)
    }

    /// Returns the CONNECT of a clean MQTT 3.1.1 client whose id lives on `shard`.
    pub fn client_on(&self, shard: usize, stem: &str) -> Connect {
        let mut ids = (0..).map(|number| format!("{stem}-{number}"));
        Connect::new(4, &ids.find(|id| self.owner(id) == shard).unwrap())
    }

    fn owner(&self, client_id: &str) -> usize {
        self.shared.owner(&ClientId::new(client_id)).into()
    }

    /// Connects, and subscribes to `filters` at QoS 2.
    pub fn connect(&mut self, connect: &Connect, filters: &[&str]) -> ConnectionRef {
        self.dial(&connect.client_id, &opening_packets(connect, filters));
        self.settle();
        self.accepted.pop().unwrap()
    }

    /// Has a connection arrive, with its first packets, at the shard that owns `client_id`.
    pub fn dial(&mut self, client_id: &str, packets: &[u8]) {
        let shard = self.owner(client_id);
        self.drivers[shard].inputs.push(Input::Accept, packets);
    }

    pub fn send(&mut self, (shard, key): ConnectionRef, packets: &[u8]) {
        self.drivers[shard].inputs.push(Input::Read(key), packets);
    }

    /// Closes the client's side without a DISCONNECT.
    pub fn hang_up(&mut self, (shard, key): ConnectionRef) {
        self.drivers[shard].inputs.push(Input::Close(key), &[]);
    }

    pub fn tell(&mut self, shard: usize, input: ShardInput) {
        self.drivers[shard].mailbox.push_back(input);
    }

    pub fn set_habit(&mut self, (shard, key): ConnectionRef, habit: Habit) {
        self.drivers[shard].habits.insert(key, habit);
    }

    pub fn wants_input(&self, (shard, key): ConnectionRef) -> bool {
        self.drivers[shard].shard.wants_input(key)
    }

    pub fn read_limit(&self, (shard, key): ConnectionRef) -> usize {
        self.drivers[shard].shard.read_limit(key)
    }

    pub fn is_due(&self, shard: usize) -> bool {
        self.drivers[shard].is_due(self.now)
    }

    /// Gives turns to the shards that have something to do, until none has.
    pub fn settle(&mut self) {
        loop {
            let turns = self.counters.turns;
            self.write_log();
            for at in 0..self.drivers.len() {
                if self.is_due(at) {
                    self.turn(at);
                }
            }
            if self.counters.turns == turns {
                return;
            }
        }
    }

    /// Moves the clock, which otherwise stands still.
    pub fn pass(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now = Now { ms: self.now.ms + 1000, wall_us: self.now.wall_us + 1_000_000 };
            self.settle();
        }
    }

    fn write_log(&mut self) {
        let Some((writer, _)) = &mut self.store else { return };
        writer.write().unwrap();
        for (shard, sync_point) in writer.take_sync_points() {
            self.drivers[usize::from(shard)].mailbox.push_back(ShardInput::Synced(sync_point));
        }
        for (shard, target, ids) in self.loads.drain(..) {
            let bodies = load(&*writer.disk, &writer.catalog, &ids).unwrap().unwrap();
            self.drivers[shard].mailbox.push_back(ShardInput::Loaded(target, bodies));
        }
    }
}

/// Returns CONNECT, and SUBSCRIBE at QoS 2 if there are `filters`.
pub fn opening_packets(connect: &Connect, filters: &[&str]) -> Vec<u8> {
    let subscribe = (!filters.is_empty()).then(|| subscribe(connect.version, filters));
    [connect.encode(), subscribe.unwrap_or_default()].concat()
}

pub fn subscribe(version: u8, filters: &[&str]) -> Vec<u8> {
    let filters: Vec<_> = filters.iter().map(|&filter| (filter, 2)).collect();
    wire::subscribe(version, 1, &filters, &Properties::default())
}

/// Returns the id and the opening packets of a usual device: it has a keep-alive and a topic of its
/// own.
pub fn device(number: usize) -> (String, Vec<u8>) {
    let connect = Connect { keep_alive: 60, ..Connect::new(4, &format!("device-{number:07}")) };
    let opening_packets = opening_packets(&connect, &[&device_topic(number)]);
    (connect.client_id, opening_packets)
}

pub fn device_topic(number: usize) -> String {
    format!("site/{}/device-{number:07}/state", number % 100)
}
