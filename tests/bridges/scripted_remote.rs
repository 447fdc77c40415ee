//! Remotes that do what Mosquitto cannot be made to.

use super::common::*;
use crate::support::wire::{self, PUBACK, PUBCOMP, PUBREC, PUBREL};
use crate::support::{Daemon, Publish, ScriptedBroker};
use std::collections::BTreeSet;

#[test]
fn a_message_refused_for_now_comes_again_without_those_that_were_taken() {
    let (listener, address) = ScriptedBroker::listen();
    let local = Daemon::start(&bridge(address, "version = '5'\nstate = 'off'", &["t out"]));
    publish_numbers(local.address(), "t", 1, 0..2);
    let answer = |remote: &mut ScriptedBroker, text: u8, code: u8| {
        let (first, body) = remote.next().unwrap();
        assert_eq!((first & 0xf7, body.last()), (0x32, Some(&text)));
        remote.send([PUBACK, 3, body[3], body[4], code]);
    };
    // More often than a message that closes the connection is tried.
    for (round, code) in [0x97, 0x80, 0x83].repeat(3).into_iter().enumerate() {
        let mut remote = ScriptedBroker::accept(&listener, round > 0);
        answer(&mut remote, b'0', code);
        if round == 0 {
            answer(&mut remote, b'1', 0);
        }
        remote.expect(wire::DISCONNECT[0]);
    }
    local.await_log("refuses a message for now: quota exceeded (0x97)");
    let mut remote = ScriptedBroker::accept(&listener, true);
    answer(&mut remote, b'0', 0);
    publish_numbers(local.address(), "t", 1, 2..3);
    answer(&mut remote, b'2', 0);
    assert!(!local.log().contains("dropped a message"));
}

#[test]
fn a_qos_2_backlog_that_is_sent_without_a_window_gets_through() {
    let (listener, address) = ScriptedBroker::listen();
    let config = bridge(address, "state = 'off'", &["t in 2"]);
    let local = Daemon::start(&format!("mqtt.receive_maximum = 16\n{config}"));
    let mut unfinished: BTreeSet<u16> = (1..=160).collect();
    for dup in [false, true] {
        let mut remote = ScriptedBroker::accept(&listener, dup);
        if !dup {
            remote.grant();
        }
        for &id in &unfinished {
            remote.send(Publish { id, dup, ..Publish::new("t", vec![0; 512 << 10], 2) }.encode(4));
        }
        while let Some((kind @ (PUBREC | PUBCOMP), body)) = remote.next() {
            let id = u16::from_be_bytes([body[0], body[1]]);
            match kind {
                PUBREC => remote.send(wire::ack(PUBREL, id)),
                _ => assert_eq!(unfinished.pop_first(), Some(id)),
            }
            if unfinished.is_empty() {
                break;
            }
        }
    }
    assert!(unfinished.is_empty(), "{unfinished:?}");
    local.await_log("it sent more than can wait here");
}

#[test]
fn a_remote_that_sends_and_never_reads_is_left() {
    let (listener, address) = ScriptedBroker::listen();
    let local = Daemon::start(&bridge(address, "state = 'off'", &["t out"]));
    ScriptedBroker::accept(&listener, false).flood(&Publish::new("u", "", 1).encode(4));
    local.await_log("does not read the answers");
}

#[test]
fn a_stale_qos_2_id_at_the_remote_is_cleared_also_after_a_restart() {
    let (listener, address) = ScriptedBroker::listen();
    let keys = "state = 'off'";
    let (_silent, elsewhere) = ScriptedBroker::listen();
    let mut local = Daemon::start(&bridge(elsewhere, keys, &["t out 2"]));
    local.stop();
    local.launch(&bridge(address, keys, &["t out 2"]));
    let mut remote = ScriptedBroker::accept(&listener, true);
    publish(local.address(), Publish::new("t", "new", 2));
    let cleared = remote.expect(PUBREL);
    assert_eq!(remote.expect(0x34)[3..5], cleared);
}
