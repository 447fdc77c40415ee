//! What goes into the log comes back the same, and no bytes from a disk cause a panic.

use super::packets::{OUR_QOS, filter, text, topic, version};
use super::{bytes, mutated};
use batonmq::internals::{
    ClientId, EntryExtras, Epoch, MessageBuf, MessageRef, Origin, PacketId, Page,
};
use batonmq::internals::{ClockReading, Expiry, SubscriptionOptions, TopicFilter, TopicName, Will};
use batonmq::internals::{
    ClusterMessage, GroupDelivery, Presence, QoS, QueueEntry, Record, RoutingInfo, StoredId,
};
use proptest::collection::vec;
use proptest::option::of;
use proptest::prelude::*;
use proptest::sample::select;
use std::borrow::Cow::Borrowed;
use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::sync::Arc;

fn qos() -> impl Strategy<Value = QoS> {
    select(&OUR_QOS[..])
}

/// Often equal or next to another, which the packing of queue entries makes use of.
fn number(most: u64) -> impl Strategy<Value = u64> {
    prop_oneof![4 => 1..4u64, 1 => 1..=most, 1 => Just(most)]
}

fn id() -> impl Strategy<Value = StoredId> {
    let lane = prop_oneof![3 => Just(0), 1 => number(4095)];
    (lane, number((1 << 52) - 1)).prop_map(|(lane, counter)| StoredId::new(lane, counter).unwrap())
}

prop_compose! {
    fn entry()(
        (id, qos, retain) in (id(), qos(), any::<bool>()),
        (bytes, queued_at_s) in (number(u32::MAX.into()), number(u32::MAX.into())),
        (ids, share) in (vec(any::<NonZeroU32>(), 0..3), of((id(), qos(), any::<bool>()))),
        expires_at_ms in of(number((1 << 48) - 2)),
    ) -> QueueEntry {
        let share = share.map(|(group, qos, retain)| GroupDelivery { group, qos, retain, held: None });
        let bytes = bytes as u32;
        let queued_at_s = queued_at_s as u32;
        let extras = EntryExtras::boxed(&ids, share);
        let expiry = Expiry::new(expires_at_ms);
        assert_eq!(expiry.at_ms(), expires_at_ms);
        QueueEntry { stored: Some(id), bytes, queued_at_s, expiry, qos, retain, extras }
    }
}

prop_compose! {
    fn message()(
        (topic, payload, properties, qos) in (topic(), bytes(150), bytes(3), qos()),
        (retain, expires_at_ms) in any::<(bool, Option<u64>)>(),
        origin in select(vec![Origin::Client, Origin::Presence, Origin::Notice]),
    ) -> MessageBuf {
        let topic = TopicName::new(topic.as_bytes()).unwrap();
        let properties = &properties[..];
        let payload = &payload[..];
        let meant = MessageRef { topic, qos, retain, origin, expires_at_ms, properties, payload };
        let message = meant.to_message();
        assert_eq!(message.view(), meant);
        message
    }
}

prop_compose! {
    fn presence()(
        (client_id, username, version) in (text(), of(text()), version()),
        (address, port, epoch, connected_at_ms) in any::<(std::net::IpAddr, u16, u64, u64)>(),
    ) -> Presence {
        let client_id = ClientId::new(&client_id);
        let username = username.as_deref().map(Box::from);
        let epoch = Epoch(epoch);
        Presence { client_id, username, address, port, version, epoch, connected_at_ms }
    }
}

/// Enough for one record of every kind.
#[derive(Debug)]
struct Parts {
    ids: [StoredId; 2],
    flags: [bool; 2],
    numbers: (u16, u32, [u64; 2]),
    name: Arc<str>,
    filter: String,
    entry: QueueEntry,
    presence: Presence,
    will: Will,
}

prop_compose! {
    fn parts()(
        (ids, flags) in ([id(), id()], any::<[bool; 2]>()),
        numbers in (1..=u16::MAX, any::<u32>(), any::<[u64; 2]>()),
        (name, filter, entry) in (text(), filter(), entry()),
        (presence, message) in (presence(), message()),
        (delay_s, expiry_s, held_ms) in any::<(u32, Option<u32>, Option<u64>)>(),
    ) -> Parts {
        let will = Will { message, delay_s, expiry_s, held_ms };
        Parts { ids, flags, numbers, name, filter: filter.to_string(), entry, presence, will }
    }
}

