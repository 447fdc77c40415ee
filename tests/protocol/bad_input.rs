use super::common::*;
use wire::{field, packet};

/// What is wrong, the bytes, and the reason code that MQTT 5 has for it.
type Case = (&'static str, Vec<u8>, u8);

fn subscribe(version: u8, filter: &str, options: u8) -> Vec<u8> {
    wire::subscribe(version, 1, &[(filter, options)], &Properties::default())
}

fn bad_in_every_version(v: u8) -> Vec<Case> {
    let none = Properties::default();
    let publish = |topic: &str, qos| Publish::new(topic, "x", qos);
    let raw_topic = |topic: &[u8]| packet(0x30, &[field(topic), none.encode(v)].concat());
    vec![
        ("packet type 0", vec![0x00, 0], MALFORMED),
        ("five bytes of length", vec![0x30, 0xff, 0xff, 0xff, 0xff, 0x01], MALFORMED),
        ("declared length above the limit", vec![0x30, 0xff, 0xff, 0xff, 0x7f], 0x95),
        ("QoS 3", publish("t", 3).encode(v), MALFORMED),
        ("packet id 0", Publish { id: 0, ..publish("t", 1) }.encode(v), PROTOCOL_ERROR),
        ("empty topic", publish("", 0).encode(v), PROTOCOL_ERROR),
        ("+ in a topic", publish("a/+", 0).encode(v), 0x90),
        ("# in a topic", publish("a/#", 0).encode(v), 0x90),
        ("U+0000 in a topic", raw_topic(b"a\0b"), MALFORMED),
        ("surrogate in a topic", raw_topic(b"\xed\xa0\x80"), MALFORMED),
        ("overlong UTF-8 in a topic", raw_topic(b"\xc0\xaf"), MALFORMED),
        ("topic longer than its packet", packet(0x30, &[0, 9, b't']), MALFORMED),
        ("short PUBACK", packet(PUBACK, &[1]), MALFORMED),
        ("flags on PUBACK", wire::ack(0x41, 1), MALFORMED),
        ("no flags on PUBREL", wire::ack(0x60, 1), MALFORMED),
        ("no flags on SUBSCRIBE", [&[0x80], &subscribe(v, "t", 0)[1..]].concat(), MALFORMED),
        ("SUBSCRIBE without filters", wire::subscribe(v, 1, &[], &none), PROTOCOL_ERROR),
        ("UNSUBSCRIBE without filters", wire::unsubscribe(v, 1, &[]), PROTOCOL_ERROR),
        ("empty filter", subscribe(v, "", 0), MALFORMED),
        ("# that is not last", subscribe(v, "a/#/b", 0), MALFORMED),
        ("+ within a level", wire::unsubscribe(v, 1, &["a+"]), MALFORMED),
        ("share without a filter", subscribe(v, "$share/g", 0), MALFORMED),
        ("wildcard as a share name", subscribe(v, "$share/+/t", 0), MALFORMED),
        ("requested QoS 3", subscribe(v, "t", 3), PROTOCOL_ERROR),
        ("reserved subscription option", subscribe(v, "t", 0x40), MALFORMED),
        ("PINGREQ with a body", packet(0xc0, &[0]), MALFORMED),
        ("flags on DISCONNECT", vec![0xe1, 0], MALFORMED),
        ("CONNACK", packet(0x20, &[0, 0]), PROTOCOL_ERROR),
        ("SUBACK", packet(0x90, &[0, 1, 0]), PROTOCOL_ERROR),
        ("PINGRESP", vec![0xd0, 0], PROTOCOL_ERROR),
        ("AUTH out of the blue", packet(0xf0, &[0x19, 0]), PROTOCOL_ERROR),
    ]
}

fn bad_in_mqtt_5() -> Vec<Case> {
    let publish = || Publish::new("t", "x", 0);
    let with = |properties| Publish { properties, ..publish() }.encode(5);
    let none = Properties::default;
    let identifier_0 = none().with_number(SUBSCRIPTION_ID, 0);
    vec![
        ("DUP at QoS 0", Publish { dup: true, ..publish() }.encode(5), MALFORMED),
        ("padded length", vec![0xc0, 0x80, 0], MALFORMED),
        ("padded length of PUBLISH", vec![0x30, 0x84, 0, 0, 1, b't', 0], MALFORMED),
        ("padded length of properties", packet(0x30, &[0, 1, b't', 0x80, 0]), MALFORMED),
        ("padded length of properties in PUBACK", packet(PUBACK, &[0, 1, 0, 0x80, 0]), MALFORMED),
        ("padded property id", packet(0x30, &[0, 1, b't', 3, 0x81, 0, 1]), MALFORMED),
        ("padded identifier", packet(0x82, &[0, 1, 3, 0x0b, 0x81, 0, 0, 1, b't', 0]), MALFORMED),
        ("unknown property", with(none().with_bytes(0x7f, "")), MALFORMED),
        ("another packet's property", publish().with(SESSION_EXPIRY, 1).encode(5), MALFORMED),
        ("properties longer than their packet", packet(0x30, &[0, 1, b't', 9]), MALFORMED),
        (
            "content type that is not UTF-8",
            with(none().with_bytes(CONTENT_TYPE, [0xff])),
            MALFORMED,
        ),
        (
            "repeated property",
            publish().with(MESSAGE_EXPIRY, 1).with(MESSAGE_EXPIRY, 1).encode(5),
            PROTOCOL_ERROR,
        ),
        ("payload format 2", publish().with(PAYLOAD_FORMAT, 2).encode(5), PROTOCOL_ERROR),
        ("# as response topic", with(none().with_bytes(RESPONSE_TOPIC, "#")), PROTOCOL_ERROR),
        ("identifier in PUBLISH", publish().with(SUBSCRIPTION_ID, 1).encode(5), PROTOCOL_ERROR),
        ("identifier 0", wire::subscribe(5, 1, &[("t", 0)], &identifier_0), PROTOCOL_ERROR),
        ("Retain Handling 3", subscribe(5, "t", 0x30), PROTOCOL_ERROR),
        ("No Local on a share", subscribe(5, "$share/g/t", NO_LOCAL), PROTOCOL_ERROR),
        ("unknown code in PUBACK", packet(PUBACK, &[0, 1, 0x01]), PROTOCOL_ERROR),
        ("a server's code in DISCONNECT", packet(0xe0, &[0x8e]), PROTOCOL_ERROR),
    ]
}

/// Each case ends its connection alone, after what came before it and without what came behind.
fn assert_ends_connection(version: u8, cases: &[Case]) {
    let mut daemon = Daemon::start("");
    let mut observer = daemon.subscriber("observer", "status", 0);
    let status = |text| Publish::new("status", text, 0).encode(version);
    for (fault, bytes, code) in cases {
        let connect = Connect { client_id: (*fault).into(), ..device(version, "will") };
        let mut client = daemon.connect(&connect);
        client.send([status("before"), bytes.clone(), status("behind")].concat());
        assert_eq!(client.await_close(), disconnect_code(version, *code), "{fault}");
        assert_eq!(observer.texts(2), ["before", "will"], "{fault}");
    }
    observer.assert_served();
    drop(observer);
    daemon.stop();
    let log = daemon.log();
    for (fault, ..) in cases {
        let lines: Vec<_> =
            log.lines().filter(|line| line.contains(&format!("{fault:?}"))).collect();
        assert!(matches!(lines[..], [line] if line.contains("ended: ")), "{fault}: {lines:?}");
    }
}

#[test]
fn bad_packet_closes_an_mqtt_31_connection_with_one_log_line() {
    assert_ends_connection(3, &bad_in_every_version(3));
}

#[test]
fn bad_packet_closes_an_mqtt_311_connection_with_one_log_line() {
    let mut cases = bad_in_every_version(4);
    cases.push(("option of MQTT 5", subscribe(4, "t", NO_LOCAL), MALFORMED));
    cases.push(("DISCONNECT with a body", packet(0xe0, &[0]), MALFORMED));
    assert_ends_connection(4, &cases);
}

#[test]
fn bad_packet_gets_its_reason_code_in_mqtt_5() {
    assert_ends_connection(5, &[bad_in_every_version(5), bad_in_mqtt_5()].concat());
}

#[test]
fn mqtt_31_may_set_dup_on_subscribe() {
    let daemon = Daemon::start("");
    let mut client = daemon.connect(&Connect::new(3, "c"));
    client.send([&[0x8a], &subscribe(3, "t", 1)[1..]].concat());
    assert!(matches!(client.next(), Packet::SubAck { codes, .. } if codes == [1]));
}

#[test]
fn mqtt_311_may_pad_a_length_and_it_is_not_passed_on() {
    let daemon = Daemon::start("");
    let mut subscriber = daemon.subscriber("subscriber", "t", 0);
    daemon.connect(&Connect::new(4, "c")).send([0x30, 0x84, 0, 0, 1, b't', b'x']);
    let mut bytes = [0; 7];
    std::io::Read::read_exact(&mut subscriber.stream, &mut bytes).unwrap();
    assert_eq!(bytes, [0x30, 5, 0, 1, b't', 0, b'x']);
}

fn bad_connects(version: u8) -> Vec<Case> {
    const FLAGS_AT: usize = 9;
    let good = Connect::new(version, "c");
    let flagged = |connect: &Connect, flags: u8| {
        let mut bytes = connect.encode();
        bytes[FLAGS_AT] |= flags;
        bytes
    };
    let will_on = |topic| good.clone().will(Publish::new(topic, "", 0));
    let mut cases = vec![
        ("reserved flag", flagged(&good, 0x01), MALFORMED),
        ("will QoS without a will", flagged(&good, 0x08), MALFORMED),
        ("will retain without a will", flagged(&good, 0x20), MALFORMED),
        ("will QoS 3", flagged(&will_on("t"), 0x18), MALFORMED),
        ("missing user name", flagged(&good, 0x80), MALFORMED),
        ("U+0000 in the client id", Connect::new(version, "a\0").encode(), MALFORMED),
        ("bytes left over", packet(0x10, &[&good.encode()[2..], &[0]].concat()), MALFORMED),
        ("wildcard in the will", will_on("#").encode(), 0x90),
    ];
    if version == 5 {
        let zero = |id| good.clone().with(id, 0).encode();
        let bytes = good.encode();
        let padded = [&[0x10, bytes[1] | 0x80, 0], &bytes[2..]].concat();
        cases.push(("padded length", padded, MALFORMED));
        let padded =
            packet(0x10, &[&bytes[2..FLAGS_AT + 3], &[0x80], &bytes[FLAGS_AT + 3..]].concat());
        cases.push(("padded length of properties", padded, MALFORMED));
        cases.push(("Receive Maximum 0", zero(RECEIVE_MAXIMUM), PROTOCOL_ERROR));
        cases.push(("Maximum Packet Size 0", zero(MAXIMUM_PACKET_SIZE), PROTOCOL_ERROR));
    }
    cases
}

#[test]
fn bad_connect_gets_a_connack_only_in_mqtt_5_and_nothing_behind_it_is_handled() {
    let daemon = Daemon::start("");
    let mut incumbent = daemon.subscriber("c", "t", 0);
    for version in [4, 5] {
        for (fault, bytes, code) in bad_connects(version) {
            let mut client = Client::open(daemon.address(), version);
            client.send([bytes, Publish::new("t", fault, 0).encode(version)].concat());
            if version == 5 {
                let answer = client.next();
                assert!(
                    matches!(answer, Packet::ConnAck { code: c, .. } if c == code),
                    "{fault}: {answer:?}"
                );
            }
            assert_eq!(client.try_next(), None, "{fault}");
        }
    }
    incumbent.assert_served();
}

#[test]
fn other_protocols_are_closed_without_an_answer() {
    let daemon = Daemon::start("");
    let misnamed = packet(0x10, &[field("MQTX"), vec![4, 2, 0, 0, 0, 0]].concat());
    for bytes in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0x16, 3, 1, 2, 0], &misnamed] {
        let mut client = Client::open(daemon.address(), 4);
        client.send(bytes);
        assert_eq!(client.try_next(), None);
    }
    daemon.assert_serves();
}

