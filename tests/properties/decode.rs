//! What the oracle encodes, the broker reads; and nothing makes the decoder panic.

use super::packets::*;
use super::{bytes, mutated};
use crate::support::wire;
use batonmq::internals::{Ack, AckKind, Connect, Frame, Packet, Version};
use mqtt_proto::{v3, v5};
use proptest::collection::vec;
use proptest::option::of;
use proptest::prelude::*;

fn frame(bytes: &[u8]) -> Frame<'_> {
    let frame = Frame::split(bytes, u32::MAX).unwrap().unwrap();
    assert_eq!(frame.size, bytes.len());
    frame
}

fn decode(bytes: &[u8], version: Version) -> Packet<'_> {
    Packet::decode(frame(bytes), version).unwrap()
}

fn any_packet() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        (version(), connect()).prop_map(|(version, packet)| encode_connect(version, &packet)),
        (version(), publish()).prop_map(|(version, packet)| encode_publish(version, &packet)),
        (version(), subscribe()).prop_map(|(version, packet)| encode_subscribe(version, &packet)),
        Just(wire::PINGREQ.to_vec()),
    ]
}

/// Does with some bytes all that the broker would, in every version.
fn read_everything(bytes: &[u8]) {
    Connect::peek_version(bytes);
    let Ok(Some(frame)) = Frame::split(bytes, u32::MAX) else { return };
    let mut scratch = Vec::new();
    if let Ok(Connect { will: Some(will), .. }) = Connect::decode(frame) {
        will.properties.forwarded(&mut scratch);
    }
    for version in [Version::V31, Version::V311, Version::V5] {
        match Packet::decode(frame, version) {
            Ok(Packet::Publish(publish)) => {
                publish.properties.forwarded(&mut scratch);
            }
            Ok(Packet::Subscribe(subscribe)) => assert!(subscribe.requests().count() > 0),
            Ok(Packet::Unsubscribe(unsubscribe)) => assert!(unsubscribe.filters().count() > 0),
            Ok(_) => {}
            Err(error) => assert!(error.code().value() >= 0x80 && !error.to_string().is_empty()),
        }
    }
}

