//! `limits.memory_bytes`: each load here would take several times the budget without it.

use crate::support::codes::*;
use crate::support::*;
use serde_json::Value;
use std::io::Write;
use std::thread;

const MIB: usize = 1 << 20;
const BUDGET_BYTES: usize = 32 * MIB;
const CONFIG: &str = "[limits]\nmemory_bytes = '32MiB'\npacket_bytes = '4MiB'\n";

/// What threads, the store's buffers and the code itself add to a broker that has just started.
const BASE_BYTES: usize = 32 * MIB;

/// A broker with a small budget, and a light client that must notice nothing.
struct Budgeted {
    daemon: Daemon,
    api: Api,
    light: Client,
    idle_bytes: usize,
}

impl Budgeted {
    fn start() -> Self {
        Self::launch(Daemon::prepare())
    }

    fn launch(mut daemon: Daemon) -> Self {
        let api = daemon.launch_with_admin(batonmq(), CONFIG);
        let mut light = daemon.client("light");
        light.subscribe("light", 1);
        api.get("/status");
        let idle_bytes = peak_bytes(&daemon);
        Self { daemon, api, light, idle_bytes }
    }

    fn memory(&self) -> Value {
        self.api.get("/status")["memory"].clone()
    }

    #[track_caller]
    fn check(&mut self) {
        let grown_bytes = peak_bytes(&self.daemon) - self.idle_bytes;
        println!("grown by {} MiB", grown_bytes / MIB);
        assert!(grown_bytes <= BUDGET_BYTES / 4 * 5 + BASE_BYTES, "{}", self.memory());

        let will = Publish::new("newcomer/status", "offline", 1).retained();
        let mut newcomer =
            self.daemon.connect(&Connect::new(5, "newcomer").persistent().will(will));
        assert_eq!(newcomer.subscribe("newcomer/commands/#", 1), 1);
        assert_eq!(newcomer.publish(Publish::new("light", "hello", 1).retained()), 0);
        assert_eq!(self.light.receive().text(), "hello");
    }

    /// Connects a subscriber whose socket holds little.
    fn subscriber(&self, connect: &Connect, filter: &str) -> Client {
        let mut client = self.daemon.connect(connect);
        socket2::SockRef::from(&client.stream).set_recv_buffer_size(128 << 10).unwrap();
        assert_eq!(client.subscribe(filter, 1), 1);
        client
    }
}

fn peak_bytes(daemon: &Daemon) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

