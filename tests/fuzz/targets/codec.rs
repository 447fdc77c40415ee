//! MQTT packets. Each is read as a CONNECT, as a client's packet and as a server's, and what is
//! accepted is written and read again.
//!
//! The first byte of the input picks the version, and the packets follow.

use batonmq::internals::{Ack, AckKind, ConnAck, Connect, Encoder, ForwardedProperty, Frame};
use batonmq::internals::{LastWill, MessageProperties, MessageRef, OutPublish, PINGREQ, Packet};
use batonmq::internals::{PacketId, Publish, QoS, ReasonCode, RetainHandling, ServerPacket};
use batonmq::internals::{SubscriptionOptions, TopicName, Version};
use batonmq::internals::{remove_packets, without_disallowed};
use std::num::NonZeroU32;

const VERSIONS: [Version; 3] = [Version::V31, Version::V311, Version::V5];

pub fn run(input: &[u8]) -> bool {
    let Some((&choice, mut rest)) = input.split_first() else { return false };
    let version = VERSIONS[usize::from(choice) % VERSIONS.len()];
    check_refusal(rest);
    let mut without_pings = rest.to_vec();
    let pings = remove_packets(&mut without_pings, PINGREQ);
    assert_eq!(without_pings.len() + pings * PINGREQ.len(), rest.len());

    let mut is_accepted = true;
    while let Ok(Some(frame)) = Frame::split(rest, u32::MAX) {
        assert!(matches!(Frame::split(&rest[..frame.size - 1], u32::MAX), Ok(None)));
        assert!(Frame::split(rest, frame.size as u32 - 1).is_err());
        if let Some((plain, _)) = Ack::split_plain(rest) {
            assert!(matches!(Packet::decode(frame, version), Ok(Packet::Ack(ack)) if ack == plain));
        }
        let connect = Connect::decode(frame).map(|connect| check_connect(&connect));
        let request = Packet::decode(frame, version).map(|it| check_request(it, frame, version));
        let response = ServerPacket::decode(frame, version).map(|it| check_response(it, version));
        is_accepted &= connect.is_ok() || request.is_ok() || response.is_ok();
        Publish::peek_flow(frame);
        rest = &rest[frame.size..];
    }
    is_accepted && rest.is_empty()
}

/// Returns the frame of exactly one packet.
fn whole(bytes: &[u8]) -> Frame<'_> {
    let frame = Frame::split(bytes, u32::MAX).unwrap().unwrap();
    assert_eq!(frame.size, bytes.len());
    frame
}

/// Refuses a CONNECT that may be malformed or incomplete, as the broker does.
fn check_refusal(bytes: &[u8]) {
    let Some(version) = Connect::peek_version(bytes) else { return };
    let mut out = Vec::new();
    Encoder::new(version).for_refusal(bytes).refusal(&mut out, ReasonCode::BANNED, "a reason");
    if !out.is_empty() {
        ServerPacket::decode(whole(&out), version).unwrap();
    }
    if let Ok(Some(frame)) = Frame::split(bytes, u32::MAX)
        && let Ok(connect) = Connect::decode(frame)
    {
        assert_eq!(connect.version, version);
        assert!(out.len() <= connect.maximum_packet_size as usize);
    }
}

fn check_connect(connect: &Connect) {
    let mut out = Vec::new();
    connect.encode(&mut out);
    assert!(connect_fields(&Connect::decode(whole(&out)).unwrap()) == connect_fields(connect));
    if let Some(will) = &connect.will {
        will.disallowed_text();
        check_properties(&forwarded(will.properties));
    }

    let encoder = Encoder::for_client(connect);
    let connack = ConnAck {
        receive_maximum: 1,
        maximum_packet_size: 1,
        assigned_client_id: Some(connect.client_id),
        auth: connect.auth_method.zip(connect.auth_data),
        ..ConnAck::default()
    };
    if encoder.accepts_connack(&connack) {
        out.clear();
        encoder.connack(&mut out, &connack);
        assert!(out.len() <= connect.maximum_packet_size as usize);
        ServerPacket::decode(whole(&out), connect.version).unwrap();
    }
}