#[test]
fn client_id_cannot_add_a_line_to_the_log() {
    let daemon = Daemon::start("mqtt.allow_control_characters = true");
    let mut client = daemon.client("a\nb\x1b[0m");
    client.send([0, 0]);
    assert!(daemon.await_log("malformed packet").contains(r#""a\nb\u{1b}[0m""#));
}

#[test]
fn declared_length_reserves_no_memory() {
    const CLIENTS: usize = 32;
    let daemon = Daemon::start("limits.packet_bytes = \"200MiB\"");
    let address_space_mib = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmSize:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() >> 10
    };
    let mut clients: Vec<_> = (0..CLIENTS).map(|n| daemon.client(&format!("c{n}"))).collect();
    let before = address_space_mib();
    for client in &mut clients {
        client.send([&wire::PINGREQ[..], &[0x30], &wire::varint(128 << 20), &field("t")].concat());
        assert_eq!(client.next(), Packet::PingResp);
    }
    assert!(address_space_mib() < before + CLIENTS * 128 / 4);
}

#[test]
fn mqtt_31_may_set_dup_on_pubrel() {
    let daemon = Daemon::start("");
    let mut client = daemon.connect(&Connect::new(3, "c"));
    client.send(Publish { id: 7, ..Publish::new("t", "x", 2) }.encode(3));
    client.await_ack(PUBREC, 7);
    client.send(wire::ack(0x6a, 7));
    assert_eq!(client.await_ack(PUBCOMP, 7), 0);
}

#[test]
fn broker_serves_on_after_every_first_byte_in_every_version() {
    let daemon = Daemon::start("");
    let mut observer = daemon.client("observer");
    for version in 3..=5 {
        for first in 0..=u8::MAX {
            for body in [&[][..], &[0, 1], &[0, 1, b't', 0, 1, 0]] {
                let mut client = daemon.connect(&Connect::new(version, "c"));
                client.send([&packet(first, body)[..], &wire::DISCONNECT].concat());
                client.await_close();
            }
        }
        observer.assert_served();
    }
}
