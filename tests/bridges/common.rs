pub use crate::support::codes::*;

use crate::support::wire::{self, PUBACK, PUBCOMP, PUBREC, PUBREL};
use crate::support::{Client, Connect, Daemon, Packet, Publish};
use serde_json::Value;
use std::net::SocketAddr;
use std::ops::Range;

pub const STATE: &str = "$SYS/broker/connection/batonmq.b/state";

/// Returns the settings of the bridge `b`. `keys` are lines of its table, and `topics` are as
/// Mosquitto's `topic` lines.
pub fn bridge(remote: SocketAddr, keys: &str, topics: &[&str]) -> String {
    let mut text = format!(
        "[[bridge]]\nname = 'b'\nurls = ['mqtt://{remote}']\n\
         reconnect_min = '10ms'\nreconnect_max = '40ms'\n{keys}\n"
    );
    for topic in topics {
        text += "[[bridge.topic]]\n";
        let keys = ["filter", "direction", "qos", "local_prefix", "remote_prefix"];
        for (key, word) in keys.into_iter().zip(topic.split(' ')) {
            let quote = if key == "qos" { "" } else { "'" };
            text += &format!("{key} = {quote}{word}{quote}\n");
        }
    }
    text
}

/// Starts a broker, and waits until its bridge is up.
pub fn start_bridged(config: &str) -> Daemon {
    let daemon = Daemon::start(config);
    await_retained(daemon.address(), STATE, "1");
    daemon
}

#[track_caller]
pub fn await_retained(broker: SocketAddr, topic: &str, wanted: &str) {
    let mut watcher = listen(broker, topic, 0);
    while watcher.receive().text() != wanted {}
}

#[track_caller]
pub fn listen(broker: SocketAddr, filter: &str, options: u8) -> Client {
    let mut client = Client::connect(broker, &Connect::new(5, ""));
    assert_eq!(client.subscribe(filter, options), options & 3);
    client
}

/// Settings for an admin port.
pub const ADMIN: &str = "[admin]\naddress = '127.0.0.1:0'\n";

/// Returns the first bridge's status once it has these fields.
#[track_caller]
pub fn await_status(daemon: &Daemon, wanted: Value) -> Value {
    daemon.api().await_first_item("/bridges", &wanted)
}

pub fn keeper(broker: SocketAddr) -> Client {
    Client::connect(broker, &Connect::new(4, "keeper").persistent())
}

#[track_caller]
pub fn publish(broker: SocketAddr, message: Publish) {
    let mut client = Client::connect(broker, &Connect::new(5, ""));
    assert!(client.publish(message) < 0x80);
    client.ping();
}

/// Returns when the broker has acknowledged them all.
pub fn publish_numbers(broker: SocketAddr, topic: &str, qos: u8, numbers: Range<u32>) {
    let mut client = Client::connect(broker, &Connect::new(4, ""));
    // Mosquitto takes 20 at a time.
    for batch in numbers.collect::<Vec<_>>().chunks(if qos == 2 { 10 } else { 200 }) {
        let ids = 1..=batch.len() as u16;
        let packet = |(id, n): (u16, &u32)| {
            Publish { id, ..Publish::new(topic, n.to_string(), qos) }.encode(4)
        };
        client.send(ids.clone().zip(batch).flat_map(packet).collect::<Vec<_>>());
        for id in ids.clone() {
            client.await_ack(if qos == 1 { PUBACK } else { PUBREC }, id);
        }
        if qos == 2 {
            client.send(ids.clone().flat_map(|id| wire::ack(PUBREL, id)).collect::<Vec<_>>());
            for id in ids {
                client.await_ack(PUBCOMP, id);
            }
        }
    }
}

/// Returns the payloads as they come, up to the first `last`.
#[track_caller]
pub fn numbers_until(client: &mut Client, last: u32) -> Vec<u32> {
    let mut numbers = Vec::new();
    while numbers.last() != Some(&last) {
        match client.next() {
            Packet::Publish(message) => {
                numbers.push(message.text().parse().unwrap());
                client.send(wire::ack(if message.qos == 1 { PUBACK } else { PUBREC }, message.id));
            }
            Packet::Ack { kind: PUBREL, id, .. } => client.send(wire::ack(PUBCOMP, id)),
            other => panic!("{other:?}"),
        }
    }
    numbers
}

/// Asserts that all numbers came, each first in its turn. Only QoS 1 may repeat one.
#[track_caller]
pub fn assert_complete(numbers: &[u32], wanted: Range<u32>, qos: u8) {
    let mut next = wanted.start;
    for &number in numbers {
        assert!(number == next || (number < next && qos == 1), "{number} came, and {next} was due");
        next = next.max(number + 1);
    }
    assert_eq!(next, wanted.end);
}

/// Returns the next message as `topic payload`, with ` retained` if it is.
#[track_caller]
pub fn next_line(client: &mut Client) -> String {
    let message = client.receive();
    format!("{} {}{}", message.topic, message.text(), if message.retain { " retained" } else { "" })
}