impl Parts {
    fn records(&self) -> Vec<Record<'_>> {
        let [session, other] = self.ids;
        let [this, that] = self.flags;
        let (id, expiry_s, [version, wide]) = self.numbers;
        let id = PacketId::new(id).unwrap();
        let body = self.will.message.view();
        let client_id = &*self.name;
        let filter = TopicFilter::new(&self.filter).unwrap();
        let owner = session;
        let entry = || Borrowed(&self.entry);
        let routing =
            (wide % 3 > 0).then_some(RoutingInfo { source: that.then_some(other), version });
        let options = SubscriptionOptions {
            qos: body.qos,
            no_local: this,
            retain_as_published: that,
            id: NonZeroU32::new(expiry_s >> 4).filter(|_| body.retain),
        };
        vec![
            Record::Message { id: session, routing, retained: this, body },
            Record::Settled { up_to: other },
            Record::Served { message: session, group: other },
            Record::Unretain { topic: body.topic },
            Record::Session {
                id: session,
                client_id,
                expiry_s,
                owner: this.then_some(&self.filter),
                application: that,
            },
            Record::Group { id: other, filter },
            Record::End { owner },
            Record::Connected { session, presence: Borrowed(&self.presence) },
            Record::Disconnected { session, at_ms: wide },
            Record::Will { session, client_id, will: Borrowed(&self.will) },
            Record::WillGone { session },
            Record::Subscribe { session, filter, options, since: version },
            Record::Unsubscribe { session, filter },
            Record::PushBack { owner, routed: this, entry: entry() },
            Record::PushFront { owner, entry: entry() },
            Record::Pop { owner, message: other },
            Record::Withdraw { session, group: other },
            Record::Inflight { session, id, routed: that, entry: entry() },
            Record::Received { session, id },
            Record::InflightDone { session, id },
            Record::Accepted { session, id },
            Record::Released { session, id },
            Record::Ceiling { epoch: Epoch(wide), counter: other.counter(), version },
            Record::Routed { session, up_to: other },
            Record::Heard { node: expiry_s, up_to: other },
            Record::Claimed { session, epoch: Epoch(wide) },
            Record::Stamp { topic: body.topic, stamp: wide },
            Record::Horizon { stamp: version },
            Record::Replay { session, filter },
            Record::Replayed { session, filter, next: this.then_some(body.payload) },
            Record::Expired { owner, now_ms: wide, count: version },
            Record::Hold { group: other, entry: entry() },
            Record::HoldEnded { group: other, message: session },
            Record::Cleared { owner },
            Record::Clock(ClockReading { steady_ms: wide, skew_ms: version as i64 }),
            Record::Login { session, claimed_name: this.then_some(client_id), reads_system: that },
        ]
    }
}

fn encode(records: &[Record]) -> Vec<u8> {
    let mut out = Vec::new();
    for record in records.iter() {
        record.encode(&mut out);
    }
    out
}

/// Whatever is read, from any offset, can be written and read again.
fn read_everywhere(bytes: &[u8]) {
    for start in 0..bytes.len() {
        if let Some(record) = Record::decode(&mut &bytes[start..]) {
            let again = encode(std::slice::from_ref(&record));
            assert_eq!(Record::decode(&mut &again[..]), Some(record));
        }
    }
}

proptest! {
    #![proptest_config(super::config())]

    #[test]
    fn records_come_back_as_they_were_written(parts in parts()) {
        let bytes = encode(&parts.records());
        let mut rest = &bytes[..];
        for record in parts.records() {
            assert_eq!(Record::decode(&mut rest), Some(record));
        }
        assert!(rest.is_empty());
    }

    #[test]
    fn message_between_nodes_comes_back_whole_or_not_at_all(parts in parts()) {
        let [id, source] = parts.ids;
        let [this, that] = parts.flags;
        let mut groups = Vec::new();
        let filters = if this { vec![&*parts.filter, &*parts.name] } else { Vec::new() };
        for filter in filters.iter() {
            ClusterMessage::put_group(&mut groups, filter);
        }
        let carried = ClusterMessage {
            id: that.then_some(id),
            stamp: parts.numbers.2[0],
            source: (this != that).then_some(source),
            ordinary: !that,
            groups: &groups,
            ..ClusterMessage::new(parts.will.message.view())
        };
        let mut bytes = Vec::new();
        carried.encode(&mut bytes);
        assert_eq!(ClusterMessage::decode(&mut &bytes[..]), Some(carried));
        assert_eq!(carried.group_filters().collect::<Vec<_>>(), filters);
        for length in 0..bytes.len() {
            assert_eq!(ClusterMessage::decode(&mut &bytes[..length]), None);
        }
    }

    #[test]
    fn record_that_is_cut_short_is_no_record(parts in parts()) {
        for record in parts.records() {
            let bytes = encode(&[record]);
            for end in 0..bytes.len() {
                assert_eq!(Record::decode(&mut &bytes[..end]), None);
            }
        }
    }

    #[test]
    fn arbitrary_bytes_never_panic(
        bytes in vec(prop_oneof![0..38u8, any::<u8>(), Just(0xff)], 0..300),
    ) {
        read_everywhere(&bytes);
    }

    #[test]
    fn mutated_records_never_panic(
        bytes in mutated(parts().prop_map(|parts| encode(&parts.records()))),
    ) {
        read_everywhere(&bytes);
    }

    #[test]
    fn page_is_a_queue(steps in vec(prop::option::weighted(0.7, entry()), 0..50)) {
        let mut page = Page::default();
        let mut queue = VecDeque::new();
        for step in steps {
            match step {
                Some(entry) => {
                    page.push(&entry);
                    queue.push_back(entry);
                }
                None => assert_eq!(page.pop(), queue.pop_front()),
            }
            assert_eq!(page.is_empty(), queue.is_empty());
        }
        assert_eq!(page.iter().collect::<VecDeque<_>>(), queue);
    }
}
