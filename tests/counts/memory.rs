//! Heap bytes that the shards hold for clients. The allocator's overhead and the sockets are not in
//! it.

use crate::assert_at_most;
use crate::harness::{Harness, Traffic, device, device_topic, message};
use crate::wire::Connect;
use allocation_counter::measure;
use std::ops::Range;

/// Tables double, so this is a size at which they are nearly full.
const CLIENTS: usize = 7000;
const WAVE: usize = 100;

/// Returns the bytes that this took.
fn connect_devices(harness: &mut Harness, numbers: Range<usize>) -> i64 {
    let devices: Vec<_> = numbers.map(device).collect();
    harness.accepted.reserve(devices.len());
    let counted = measure(|| {
        for wave in devices.chunks(WAVE) {
            for (client_id, opening_packets) in wave.iter() {
                harness.dial(client_id, opening_packets);
            }
            harness.settle();
        }
    });
    assert_eq!(harness.shared.stats().connections, harness.accepted.len() as u64);
    counted.bytes_current
}

fn hang_up_all(harness: &mut Harness) {
    while !harness.accepted.is_empty() {
        for _ in 0..WAVE {
            if let Some(place) = harness.accepted.pop() {
                harness.hang_up(place);
            }
        }
        harness.settle();
    }
    assert_eq!(harness.shared.stats().sessions, 0);
}

#[test]
fn an_idle_subscribed_client_is_small() {
    let bytes = connect_devices(&mut Harness::stored(1), 0..CLIENTS);
    assert_at_most("bytes for each client", bytes as f64 / CLIENTS as f64, 600.0);
}

#[test]
fn a_client_that_was_busy_keeps_no_buffer() {
    let mut harness = Harness::stored(1);
    connect_devices(&mut harness, 0..CLIENTS);
    let messages = (0..CLIENTS).map(|number| message(&device_topic(number), 1));
    let mut traffic =
        Traffic::new(harness).publisher(&Connect::new(4, "publisher"), WAVE, messages);
    traffic.step();
    let kept = measure(|| {
        traffic.run((CLIENTS - WAVE) as u64);
    })
    .bytes_current;
    assert_at_most("more bytes for each client", kept as f64 / CLIENTS as f64, 2.0);
}

#[test]
fn clients_that_have_gone_leave_only_their_history() {
    let mut harness = Harness::stored(1);
    connect_devices(&mut harness, 0..CLIENTS);
    hang_up_all(&mut harness);
    let taken = connect_devices(&mut harness, CLIENTS..2 * CLIENTS);
    let kept = taken + measure(|| hang_up_all(&mut harness)).bytes_current;
    assert_at_most("bytes for each client", kept as f64 / CLIENTS as f64, 380.0);
}

#[test]
fn tables_shrink_after_a_burst_of_clients() {
    let mut harness = Harness::stored(1);
    let taken = connect_devices(&mut harness, 0..CLIENTS);
    let gone = measure(|| {
        hang_up_all(&mut harness);
        harness.pass(30);
    });
    let history = harness.shared.counters[0].history_bytes.get() as i64;
    let kept = taken + gone.bytes_current - history;
    assert_at_most("bytes for each client, beside its history", kept as f64 / CLIENTS as f64, 20.0);
}
