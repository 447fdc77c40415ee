//! System calls of a real daemon, on all its threads, as strace sees them.
//!
//! Each burst is received before the next is sent, so a busy machine can only merge turns.

use crate::assert_at_most;
use crate::harness::message;
use crate::support::wire::{self, PUBACK};
use crate::support::{Client, Connect, Daemon, Publish, batonmq, wait_for};
use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

const ROUNDS: usize = 100;
const TOPIC: &str = "plant/line7/state";

struct Traced {
    daemon: Daemon,
    /// What it sends shows in the trace.
    marker: Client,
}

#[derive(Debug, Default)]
struct Calls {
    by_name: BTreeMap<String, usize>,
    would_block: usize,
    /// The time in which they were counted, or a little more.
    elapsed: Duration,
}

impl Traced {
    fn start(threads: usize) -> Self {
        let mut strace = Command::new("strace");
        // With -D the daemon is our child, and strace ends when it is killed. Whether the clock
        // takes a system call is up to the machine.
        strace.args(["-D", "-f", "-o", "trace", "-e", "trace=!clock_gettime"]);
        strace.arg(batonmq().get_program()).args(["--admin", "127.0.0.1:0"]).env_remove("RUST_LOG");
        let mut daemon = Daemon::prepare();
        daemon.launch_with(strace, &format!("threads = {threads}\n[mqtt]\nsys_interval = \"1h\""));
        Self { marker: daemon.client("marker"), daemon }
    }

    fn count(&mut self, work: impl FnOnce()) -> Calls {
        wait_for("every thread to have started", || self.is_asleep().then_some(()));
        let start = Instant::now();
        self.marker.unsubscribe(&["mark-start"]);
        work();
        self.marker.unsubscribe(&["mark-end"]);
        let elapsed = start.elapsed();
        let trace = wait_for("strace to catch up", || {
            let trace = fs::read_to_string(self.daemon.path("trace")).unwrap();
            Some(trace.split_once("mark-start")?.1.split_once("mark-end")?.0.to_owned())
        });
        let mut calls = Calls { elapsed, ..Calls::default() };
        for line in trace.lines().skip(1) {
            // `PID name(...`, or `PID <... name resumed>` for a call that has been counted.
            let call = line.split_whitespace().nth(1).and_then(|word| word.split_once('('));
            if let Some((name, _)) = call {
                *calls.by_name.entry(name.into()).or_default() += 1;
            }
            calls.would_block += usize::from(line.contains("EAGAIN") && !line.contains("futex"));
        }
        calls
    }

    fn is_asleep(&self) -> bool {
        fs::read_dir(format!("/proc/{}/task", self.daemon.pid())).unwrap().all(|task| {
            let status = fs::read_to_string(task.unwrap().path().join("status"));
            status.is_ok_and(|status| status.contains("State:\tS"))
        })
    }
}

impl Calls {
    fn total(&self) -> usize {
        self.by_name.values().sum()
    }

    /// Returns how many of the calls put a thread to sleep or wake one.
    fn waits(&self) -> usize {
        let is_wait = |name: &str| {
            ["poll", "select", "futex", "sleep"].iter().any(|part| name.contains(part))
        };
        self.by_name.iter().filter(|(name, _)| is_wait(name)).map(|(_, count)| count).sum()
    }
}

struct Load {
    threads: usize,
    subscribers: usize,
    persistent: bool,
    qos: u8,
    burst: u16,
}

const PAIR: Load = Load { threads: 1, subscribers: 1, persistent: false, qos: 0, burst: 1 };

#[track_caller]
fn assert_calls_for_each_burst(load: Load, bound: f64) {
    let mut traced = Traced::start(load.threads);
    let subscriber = |number| {
        let connect = Connect::new(4, &format!("subscriber-{number}"));
        let mut client = traced.daemon.connect(&Connect { clean: !load.persistent, ..connect });
        client.subscribe(TOPIC, load.qos);
        client
    };
    let mut subscribers: Vec<_> = (0..load.subscribers).map(subscriber).collect();
    let mut publisher = traced.daemon.connect(&Connect::new(4, "publisher"));
    let ids = 1..=load.burst;
    let encode = |id| Publish { id, ..message(TOPIC, load.qos) }.encode(4);
    let burst: Vec<u8> = ids.clone().flat_map(encode).collect();
    let mut round = || {
        publisher.send(&burst);
        for subscriber in &mut subscribers {
            let ids = ids.clone().map(|_| subscriber.next_publish().id).filter(|&id| id != 0);
            let acks: Vec<u8> = ids.flat_map(|id| wire::ack(PUBACK, id)).collect();
            subscriber.send(acks);
        }
        for id in ids.clone().filter(|_| load.qos > 0) {
            publisher.await_ack(PUBACK, id);
        }
    };
    round();
    let calls = traced.count(|| {
        for _ in 0..ROUNDS {
            round();
        }
    });

    assert!(calls.total() >= 2 * ROUNDS, "the trace lacks reads and writes: {calls:?}");
    assert!(!calls.by_name.contains_key("epoll_ctl"), "a socket was registered again: {calls:?}");
    assert_eq!(calls.would_block, 0, "calls only found that they would block: {calls:?}");
    let what = format!("calls for each burst of {}, of {:?}", load.burst, calls.by_name);
    assert_at_most(&what, calls.total() as f64 / ROUNDS as f64, bound);
}

/// A poll, a read and a write.
#[test]
fn single_messages() {
    assert_calls_for_each_burst(PAIR, 3.2);
}

#[test]
fn pipelined_messages() {
    assert_calls_for_each_burst(Load { burst: 128, ..PAIR }, 3.2);
}

/// The write of one PUBACK, and a poll and a read for the other, come on top.
#[test]
fn single_messages_at_qos_1() {
    assert_calls_for_each_burst(Load { qos: 1, ..PAIR }, 6.2);
}

#[test]
fn pipelined_messages_at_qos_1() {
    assert_calls_for_each_burst(Load { qos: 1, burst: 128, ..PAIR }, 6.2);
}

/// One write for each subscriber, and one wake-up for the other shard.
#[test]
fn fan_out_across_shards() {
    assert_calls_for_each_burst(Load { threads: 2, subscribers: 16, burst: 16, ..PAIR }, 20.5);
}

/// The log's thread is woken for the messages and for their acknowledgements, and syncs once.
#[test]
fn pipelined_durable_messages() {
    assert_calls_for_each_burst(Load { persistent: true, qos: 1, burst: 128, ..PAIR }, 18.0);
}

/// Counts until a silent client's keep-alive has run out, which takes three seconds.
///
/// The bounds have two parts. Periodic tasks, such as the checks of free space and credentials,
/// wake five times a second, for however long a busy machine makes the test last. Ending the client
/// costs a log line, a record and a delayed sync, any of which may come before the count ends.
#[test]
fn an_idle_daemon_sleeps() {
    let mut traced = Traced::start(2);
    let mut idle = traced.daemon.connect(&Connect { keep_alive: 600, ..Connect::new(4, "idle") });
    idle.subscribe(TOPIC, 1);
    let mut silent = traced.daemon.connect(&Connect { keep_alive: 2, ..Connect::new(4, "silent") });
    let calls = traced.count(|| {
        silent.await_close();
    });
    let seconds = calls.elapsed.as_secs_f64();
    let what = format!("in {seconds:.1} idle seconds, of {:?}", calls.by_name);
    assert_at_most(&format!("waits {what}"), calls.waits() as f64, 12.0 + 5.5 * seconds);
    assert_at_most(&format!("calls {what}"), calls.total() as f64, 30.0 + 13.0 * seconds);
}