fn connect_fields<'a>(it: &Connect<'a>) -> impl PartialEq + use<'a> {
    let will = it.will.map(|it| {
        let properties = (forwarded(it.properties), it.properties.expiry_s);
        (it.topic, it.payload, it.qos, it.retain, it.delay_s, properties)
    });
    (
        (it.version, it.is_bridge, it.clean_start, it.keep_alive_s, it.client_id, will),
        (it.username, it.password, it.auth_method, it.auth_data, it.session_expiry_s),
        (it.receive_maximum, it.maximum_packet_size, it.topic_alias_maximum, it.wants_problem_info),
    )
}

fn check_request(packet: Packet, frame: Frame, version: Version) {
    let encoder = Encoder::new(version);
    let mut out = Vec::new();
    match packet {
        Packet::Publish(publish) => {
            assert_eq!(Publish::peek_flow(frame), Some((publish.qos, publish.id)));
            check_publish(publish, version);
        }
        Packet::Ack(ack) => check_ack(ack, version),
        Packet::Subscribe(subscribe) => {
            let requests: Vec<_> = subscribe.requests().collect();
            let texts: Vec<_> = requests.iter().map(|it| (it.0.as_str(), it.1, it.2)).collect();
            encoder.subscribe(&mut out, subscribe.id, &texts);
            let Ok(Packet::Subscribe(again)) = Packet::decode(whole(&out), version) else {
                panic!("{out:?} is no SUBSCRIBE");
            };
            assert_eq!((again.id, again.requests().collect()), (subscribe.id, requests));
        }
        Packet::Unsubscribe(unsubscribe) => {
            let filters: Vec<_> = unsubscribe.filters().map(|filter| filter.as_str()).collect();
            encoder.unsubscribe(&mut out, unsubscribe.id, &filters);
            let Ok(Packet::Unsubscribe(again)) = Packet::decode(whole(&out), version) else {
                panic!("{out:?} is no UNSUBSCRIBE");
            };
            assert!(again.filters().eq(unsubscribe.filters()));
        }
        Packet::Auth(auth) => {
            let Some(method) = auth.method else { return };
            encoder.auth(&mut out, auth.code, method, auth.data);
            let again = Packet::decode(whole(&out), version);
            assert!(matches!(again, Ok(Packet::Auth(again)) if again == auth));
        }
        Packet::PingReq | Packet::Disconnect(_) => {}
    }
}

fn check_response(packet: ServerPacket, version: Version) {
    match packet {
        ServerPacket::Publish(publish) => check_publish(publish, version),
        ServerPacket::Ack(ack) => check_ack(ack, version),
        ServerPacket::Disconnect(code, Some(reason)) if version == Version::V5 => {
            let mut out = Vec::new();
            Encoder::new(version).disconnect(&mut out, code, reason);
            let Ok(ServerPacket::Disconnect(again, text)) =
                ServerPacket::decode(whole(&out), version)
            else {
                panic!("{out:?} is no DISCONNECT");
            };
            assert_eq!((again, text), (code, Some(reason)));
        }
        _ => {}
    }
}

fn check_ack(ack: Ack, version: Version) {
    let mut out = Vec::new();
    Encoder::new(version).ack(&mut out, ack.kind, ack.id, ack.code);
    let again = ServerPacket::decode(whole(&out), version);
    assert!(matches!(again, Ok(ServerPacket::Ack(again)) if again == ack));
}

fn check_publish(publish: Publish, version: Version) {
    let properties = &forwarded(publish.properties)[..];
    check_properties(properties);
    assert!(publish.has_disallowed_text || without_disallowed(properties) == properties);

    let Publish { topic, alias, qos, id, retain, payload, .. } = publish;
    let expiry_s = publish.properties.expiry_s;
    let head = OutPublish { qos, id, retain, alias, expiry_s, properties, ..OutPublish::default() };
    let head = OutPublish { topic: topic.map_or(&[], TopicName::as_bytes), ..head };
    let mut out = Vec::new();
    put_publish(&mut out, version, head, payload);
    let again = Publish::decode::<false>(whole(&out), version).unwrap();
    assert_eq!((again.topic, again.alias, again.qos, again.id), (topic, alias, qos, id));
    assert_eq!((again.retain, again.payload), (retain, payload));
    assert_eq!(again.properties.expiry_s, expiry_s);
    assert_eq!(forwarded(again.properties), properties);

    if let Some(topic) = topic {
        let message = MessageRef { retain, properties, ..MessageRef::new(topic, payload, qos) };
        assert_eq!(message.to_message().view(), message);
    }
}

