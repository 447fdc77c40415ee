//! How bytes are cut up and ended makes no difference.

use super::common::*;
use std::net::Shutdown;

/// A whole visit in which the client waits for no answer.
fn visit(version: u8) -> Vec<u8> {
    let packets = [
        Connect::new(version, "visitor").encode(),
        wire::subscribe(version, 1, &[("t", 0)], &Properties::default()),
        Publish::new("t", [7; 130], 1).encode(version),
        wire::PINGREQ.into(),
    ];
    packets.concat()
}

#[track_caller]
fn assert_answered(client: &mut Client) {
    assert!(matches!(client.next(), Packet::ConnAck { code: 0, .. }));
    assert!(matches!(client.next(), Packet::SubAck { id: 1, .. }));
    assert_eq!(client.receive().payload, [7; 130]);
    assert_eq!(client.await_ack(PUBACK, 1), 0);
    assert_eq!(client.next(), Packet::PingResp);
}

#[test]
fn packets_may_be_pipelined_behind_connect_and_split_anywhere() {
    let daemon = Daemon::start("");
    let mut bystander = daemon.client("bystander");
    for version in VERSIONS {
        let bytes = visit(version);
        for at in 0..bytes.len() {
            let mut client = Client::open(daemon.address(), version);
            client.send(&bytes[..at]);
            // A round trip gives the broker the time to read the first part alone.
            bystander.ping();
            client.send(&bytes[at..]);
            assert_answered(&mut client);
        }
    }
}

#[test]
fn packets_may_come_a_byte_at_a_time() {
    let daemon = Daemon::start("");
    let mut bystander = daemon.client("bystander");
    let mut client = Client::open(daemon.address(), 5);
    for byte in visit(5) {
        client.send([byte]);
        bystander.ping();
    }
    assert_answered(&mut client);
}

#[test]
fn client_that_closes_its_own_side_still_gets_its_answers() {
    let daemon = Daemon::start("");
    for version in VERSIONS.repeat(5) {
        let mut client = Client::open(daemon.address(), version);
        client.send(visit(version));
        client.stream.shutdown(Shutdown::Write).unwrap();
        assert_answered(&mut client);
        assert_eq!(client.await_close(), None);
    }
}

#[test]
fn half_closed_client_gets_the_answers_that_waited_for_the_disk() {
    let daemon = Daemon::start("");
    let mut client = Client::open(daemon.address(), 5);
    let publish = Publish::new("t", "x", 1).retained();
    client.send([Connect::new(5, "c").persistent().encode(), publish.encode(5)].concat());
    client.stream.shutdown(Shutdown::Write).unwrap();
    assert!(matches!(client.next(), Packet::ConnAck { code: 0, .. }));
    client.await_ack(PUBACK, 1);
}

#[test]
fn client_that_sends_and_closes_without_reading_is_heard_to_its_disconnect() {
    let daemon = Daemon::start("");
    let mut observer = daemon.observer();
    for _ in 0..20 {
        let publish = Publish::new("status", "reading", 0).encode(4);
        let bytes = [device(4, "will").encode(), publish, wire::DISCONNECT.into()];
        Client::open(daemon.address(), 4).send(bytes.concat());
        assert_eq!(observer.presence_events(3), ["connected", "reading", "disconnected normal"]);
    }
}

#[test]
fn packet_cut_short_by_a_close_is_not_delivered() {
    let daemon = Daemon::start("");
    let mut observer = daemon.observer();
    daemon
        .connect(&device(4, "will"))
        .send(&Publish::new("status", "unfinished", 0).encode(4)[..14]);
    assert_eq!(observer.presence_events(3), ["connected", "will", "disconnected tcp_closed"]);
}

#[test]
fn packet_of_the_largest_size_arrives_whole() {
    let daemon = Daemon::start("");
    let mut subscriber = daemon.subscriber("subscriber", "t", 1);
    let mut payload = b"0123456789abcdefg".repeat(1 << 20);
    payload.truncate((16 << 20) - 11);
    assert_eq!(Publish::new("t", &payload, 1).encode(5).len(), 16 << 20);
    daemon.client("publisher").publish_to("t", &payload, 1);
    assert!(subscriber.receive().payload == payload);
}