fn why(daemon: &Daemon, client_id: &str) -> String {
    let output = batonmq().current_dir(daemon.path("")).args(["why", client_id]).output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

/// Returns the first client that the log names with this text.
fn client_in_log(daemon: &Daemon, text: &str) -> String {
    daemon.await_log(text).split('"').nth(1).unwrap().into()
}

#[test]
fn clients_that_stall_within_a_large_packet_make_way() {
    let mut broker = Budgeted::start();
    let packet = Publish::new("large", vec![0; 3 * MIB], 0).encode(5);
    let clients: Vec<_> = (0..40).map(|n| broker.daemon.client(&format!("stalled-{n}"))).collect();
    thread::scope(|scope| {
        for client in &clients {
            // The broker may close it first.
            scope.spawn(|| (&client.stream).write_all(&packet[..packet.len() - 1]));
        }
        let is_waiting = |item: &Value| item["waits_for_memory"] == true;
        wait_for("a client to wait", || broker.api.list("/clients").into_iter().find(is_waiting));
    });

    let ended = client_in_log(&broker.daemon, "bytes of unfinished input");
    assert!(why(&broker.daemon, &ended).contains("limits.memory_bytes"));
    broker.check();
}

#[test]
fn large_packets_that_do_not_fit_together_take_turns() {
    let mut broker = Budgeted::start();
    let payload = vec![0; 3 * MIB];
    thread::scope(|scope| {
        for n in 0..30 {
            let mut client = broker.daemon.client(&format!("camera-{n}"));
            let payload = &payload;
            scope.spawn(move || assert_eq!(client.publish(Publish::new("t", payload, 1)), 0x10));
        }
    });
    broker.check();
}

#[test]
fn subscribers_that_do_not_read_pay_and_their_publisher_does_not() {
    let mut broker = Budgeted::start();
    let mut publisher = broker.daemon.client("publisher");
    let mut subscribers = Vec::new();
    for n in 0..16 {
        let id = format!("deaf-{n}");
        subscribers.push(broker.subscriber(&Connect::new(5, &id), &id));
        for _ in 0..4 {
            assert!(publisher.publish(Publish::new(&id, vec![0; 3 * MIB], 1)) < 0x80);
        }
    }

    let ended = client_in_log(&broker.daemon, "limits.memory_bytes");
    assert!(ended.starts_with("deaf-"), "{ended}");
    assert!(why(&broker.daemon, &ended).contains("limits.memory_bytes"));
    broker.check();
}

#[test]
fn unacknowledged_messages_of_absent_sessions_stay_on_disk_and_are_sent_again() {
    let mut broker = Budgeted::start();
    let mut publisher = broker.daemon.client("publisher");
    let connect = |n| Connect::new(5, &format!("absent-{n}")).persistent();
    for n in 0..40 {
        let topic = format!("inbox/{n}");
        let mut subscriber = broker.subscriber(&connect(n), &topic);
        assert_eq!(publisher.publish(Publish::new(&topic, vec![n; 3 * MIB], 1)), 0);
        subscriber.next_publish();
    }
    broker.check();

    broker.daemon.kill();
    let broker = Budgeted::launch(broker.daemon);
    assert!(broker.idle_bytes < 100 * MIB, "it has started with {} bytes", broker.idle_bytes);
    for n in 0..40 {
        let publish = broker.daemon.connect(&connect(n)).receive();
        assert!(publish.dup && publish.payload == vec![n; 3 * MIB]);
    }
}

#[test]
fn large_wills_are_refused_while_small_ones_are_taken() {
    let mut broker = Budgeted::start();
    let mut will = Publish::new("gone", "", 1).with(WILL_DELAY, 3600);
    for _ in 0..15 {
        will.properties = will.properties.with_user("name", &"x".repeat(60_000));
    }
    let connect = |n| Connect::new(5, &format!("heavy-{n}")).persistent().will(will.clone());
    let try_connect = |n| Client::try_connect(broker.daemon.address(), &connect(n)).err();

    let refusals: Vec<_> = (0..100).map(try_connect).collect();
    assert_eq!((refusals[0], refusals[99]), (None, Some(0x97)));
    assert_eq!(try_connect(0), None, "a session's own client may come back");
    assert!(why(&broker.daemon, "heavy-99").contains("limits.memory_bytes"));
    let largest = &broker.memory()["largest"][0];
    assert!(largest["clientid"].as_str().unwrap().starts_with("heavy-"), "{largest}");
    assert!(largest["bytes"].as_u64().unwrap() > 900_000, "{largest}");
    broker.check();
}

#[test]
fn long_filters_and_large_retained_messages_are_refused() {
    let mut broker = Budgeted::start();
    let long = "x".repeat(60_000);
    let mut clients: Vec<_> = (0..20).map(|n| broker.daemon.client(&format!("c{n}"))).collect();
    let mut codes = Vec::new();
    for (n, client) in clients.iter_mut().enumerate() {
        codes.extend((0..50).map(|at| client.subscribe(&format!("{n}/{at}/{long}/#"), 0)));
    }
    assert_eq!((codes[0], codes[999]), (0, 0x97));
    let retained = Publish::new("picture", vec![0; MIB], 1).retained();
    assert_eq!(clients[0].publish(retained.clone()), 0x97);
    broker.check();

    clients.truncate(1);
    wait_for("room", || (clients[0].publish(retained.clone()) < 0x80).then_some(()));
}

#[test]
fn a_body_that_many_subscribers_share_counts_once() {
    for is_persistent in [false, true] {
        let mut broker = Budgeted::start();
        let connect = |n| {
            let connect = Connect::new(5, &format!("device-{n}")).with(RECEIVE_MAXIMUM, 1);
            if is_persistent { connect.persistent() } else { connect }
        };
        let mut devices: Vec<_> =
            (0..40).map(|n| broker.subscriber(&connect(n), "firmware")).collect();
        let mut publisher = broker.daemon.client("publisher");
        for part in 0..3 {
            assert_eq!(publisher.publish(Publish::new("firmware", vec![part; 2 * MIB], 1)), 0);
        }
        let status = broker.api.get("/status");
        assert!(status["queued_bytes"].as_u64().unwrap() < 7 * MIB as u64, "{status}");

        for part in 0..3 {
            for device in &mut devices {
                assert!(device.receive().payload == vec![part; 2 * MIB]);
            }
        }
        broker.check();
    }
}

#[test]
fn many_sessions_return_to_the_same_queued_messages() {
    raise_file_limit();
    let mut broker = Budgeted::start();
    let connect = |n| Connect::new(5, &format!("device-{n}")).persistent().with(RECEIVE_MAXIMUM, 5);
    for n in 0..200 {
        broker.subscriber(&connect(n), "news").disconnect();
    }
    let mut publisher = broker.daemon.client("publisher");
    for number in 0..100 {
        assert_eq!(publisher.publish(Publish::new("news", vec![number; 8000], 1)), 0);
    }

    let mut devices: Vec<_> = (0..200).map(|n| broker.daemon.connect(&connect(n))).collect();
    for device in &mut devices {
        for number in 0..100 {
            assert_eq!(device.receive().payload[0], number);
        }
    }
    broker.check();
}

#[test]
fn a_queued_message_keeps_all_identifiers_of_many_overlapping_filters() {
    let mut daemon = Daemon::start("");
    let connect = Connect::new(5, "overlapping").persistent();
    let mut client = daemon.connect(&connect);
    for number in 0..64 {
        let levels = (0..6).map(|at| if number >> at & 1 == 1 { "+" } else { "a" });
        let properties = Properties::default().with_number(SUBSCRIPTION_ID, number + 1);
        client.subscribe_all(&[(&levels.collect::<Vec<_>>().join("/"), 1)], &properties);
    }
    client.disconnect();
    let mut publisher = daemon.client("publisher");
    publisher.publish(Publish::new("a/a/a/a/a/a", "all", 1));
    publisher.publish(Publish::new("b/a/a/a/a/a", "half", 1));

    // The second time, they are sent again.
    for _ in 0..2 {
        daemon.kill();
        daemon.launch("");
        let mut client = daemon.connect(&connect);
        for step in [1, 2] {
            let mut ids = client.next_publish().properties.numbers(SUBSCRIPTION_ID);
            ids.sort_unstable();
            assert!(ids.iter().copied().eq((step..=64).step_by(step as usize)), "{ids:?}");
        }
    }
}

#[test]
fn the_status_and_the_metrics_show_memory_by_use() {
    let broker = Budgeted::start();
    broker.daemon.client("camera").publish(Publish::new("t", vec![0; MIB], 1).retained());
    let memory = broker.memory();
    assert_eq!(memory["budget_bytes"], BUDGET_BYTES);
    assert_eq!(memory["uses"]["retained"].as_u64().unwrap() as usize / MIB, 1);
    assert_eq!(broker.api.metric("memory_budget_bytes") as usize, BUDGET_BYTES);
    assert_eq!(broker.api.metric("memory_used_bytes{use=\"retained\"}") as usize / MIB, 1);

    broker.daemon.configure("limits.memory_bytes = '1GiB'");
    broker.api.reload();
    wait_for("the new budget", || (broker.memory()["budget_bytes"] == 1 << 30).then_some(()));
}

#[test]
fn the_default_budget_is_at_most_half_of_the_machine() {
    let mut daemon = Daemon::prepare();
    let status = daemon.launch_with_admin(batonmq(), "").get("/status");
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap();
    let total_kib: u64 = meminfo.split_whitespace().nth(1).unwrap().parse().unwrap();
    let budget_bytes = status["memory"]["budget_bytes"].as_u64().unwrap();
    assert!((1..=total_kib * 512).contains(&budget_bytes), "{budget_bytes}");
}