/// Reads forwarded properties one at a time, and writes them again.
fn check_properties(section: &[u8]) {
    let Some(last) = ForwardedProperty::all(section).last() else {
        return assert!(section.is_empty());
    };
    let added = last.added_to(section).unwrap();
    assert!(added.starts_with(section));
}

fn forwarded(properties: MessageProperties) -> Vec<u8> {
    properties.forwarded(&mut Vec::new()).to_vec()
}

fn put_publish(out: &mut Vec<u8>, version: Version, head: OutPublish, payload: &[u8]) {
    Encoder::new(version).publish(out, &OutPublish { payload_bytes: payload.len(), ..head });
    out.extend_from_slice(payload);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let of_version = |(choice, version)| {
        packets(version).into_iter().map(move |packet| [vec![choice], packet].concat())
    };
    (0..).zip(VERSIONS).flat_map(of_version).collect()
}

/// Returns a packet of each kind.
fn packets(version: Version) -> Vec<Vec<u8>> {
    let encoder = Encoder::new(version);
    let id = PacketId::MAX;
    let qos = QoS::AtLeastOnce;
    let properties = b"\x01\x01\x03\0\x01t\x08\0\x01r\x09\0\x01c\x26\0\x01k\0\x01v";
    let will = LastWill {
        topic: TopicName::trusted(b"will"),
        payload: b"gone",
        qos,
        retain: true,
        delay_s: 5,
        properties: MessageProperties::new(properties, Some(60)),
    };
    let connect = Connect {
        will: Some(will),
        username: Some("user"),
        password: Some(b"secret"),
        session_expiry_s: 60,
        maximum_packet_size: 100,
        auth_method: Some("method"),
        auth_data: Some(b"data"),
        ..Connect::new(version, "client")
    };
    let connack = ConnAck { receive_maximum: 9, maximum_packet_size: 99, ..ConnAck::default() };
    let topic = "a/ü".as_bytes();
    let publish = OutPublish { topic, qos, id: Some(id), properties, ..OutPublish::default() };
    let options = SubscriptionOptions { qos, id: NonZeroU32::new(200), ..Default::default() };
    let filters = ["a/+/#", "$share/g/a"].map(|filter| (filter, options, RetainHandling::IfNew));
    type Writer<'a> = &'a dyn Fn(&mut Vec<u8>);
    let writers: [Writer; 12] = [
        &|out| connect.encode(out),
        &|out| _ = encoder.connack(out, &connack),
        &|out| put_publish(out, version, publish, b"payload"),
        &|out| put_publish(out, version, OutPublish { alias: Some(1), ..publish }, b""),
        &|out| encoder.nack(out, AckKind::PubRec, id, ReasonCode::QUOTA_EXCEEDED, "full"),
        &|out| encoder.subscribe(out, id, &filters),
        &|out| encoder.suback(out, id, &[ReasonCode::NOT_AUTHORIZED], Some("no")),
        &|out| encoder.unsubscribe(out, id, &["a/#", "b"]),
        &|out| encoder.unsuback(out, id, &[ReasonCode::SUCCESS]),
        &|out| encoder.pingreq(out),
        &|out| encoder.disconnect(out, ReasonCode::PROTOCOL_ERROR, "why"),
        &|out| {
            if version == Version::V5 {
                encoder.auth(out, ReasonCode::REAUTHENTICATE, "method", b"data");
            }
        },
    ];
    let written = writers.map(|write| {
        let mut out = Vec::new();
        write(&mut out);
        out
    });
    written.into_iter().filter(|packet| !packet.is_empty()).collect()
}
