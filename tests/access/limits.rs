use super::common::*;
use crate::support::wire::{self, PUBACK};
use crate::support::{Client, Connect, Daemon, Packet, Publish, wait_for};
use std::time::{Duration, Instant};

/// The first listener has `keys`, and the second no limits.
fn limited(keys: &str) -> (Daemon, Client) {
    let daemon = Daemon::start(&format!("{LISTENER}{keys}\n{LISTENER}"));
    let free = Client::connect(daemon.addresses[1], &Connect::new(5, "free"));
    (daemon, free)
}

/// Forty messages of a little over 100 bytes.
fn burst() -> Vec<u8> {
    (0..40).flat_map(|n| Publish::new("t", [n; 100], 0).encode(5)).collect()
}

#[test]
fn a_client_over_its_rate_is_slowed_and_loses_nothing() {
    for rate in ["messages_per_second = 20", "bytes_per_second = 2000"] {
        let (daemon, mut free) = limited(&format!("limits.{rate}"));
        free.subscribe("t", 0);
        let started = Instant::now();
        let mut client = daemon.client("hasty");
        client.send(burst());

        for n in 0..40 {
            assert_eq!(free.receive().payload[0], n);
        }
        assert!(started.elapsed() > Duration::from_millis(900), "{rate}");
        assert!(client.ping().is_empty());
    }
}

#[test]
fn a_client_over_its_rate_can_be_disconnected() {
    for rate in ["messages_per_second = 1", "bytes_per_second = 110"] {
        let (daemon, _) = limited(&format!("limits = {{ {rate}, over_rate = 'disconnect' }}"));
        let mut client = daemon.client("hasty");
        assert!(may_publish(&mut client, "t"));
        client.send(burst());
        assert_eq!(client.await_close(), Some(RATE_TOO_HIGH), "{rate}");
    }
}

#[test]
fn a_packet_over_the_announced_size_ends_the_connection() {
    let (daemon, mut free) = limited("limits.packet_bytes = 100");
    let sized = |bytes: usize| Publish::new("t", vec![0; bytes - 6], 0).encode(5);
    let mut client = daemon.client("c");
    assert_eq!(client.properties.number(0x27), Some(100));

    client.send(sized(100));
    client.ping();
    client.send(sized(101));
    assert_eq!(client.await_close(), Some(TOO_LARGE));
    free.send(sized(101));
    free.ping();
}

#[test]
fn a_listener_cannot_raise_the_brokers_packet_size() {
    let config = format!("limits.packet_bytes = 200\n{LISTENER}limits.packet_bytes = '1MiB'");
    assert_eq!(Daemon::start(&config).client("c").properties.number(0x27), Some(200));
}

#[test]
fn no_more_than_the_window_is_in_flight() {
    let (daemon, _) = limited("limits.inflight = 2");
    let mut client = daemon.client("c");
    client.subscribe("t", 1);
    for n in 0..4 {
        client.publish(Publish::new("t", [n], 1));
    }

    let [first, _] = [0, 1].map(|_| client.next_publish());
    assert!(client.ping().is_empty());
    client.send(wire::ack(PUBACK, first.id));
    assert_eq!(client.next_publish().payload, [2]);
    assert!(client.ping().is_empty());
}

#[test]
fn a_queue_over_its_limit_keeps_the_newest() {
    for limit in ["queue_messages = 2", "queue_bytes = 2500"] {
        let limits = format!("limits = {{ inflight = 1, {limit} }}");
        let daemon = Daemon::start(&format!("queue.overflow = 'drop_oldest'\n{LISTENER}{limits}"));
        let mut client = daemon.client("c");
        client.subscribe("t", 1);
        for n in 0..6 {
            client.publish(Publish::new("t", [n; 1000], 1));
        }
        assert_eq!([0, 1, 2].map(|_| client.receive().payload[0]), [0, 4, 5], "{limit}");
    }
}

#[test]
fn connections_over_the_rate_wait_their_turn() {
    let (daemon, _) = limited("connections_per_second = 10");
    let started = Instant::now();
    let waiting = (0..25).map(|n| {
        let mut client = Client::open(daemon.address(), 5);
        client.send(Connect::new(5, &format!("c{n}")).encode());
        client
    });
    for mut client in waiting.collect::<Vec<_>>() {
        assert!(matches!(client.next(), Packet::ConnAck { code: 0, .. }));
    }
    assert!(started.elapsed() > Duration::from_secs(1));
}

#[test]
fn a_full_address_can_still_replace_its_own_connections() {
    let (daemon, _) = limited("connections_per_address = 2");
    let mut old = daemon.client("a");
    let other = daemon.client("b");
    let third = || connack_code(daemon.address(), &Connect::new(5, "c"));
    assert_eq!(third(), QUOTA_EXCEEDED);

    let _new = daemon.client("a");
    assert_eq!(old.await_close(), Some(TAKEN_OVER));
    assert_eq!(third(), QUOTA_EXCEEDED);

    other.disconnect();
    wait_for("the connection slot to be free", || (third() == 0).then_some(()));
}

#[test]
fn refused_logins_take_no_connection_slots_and_addresses_count_apart() {
    let mut daemon = with_users();
    let keys = "connections_per_address = 1\nproxy_protocol = true";
    daemon.launch(&format!("{PASSWORDS}{LISTENER}{keys}"));
    let from = |source, name, id| remote(daemon.address(), source, &user(name, id));

    assert_eq!(from("192.0.2.1", "eve", "a").err(), Some(BAD_LOGIN));
    let _seated = from("192.0.2.1", "ann", "b").unwrap();
    assert_eq!(from("192.0.2.1", "ann", "c").err(), Some(QUOTA_EXCEEDED));
    assert!(from("192.0.2.2", "ann", "c").is_ok());
}

#[test]
fn a_limit_of_zero_or_an_unknown_one_stops_the_start() {
    for key in ["limits.inflight = 0", "limits.bytes_per_second = 0", "limits.rate = 5"] {
        refusal_to_start(&mut Daemon::prepare(), &format!("{LISTENER}{key}"));
    }
}
