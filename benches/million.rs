//! A million subscribed connections through the real shard logic, without sockets or a log.
//!
//! `cargo bench --bench million -- [CONNECTIONS] [--shards N]`. All shards run on one thread.

#[path = "../tests/counts/harness/mod.rs"]
mod harness;
#[path = "../tests/support/wire.rs"]
mod wire;

use batonmq::internals::{Command, Cursor, Reply, Selection};
use clap::Parser;
use harness::{ConnectionRef, Harness, device, device_topic, message};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use std::alloc::System;
use std::mem;
use std::time::{Duration, Instant};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// How many clients act at once.
const WAVE: usize = 256;
/// How many sessions one call may list.
const PAGE: usize = 1000;

#[derive(Parser)]
struct Arguments {
    /// A million under `cargo bench`, and a few thousand under `cargo test`.
    connections: Option<usize>,
    #[arg(long, default_value_t = 1)]
    shards: usize,
    #[arg(long, hide = true)]
    bench: bool,
}

struct Run {
    harness: Harness,
    connections: usize,
    memory_at_start: [i64; 2],
}

fn main() {
    let Arguments { connections, shards, bench } = Arguments::parse();
    let connections = connections.unwrap_or(if bench { 1_000_000 } else { 5000 });
    let mut harness = Harness::new(shards);
    let publisher = harness.connect(&wire::Connect::new(4, "publisher"), &[]);
    // The harness's own list is made resident before anything is measured.
    harness.accepted.resize(connections, publisher);
    harness.accepted.clear();
    let mut run = Run { harness, connections, memory_at_start: memory() };

    println!("{connections} connections on {shards} shard(s); time and bytes are for each\n");
    println!("| step | time | total | longest turn or call | heap bytes | resident bytes |");
    println!("|---|---|---|---|---|---|");
    run.connect("connect and subscribe", 0);
    run.list();
    run.deliver(publisher);
    run.keep_alive();
    run.hang_up("all hang up");
    run.pass("ten minutes later", 600);
    run.connect("as many others connect", connections);
    run.hang_up("they hang up");
}

impl Run {
    fn connect(&mut self, step: &str, first: usize) {
        self.in_waves(step, |harness, number| {
            let (client_id, opening_packets) = device(first + number);
            harness.dial(&client_id, &opening_packets);
        });
        assert_eq!(self.harness.shared.stats().connections, self.connections as u64 + 1);
    }

    fn list(&mut self) {
        let mut listed = 0;
        let mut total = Duration::ZERO;
        let mut longest = Duration::ZERO;
        for shard in self.harness.shards() {
            let mut next = Some(Cursor::default());
            while let Some(from) = next {
                let (reply, answer) = Reply::channel();
                let selection = Selection::default();
                let began = Instant::now();
                shard.handle_input(
                    Command::ListSessions { from, most: PAGE, selection, reply }.into(),
                );
                let took = began.elapsed();
                let page = answer.try_recv().unwrap();
                listed += page.value.len();
                next = page.next;
                total += took;
                longest = longest.max(took);
            }
        }
        assert_eq!(listed, self.connections + 1);
        self.report("list them all", total, longest);
    }

    fn deliver(&mut self, publisher: ConnectionRef) {
        self.in_waves("a QoS 1 message to each", |harness, number| {
            let id = (number % WAVE + 1) as u16;
            harness.send(
                publisher,
                &wire::Publish { id, ..message(&device_topic(number), 1) }.encode(4),
            );
        });
        assert_eq!(self.harness.counters.deliveries, self.connections as u64);
    }

    /// All timers fire in the same second, and find that their clients have been heard since.
    fn keep_alive(&mut self) {
        self.harness.pass(60);
        self.in_waves("a ping from each", |harness, at| {
            harness.send(harness.accepted[at], &wire::PINGREQ)
        });
        self.pass("all keep-alive timers fire", 40);
        assert_eq!(self.harness.shared.stats().connections, self.connections as u64 + 1);
    }

    /// Not in the order in which they came.
    fn hang_up(&mut self, step: &str) {
        fastrand::Rng::with_seed(1).shuffle(&mut self.harness.accepted);
        self.in_waves(step, |harness, at| harness.hang_up(harness.accepted[at]));
        self.harness.accepted.clear();
        assert_eq!(self.harness.shared.stats().sessions, 1);
    }

    fn pass(&mut self, step: &str, seconds: u64) {
        let began = Instant::now();
        self.harness.pass(seconds);
        let total = began.elapsed();
        let longest = mem::take(&mut self.harness.counters.longest_turn);
        self.report(step, total, longest);
    }

    /// Times what the shards make of each client's `act`, and not `act` itself.
    fn in_waves(&mut self, step: &str, mut act: impl FnMut(&mut Harness, usize)) {
        let mut total = Duration::ZERO;
        for first in (0..self.connections).step_by(WAVE) {
            for at in first..self.connections.min(first + WAVE) {
                act(&mut self.harness, at);
            }
            let began = Instant::now();
            self.harness.settle();
            total += began.elapsed();
        }
        let longest = mem::take(&mut self.harness.counters.longest_turn);
        self.report(step, total, longest);
    }

    fn report(&self, step: &str, total: Duration, longest: Duration) {
        let each = total / self.connections as u32;
        let memory = memory();
        let [heap, resident] =
            [0, 1].map(|at| (memory[at] - self.memory_at_start[at]) / self.connections as i64);
        println!("| {step} | {each:.1?} | {total:.1?} | {longest:.1?} | {heap} | {resident} |");
    }
}

/// The bytes that are allocated, and those that are resident.
fn memory() -> [i64; 2] {
    let stats = ALLOCATOR.stats();
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: i64 = statm.split(' ').nth(1).unwrap().parse().unwrap();
    let heap = stats.bytes_allocated as i64 - stats.bytes_deallocated as i64;
    [heap, pages * rustix::param::page_size() as i64]
}
