//! No packet exceeds the client's Maximum Packet Size.

use super::common::*;
use std::io::Read;
use std::net::Shutdown;

fn limited(client_id: &str, size: u32) -> Connect {
    Connect::new(5, client_id).with(MAXIMUM_PACKET_SIZE, size)
}

/// Sends the bytes, and returns all that comes back, having checked each packet's size.
#[track_caller]
fn answers(daemon: &Daemon, size: u32, bytes: &[Vec<u8>]) -> Vec<Packet> {
    let mut client = Client::open(daemon.address(), 5);
    client.send(bytes.concat());
    client.stream.shutdown(Shutdown::Write).unwrap();
    let mut input = Vec::new();
    client.stream.read_to_end(&mut input).unwrap();
    let mut rest = &input[..];
    let mut packets = Vec::new();
    while !rest.is_empty() {
        let before = rest.len();
        let packet = Packet::take(&mut rest, 5).unwrap();
        assert!(before - rest.len() <= size as usize, "{packet:?} exceeds {size} bytes");
        packets.push(packet);
    }
    packets
}

#[test]
fn whole_conversation_fits_any_limit_that_a_connack_fits() {
    let daemon = Daemon::start("limits.refused_filters = ['#']");
    for size in 1..70 {
        let packets = answers(
            &daemon,
            size,
            &[
                limited("c", size).encode(),
                Publish::new("$SYS/forbidden", "", 1).encode(5),
                wire::ack(PUBREL, 9),
                wire::PINGREQ.into(),
                wire::subscribe(5, 1, &[("#", 0)], &Properties::default()),
                wire::unsubscribe(5, 2, &["a"]),
                vec![0, 0],
            ],
        );
        let (count, last_code) = match size {
            ..5 => (0, None),
            5 => (5, Some(TOO_LARGE)),
            _ => (7, Some(0x81)),
        };
        let code = packets.last().map(|last| match last {
            Packet::Disconnect { code, .. } => *code,
            other => panic!("{other:?}"),
        });
        assert_eq!((packets.len(), code), (count, last_code), "{size}: {packets:?}");
    }
}

#[test]
fn connack_that_cannot_fit_refuses_the_client_and_takes_nothing_over() {
    let daemon = Daemon::start("mqtt.session_expiry_max = '1h'");
    let mut incumbent = daemon.client("c");
    let with_method = |size| {
        let connect = limited("c", size);
        Connect { properties: connect.properties.with_bytes(AUTH_METHOD, "unknown"), ..connect }
    };
    assert_eq!(daemon.refusal(&limited("", 28)), Some(TOO_LARGE));
    assert_eq!(daemon.refusal(&limited("c", 9).persistent()), Some(TOO_LARGE));
    assert_eq!(answers(&daemon, 4, &[limited("c", 4).encode()]), []);
    assert_eq!(answers(&daemon, 5, &[with_method(5).encode()]).len(), 1);
    incumbent.assert_served();

    let assigned = daemon.connect(&limited("", 29)).properties;
    assert_eq!((assigned.0.len(), assigned.text(ASSIGNED_CLIENT_ID).map(str::len)), (1, Some(21)));
}

#[test]
fn refusal_of_a_malformed_connect_keeps_to_its_limit() {
    let daemon = Daemon::start("");
    let unknown = Properties::default().with_bytes(0x7f, "");
    for connect in [
        limited("c", 10).will(Publish::new("#", "", 0)),
        Connect::new(5, "c").with(RECEIVE_MAXIMUM, 0).with(MAXIMUM_PACKET_SIZE, 10),
        Connect { properties: unknown, ..Connect::new(5, "c") }.with(MAXIMUM_PACKET_SIZE, 10),
    ] {
        let packets = answers(&daemon, 10, &[connect.encode()]);
        assert!(matches!(packets[..], [Packet::ConnAck { code: 0x80.., .. }]), "{packets:?}");
    }
}

#[test]
fn request_whose_answer_cannot_fit_ends_the_connection_and_changes_nothing() {
    let daemon = Daemon::start("");
    let connect = limited("c", 30).persistent();
    let names = numbers(0..26);
    let filters: Vec<_> = names.iter().map(|name| (name.as_str(), 1)).collect();
    let none = Properties::default();
    let mut client = daemon.connect(&connect);
    assert_eq!(client.subscribe_all(&filters[..25], &none), [1; 25]);
    client.send(wire::subscribe(5, 1, &filters, &none));
    assert_eq!(client.await_close(), Some(TOO_LARGE));

    let mut client = daemon.connect(&connect);
    client.send(wire::unsubscribe(5, 1, &["0"; 26]));
    assert_eq!(client.await_close(), Some(TOO_LARGE));
    assert_eq!(daemon.connect(&connect).unsubscribe(&["0", "25"]), [0, 0x11]);
}

#[test]
fn client_that_could_not_be_told_receive_maximum_is_not_held_to_it() {
    let daemon = Daemon::start("mqtt.receive_maximum = 2");
    let mut client = daemon.connect(&limited("c", 7));
    assert_eq!(client.properties, Properties::default());
    for id in 1..=5 {
        client.send(Publish { id, ..Publish::new("t", "", 2) }.encode(5));
        client.await_ack(PUBREC, id);
    }
}
