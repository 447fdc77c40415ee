//! Packets as the `mqtt-proto` crate holds them, and our codec's values in the same terms.

use batonmq::internals as ours;
use bytes::Bytes;
use mqtt_proto::{Pid, Protocol, QoS, QosPid, TopicFilter, TopicName, v3, v5};
use proptest::collection::vec;
use proptest::option::of;
use proptest::prelude::*;
use proptest::sample::select;
use std::sync::Arc;

pub const QOS: [QoS; 3] = [QoS::Level0, QoS::Level1, QoS::Level2];
pub const OUR_QOS: [ours::QoS; 3] =
    [ours::QoS::AtMostOnce, ours::QoS::AtLeastOnce, ours::QoS::ExactlyOnce];
pub const LARGEST_VARINT: u32 = 268_435_455;

pub fn version() -> impl Strategy<Value = ours::Version> {
    select(vec![ours::Version::V31, ours::Version::V311, ours::Version::V5])
}

pub fn text() -> impl Strategy<Value = Arc<str>> {
    "[a-z +#/é☃😀]{0,8}".prop_map(Arc::from)
}

fn data() -> impl Strategy<Value = Bytes> {
    super::bytes(12).prop_map(Bytes::from)
}

/// Now and then it takes the packet's length across the step to two or three bytes.
fn payload() -> impl Strategy<Value = Bytes> {
    let long = prop_oneof![60..130usize, 16_300..16_390usize].prop_map(|n| vec![b'x'; n]);
    prop_oneof!["[a-z☃]{0,9}".prop_map(String::into_bytes), long].prop_map(Bytes::from)
}

pub fn topic() -> impl Strategy<Value = TopicName> {
    "[a-c/ é]{1,20}".prop_map(|text| text.as_str().try_into().unwrap())
}

pub fn filter() -> impl Strategy<Value = TopicFilter> {
    r"(\$share/g/)?([aé]{1,2}|\+)(/([aé]{0,2}|\+)){0,3}(/#)?"
        .prop_map(|text| text.as_str().try_into().unwrap())
}

pub fn pid() -> impl Strategy<Value = Pid> {
    (1..=u16::MAX).prop_map(|id| id.try_into().unwrap())
}

pub fn users() -> impl Strategy<Value = Vec<v5::UserProperty>> {
    vec((text(), text()).prop_map(|(name, value)| v5::UserProperty { name, value }), 0..3)
}

prop_compose! {
    /// Without a subscription identifier, which only a server may send.
    pub fn publish()(
        (qos, pid, dup, retain) in (0..3usize, pid(), any::<bool>(), any::<bool>()),
        (topic_name, payload) in (topic(), payload()),
        (payload_is_utf8, message_expiry_interval) in any::<(Option<bool>, Option<u32>)>(),
        (topic_alias, response_topic) in (of(1..=u16::MAX), of(topic())),
        (correlation_data, content_type, user_properties) in (of(data()), of(text()), users()),
    ) -> v5::Publish {
        let properties = v5::PublishProperties {
            payload_is_utf8, message_expiry_interval, topic_alias, response_topic,
            correlation_data, user_properties, content_type, subscription_id: None,
        };
        let qos_pid = [QosPid::Level0, QosPid::Level1(pid), QosPid::Level2(pid)][qos];
        v5::Publish { dup: dup && qos > 0, retain, qos_pid, topic_name, payload, properties }
    }
}

pub fn qos_and_id(publish: &v5::Publish) -> (ours::QoS, Option<ours::PacketId>) {
    let id = publish.qos_pid.pid().and_then(|pid| ours::PacketId::new(pid.value()));
    (OUR_QOS[publish.qos_pid.qos() as usize], id)
}

pub fn publish_in_v3(publish: v5::Publish) -> v3::Packet {
    let v5::Publish { dup, retain, qos_pid, topic_name, payload, .. } = publish;
    v3::Packet::Publish(v3::Publish { dup, retain, qos_pid, topic_name, payload })
}

/// The properties that travel on to a subscriber, as the oracle encodes them.
pub fn forwarded(publish: &v5::Publish) -> Vec<u8> {
    let properties = v5::PublishProperties {
        message_expiry_interval: None,
        topic_alias: None,
        ..publish.properties.clone()
    };
    let mut encoded = Vec::new();
    mqtt_proto::Encodable::encode(&properties, &mut encoded).unwrap();
    encoded.split_off(1 + encoded.iter().position(|&byte| byte < 0x80).unwrap())
}

