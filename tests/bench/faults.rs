//! One corrupted delivery fails a run, with its cause.

use super::{BRIEF, assert_fails, figures, number};
use crate::support::wire::PUBACK;
use crate::support::{Daemon, Relay};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

const FLOWS: [&str; 6] = [
    "flow --clients 3",
    "flow --clients 3 --qos 1 --mqtt 5",
    "flow --clients 3 --rate 3000 --no-spin",
    "flow --shape fan-out --clients 3",
    "flow --shape fan-in --clients 3 --topics 100",
    "flow --shape shared --clients 1 --groups 2 --members 2",
];
const OTHERS: [&str; 4] = [
    "backlog --clients 2 --messages 100",
    "retained --topics 100",
    "idle --clients 5 --seconds 0",
    "storm --clients 2 --seconds 0.2",
];

#[derive(Clone, Copy, Debug)]
enum Fault {
    None,
    Lose,
    Repeat,
    /// Delivers the message after the next one on its connection.
    Delay,
    ChangePayload,
    ChangeTopic,
    FlipRetain,
    HangUp,
    /// Holds up a PUBACK. The other faults apply to a PUBLISH.
    Stall(Duration),
}

/// Starts a relay that lets `skipped` of the broker's deliveries pass, and applies `fault` to the
/// next.
fn faulty_relay(daemon: &Daemon, fault: Fault, skipped: u32) -> Relay {
    let relay = Relay::to(daemon.address());
    let seen = Arc::new(AtomicU32::new(0));
    relay.filter_packets(move || {
        let seen = seen.clone();
        let mut delayed = Vec::new();
        Box::new(move |packet| {
            let is_publish = packet[0] >> 4 == 3;
            let is_eligible =
                if matches!(fault, Fault::Stall(_)) { packet[0] == PUBACK } else { is_publish };
            let is_target = is_eligible && seen.fetch_add(1, Relaxed) == skipped;
            match if is_target { fault } else { Fault::None } {
                Fault::None if is_publish => packet.append(&mut delayed),
                Fault::None => {}
                Fault::Lose => packet.clear(),
                Fault::Repeat => packet.extend_from_within(..),
                Fault::Delay => delayed.append(packet),
                Fault::ChangePayload => *packet.last_mut().unwrap() ^= 1,
                Fault::ChangeTopic => packet[4] = b'X',
                Fault::FlipRetain => packet[0] ^= 1,
                Fault::HangUp => return ControlFlow::Break(()),
                Fault::Stall(time) => thread::sleep(time),
            }
            ControlFlow::Continue(())
        })
    });
    relay
}

/// The first delivery is corrupted, since there is one however slow the machine.
fn expect(fault: Fault, cause: &str, others: &[&str]) {
    let daemon = Daemon::start("");
    // Only silence shows a loss.
    let timeout = if matches!(fault, Fault::Lose) { 4 } else { 60 };
    let flows = FLOWS.iter().map(|flow| format!("{flow} {BRIEF}"));
    thread::scope(|scope| {
        for load in flows.chain(others.iter().map(|&load| load.into())) {
            let relay = faulty_relay(&daemon, fault, 0);
            let arguments = format!("{load} --timeout {timeout}");
            scope.spawn(move || assert_fails(&relay.url(), &arguments, cause));
        }
    });
}

#[test]
fn a_relay_without_a_fault_passes() {
    let daemon = Daemon::start("");
    let relay = faulty_relay(&daemon, Fault::None, 0);
    let url = relay.url();
    for flow in FLOWS.iter() {
        figures(&url, &format!("{flow} {BRIEF}"));
    }
    for load in OTHERS.iter() {
        figures(&url, load);
    }
}

#[test]
fn a_loss_is_caught() {
    expect(Fault::Lose, "lost", &OTHERS);
}

#[test]
fn a_repeat_is_caught() {
    expect(Fault::Repeat, "repeated: ", &OTHERS);
}

#[test]
fn a_changed_order_is_caught() {
    expect(Fault::Delay, "reordered: ", &OTHERS[..1]);
}

#[test]
fn a_changed_payload_is_caught() {
    expect(Fault::ChangePayload, "corrupt: ", &OTHERS);
}

#[test]
fn a_changed_topic_is_caught() {
    expect(Fault::ChangeTopic, "corrupt: the topic", &OTHERS);
}

#[test]
fn a_wrong_retain_flag_is_caught() {
    expect(Fault::FlipRetain, "retain flag", &OTHERS[..2]);
}

#[test]
fn a_dropped_connection_is_caught() {
    expect(Fault::HangUp, "batonmq: client b", &OTHERS);
}

#[test]
fn a_repeat_of_the_very_last_message_is_caught() {
    let daemon = Daemon::start("");
    let relay = faulty_relay(&daemon, Fault::Repeat, 99);
    let url = relay.url();
    assert_fails(&url, "backlog --clients 1 --messages 100", "repeated: message 99 of publisher 0");
}

#[test]
fn a_stall_is_charged_to_the_messages_that_could_not_be_sent() {
    let daemon = Daemon::start("mqtt.receive_maximum = 1");
    let relay = faulty_relay(&daemon, Fault::Stall(Duration::from_millis(600)), 0);
    let url = relay.url();
    let found = figures(&url, &format!("flow --clients 1 --mqtt 5 --qos 1 --rate 200 {BRIEF}"));
    assert_eq!(found["checked"], 20);
    assert!(number(&found, "latency_p50_us") >= 500_000.0, "{found}");
}