proptest! {
    #![proptest_config(super::config())]

    #[test]
    fn connect_is_read_as_written(version in version(), sent in connect()) {
        let bytes = encode_connect(version, &sent);
        let read = Connect::decode(frame(&bytes)).unwrap();
        assert_eq!((read.version, Connect::peek_version(&bytes)), (version, Some(version)));
        assert_eq!((read.clean_start, read.keep_alive_s), (sent.clean_start, sent.keep_alive));
        assert_eq!((read.client_id, read.username), (&*sent.client_id, sent.username.as_deref()));
        assert_eq!(read.password, sent.password.as_deref());
        let will = sent.last_will.as_ref();
        assert_eq!(
            read.will.map(|w| (w.topic.as_bytes(), w.payload, w.qos as u8, w.retain)),
            will.map(|w| (w.topic_name.as_bytes(), &w.payload[..], w.qos as u8, w.retain))
        );
        if version == Version::V5 {
            let p = &sent.properties;
            assert_eq!(read.session_expiry_s, p.session_expiry_interval.unwrap_or(0));
            assert_eq!(read.receive_maximum, p.receive_max.unwrap_or(u16::MAX));
            assert_eq!(read.maximum_packet_size, p.max_packet_size.unwrap_or(u32::MAX));
            assert_eq!(read.topic_alias_maximum, p.topic_alias_max.unwrap_or(0));
            assert_eq!(read.wants_problem_info, p.request_problem_info.unwrap_or(true));
            assert_eq!(read.auth_method, p.auth_method.as_deref());
            assert_eq!(read.auth_data, p.auth_data.as_deref());
            if let Some((read, sent)) = read.will.zip(will) {
                assert_eq!(read.delay_s, sent.properties.delay_interval.unwrap_or(0));
                assert_eq!(read.properties.expiry_s, sent.properties.message_expiry_interval);
            }
        }
    }

    #[test]
    fn publish_is_read_as_written(version in version(), mut sent in publish()) {
        let bytes = encode_publish(version, &sent);
        let Packet::Publish(read) = decode(&bytes, version) else { panic!("no PUBLISH") };
        if version != Version::V5 {
            sent.properties = Default::default();
        }
        assert_eq!(read.topic.unwrap().as_bytes(), sent.topic_name.as_bytes());
        assert_eq!((read.qos, read.id), qos_and_id(&sent));
        assert_eq!((read.retain, read.payload), (sent.retain, &sent.payload[..]));
        assert_eq!(read.alias, sent.properties.topic_alias);
        assert_eq!(read.properties.expiry_s, sent.properties.message_expiry_interval);
        assert_eq!(read.properties.forwarded(&mut Vec::new()), forwarded(&sent));
    }

    #[test]
    fn subscribe_is_read_as_written(version in version(), sent in subscribe()) {
        let bytes = encode_subscribe(version, &sent);
        let Packet::Subscribe(read) = decode(&bytes, version) else { panic!("no SUBSCRIBE") };
        assert_eq!((read.id.get(), read.requests().count()), (sent.pid.value(), sent.topics.len()));
        for ((filter, options, handling), (text, asked)) in read.requests().zip(&sent.topics) {
            assert_eq!((filter.as_str(), options.qos as u8), (&**text, asked.max_qos as u8));
            assert_eq!(filter.group(), text.shared_group_name());
            if version == Version::V5 {
                assert_eq!(options.no_local, asked.no_local);
                assert_eq!(options.retain_as_published, asked.retain_as_published);
                assert_eq!(handling as u8, asked.retain_handling as u8);
                let id = sent.properties.subscription_id.map(|id| id.value());
                assert_eq!(options.id.map(u32::from), id);
            }
        }
    }

    #[test]
    fn unsubscribe_is_read_as_written(
        (version, pid, topics, user_properties) in (version(), pid(), vec(filter(), 1..4), users()),
    ) {
        let old = v3::Packet::Unsubscribe(v3::Unsubscribe { pid, topics: topics.clone() });
        let properties = v5::UnsubscribeProperties { user_properties };
        let new = v5::Unsubscribe { pid, properties, topics: topics.clone() };
        let bytes = encode(version, old, v5::Packet::Unsubscribe(new));
        let Packet::Unsubscribe(read) = decode(&bytes, version) else { panic!("no UNSUBSCRIBE") };
        assert_eq!(read.id.get(), pid.value());
        assert!(read.filters().map(|f| f.as_str()).eq(topics.iter().map(|f| &**f)));
    }

    #[test]
    fn acknowledgement_is_read_as_written(
        (version, pid, reason_string, user_properties) in (version(), pid(), of(text()), users()),
    ) {
        let properties = v5::PubrecProperties { reason_string, user_properties };
        let new = v5::Pubrec { pid, reason_code: v5::PubrecReasonCode::QuotaExceeded, properties };
        let bytes = encode(version, v3::Packet::Pubrec(pid), v5::Packet::Pubrec(new));
        let Packet::Ack(Ack { kind, id, code }) = decode(&bytes, version) else { panic!("no ack") };
        assert_eq!((kind, id.get()), (AckKind::PubRec, pid.value()));
        assert_eq!(code.value(), if version == Version::V5 { 0x97 } else { 0 });
    }

    #[test]
    fn disconnect_is_read_as_written(
        (expiry, reason_string, user_properties) in (any::<Option<u32>>(), of(text()), users()),
    ) {
        let properties = v5::DisconnectProperties {
            session_expiry_interval: expiry, reason_string, user_properties, server_reference: None,
        };
        let reason_code = v5::DisconnectReasonCode::DisconnectWithWillMessage;
        let sent = v5::Packet::Disconnect(v5::Disconnect { reason_code, properties });
        let bytes = sent.encode().unwrap();
        let Packet::Disconnect(read) = decode(bytes.as_ref(), Version::V5) else { panic!("other") };
        assert_eq!((read.code.value(), read.session_expiry_s), (0x04, expiry));
    }

    #[test]
    fn frame_appears_with_its_last_byte_wherever_the_stream_is_split(
        (packet, behind) in (any_packet(), bytes(8)),
    ) {
        let stream = [&packet[..], &behind].concat();
        let size = |end, limit| {
            Frame::split(&stream[..end], limit as u32).map(|frame| frame.map(|frame| frame.size))
        };
        for end in 0..=stream.len() {
            assert_eq!(size(end, packet.len()), Ok((end >= packet.len()).then_some(packet.len())));
        }
        assert!(size(stream.len().min(5), packet.len() - 1).is_err());
    }

    #[test]
    fn arbitrary_bytes_never_panic(
        raw in bytes(40),
        body in vec(prop_oneof![0..4u8, any::<u8>()], 0..24),
    ) {
        read_everything(&raw);
        for first in 0..=u8::MAX {
            read_everything(&wire::packet(first, &body));
        }
    }

    #[test]
    fn mutated_packets_never_panic(bytes in mutated(any_packet())) {
        read_everything(&bytes);
        // Again under a length that fits, so that the damage reaches the fields.
        if let Some(at) = bytes.iter().skip(1).position(|&byte| byte < 0x80) {
            let body = &bytes[at + 2..];
            for end in (0..=body.len().min(150)).chain([body.len()]) {
                read_everything(&wire::packet(bytes[0], &body[..end]));
            }
        }
    }
}