prop_compose! {
    fn will()(message in publish(), delay_interval in any::<Option<u32>>()) -> v5::LastWill {
        let v5::Publish { retain, qos_pid, topic_name, payload, properties: p, .. } = message;
        let properties = v5::WillProperties {
            delay_interval,
            payload_is_utf8: p.payload_is_utf8,
            message_expiry_interval: p.message_expiry_interval,
            content_type: p.content_type,
            response_topic: p.response_topic,
            correlation_data: p.correlation_data,
            user_properties: p.user_properties,
        };
        v5::LastWill { qos: qos_pid.qos(), retain, topic_name, payload, properties }
    }
}

prop_compose! {
    pub fn connect()(
        (clean_start, keep_alive) in any::<(bool, u16)>(),
        (client_id, last_will, login) in (text(), of(will()), of((text(), of(data())))),
        (session_expiry_interval, topic_alias_max) in any::<(Option<u32>, Option<u16>)>(),
        (receive_max, max_packet_size) in (of(1..=u16::MAX), of(1..=u32::MAX)),
        (request_response_info, request_problem_info) in any::<(Option<bool>, Option<bool>)>(),
        (user_properties, auth) in (users(), of((text(), of(data())))),
    ) -> v5::Connect {
        let (username, password) = login.unzip();
        let (auth_method, auth_data) = auth.unzip();
        let properties = v5::ConnectProperties {
            session_expiry_interval, receive_max, max_packet_size, topic_alias_max,
            request_response_info, request_problem_info, user_properties, auth_method,
            auth_data: auth_data.flatten(),
        };
        v5::Connect {
            protocol: Protocol::V500, clean_start, keep_alive, properties, client_id, last_will,
            username, password: password.flatten(),
        }
    }
}

pub fn encode_connect(version: ours::Version, connect: &v5::Connect) -> Vec<u8> {
    let old = connect.clone();
    let last_will =
        old.last_will.map(|v5::LastWill { qos, retain, topic_name, payload, .. }| v3::LastWill {
            qos,
            retain,
            topic_name,
            message: payload,
        });
    let old = v3::Connect {
        protocol: if version == ours::Version::V31 { Protocol::V310 } else { Protocol::V311 },
        clean_session: old.clean_start,
        keep_alive: old.keep_alive,
        client_id: old.client_id,
        last_will,
        username: old.username,
        password: old.password,
    };
    encode(version, v3::Packet::Connect(old), v5::Packet::Connect(connect.clone()))
}

prop_compose! {
    pub fn subscribe()(
        (pid, id, user_properties) in (pid(), of(1..=LARGEST_VARINT), users()),
        requests in vec((filter(), 0..3usize, any::<(bool, bool)>(), 0..3usize), 1..4),
    ) -> v5::Subscribe {
        use v5::RetainHandling::*;
        let topics = requests.into_iter().map(|(filter, qos, (no_local, as_published), handling)| {
            let options = v5::SubscriptionOptions {
                max_qos: QOS[qos],
                no_local: no_local && !filter.is_shared(),
                retain_as_published: as_published,
                retain_handling: [SendAtSubscribe, SendAtSubscribeIfNotExist, DoNotSend][handling],
            };
            (filter, options)
        });
        let subscription_id = id.map(|id| id.try_into().unwrap());
        let properties = v5::SubscribeProperties { subscription_id, user_properties };
        v5::Subscribe { pid, properties, topics: topics.collect() }
    }
}

pub fn encode_subscribe(version: ours::Version, subscribe: &v5::Subscribe) -> Vec<u8> {
    let topics = subscribe.topics.iter().map(|(filter, o)| (filter.clone(), o.max_qos)).collect();
    let old = v3::Packet::Subscribe(v3::Subscribe { pid: subscribe.pid, topics });
    encode(version, old, v5::Packet::Subscribe(subscribe.clone()))
}

pub fn encode_publish(version: ours::Version, publish: &v5::Publish) -> Vec<u8> {
    encode(version, publish_in_v3(publish.clone()), v5::Packet::Publish(publish.clone()))
}

/// Whichever of the two belongs to `version`.
pub fn encode(version: ours::Version, old: v3::Packet, new: v5::Packet) -> Vec<u8> {
    let encoded = if version == ours::Version::V5 { new.encode() } else { old.encode() };
    encoded.unwrap().as_ref().to_vec()
}
