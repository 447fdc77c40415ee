use super::fields::{Fields, put_bytes, put_delta, put_id, put_option};
use super::queue_entry::Previous;
use super::{ClockReading, QueueEntry};
use crate::codec::{PacketId, SubscriptionOptions, put_varint};
use crate::model::{Epoch, MessageRef, Presence, QueueCaps, StoredId, Will};
use crate::topic::{TopicFilter, TopicName};
use std::borrow::Cow;
use std::num::{NonZeroU32, NonZeroUsize};

/// One change to durable state. An `owner` is a session or a shared group.
///
/// This is the stored format, which docs/internals/log-format.md sets out: a tag or a field never
/// changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    /// With `routing`, it is unsettled. With `retained`, it replaces its topic's retained message.
    Message {
        id: StoredId,
        routing: Option<RoutingInfo>,
        retained: bool,
        body: MessageRef<'a>,
    },
    /// Every recipient has logged this message and the earlier ones of its lane.
    Settled {
        up_to: StoredId,
    },
    Served {
        message: StoredId,
        group: StoredId,
    },
    Unretain {
        topic: TopicName<'a>,
    },
    /// Opens a persistent session, or changes its settings.
    Session {
        id: StoredId,
        client_id: &'a str,
        expiry_s: u32,
        owner: Option<&'a str>,
        application: bool,
    },
    Group {
        id: StoredId,
        filter: TopicFilter<'a>,
    },
    End {
        owner: StoredId,
    },
    Connected {
        session: StoredId,
        presence: Cow<'a, Presence>,
    },
    Disconnected {
        session: StoredId,
        at_ms: u64,
    },
    Will {
        session: StoredId,
        client_id: &'a str,
        will: Cow<'a, Will>,
    },
    WillGone {
        session: StoredId,
    },
    Subscribe {
        session: StoredId,
        filter: TopicFilter<'a>,
        options: SubscriptionOptions,
        since: u64,
    },
    Unsubscribe {
        session: StoredId,
        filter: TopicFilter<'a>,
    },
    /// `routed`: the entry came from routing its message, and not from a queue or a retained topic.
    PushBack {
        owner: StoredId,
        routed: bool,
        entry: Cow<'a, QueueEntry>,
    },
    PushFront {
        owner: StoredId,
        entry: Cow<'a, QueueEntry>,
    },
    Pop {
        owner: StoredId,
        message: StoredId,
    },
    /// Takes a group's entries out of a member's queue.
    Withdraw {
        session: StoredId,
        group: StoredId,
    },
    Inflight {
        session: StoredId,
        id: PacketId,
        routed: bool,
        entry: Cow<'a, QueueEntry>,
    },
    /// PUBREC came.
    Received {
        session: StoredId,
        id: PacketId,
    },
    /// The flow of a message in flight is over.
    InflightDone {
        session: StoredId,
        id: PacketId,
    },
    /// A QoS 2 PUBLISH came from the client.
    Accepted {
        session: StoredId,
        id: PacketId,
    },
    /// Its PUBREL came.
    Released {
        session: StoredId,
        id: PacketId,
    },
    /// No epoch is above `epoch`, no id's counter above `counter`, no version above `version`.
    Ceiling {
        epoch: Epoch,
        counter: u64,
        version: u64,
    },
    /// Stands in a snapshot for the `routed` entries that are gone.
    Routed {
        session: StoredId,
        up_to: StoredId,
    },
    /// Follows a `Session`, which takes earlier ones away.
    Caps {
        session: StoredId,
        caps: QueueCaps,
    },
    /// In a cluster: this node has had that node's messages of one lane up to this one.
    Heard {
        node: u32,
        up_to: StoredId,
    },
    /// In a cluster: the epoch of the claim that the session was last opened or copied under.
    Claimed {
        session: StoredId,
        epoch: Epoch,
    },
    /// In a cluster: when the topic's retained message was last set or removed.
    Stamp {
        topic: TopicName<'a>,
        stamp: u64,
    },
    /// In a cluster: no write is under way that timestamps up to this one would have to keep out.
    Horizon {
        stamp: u64,
    },
    /// A subscription is owed its retained messages.
    Replay {
        session: StoredId,
        filter: TopicFilter<'a>,
    },
    /// The first replay of this filter goes on from the topic `next`, or is over.
    Replayed {
        session: StoredId,
        filter: TopicFilter<'a>,
        next: Option<&'a [u8]>,
    },
    /// Removes from a queue the first `count` entries that expired before `now_ms`.
    Expired {
        owner: StoredId,
        now_ms: u64,
        count: u64,
    },
    /// A member that is not logged has this message. Recovery returns it to the group.
    Hold {
        group: StoredId,
        entry: Cow<'a, QueueEntry>,
    },
    HoldEnded {
        group: StoredId,
        message: StoredId,
    },
    /// Empties an owner's queue and flows, which the rest of the frame logs again.
    Cleared {
        owner: StoredId,
    },
    Clock(ClockReading),
    /// What the session's last login adds to `Session`.
    Login {
        session: StoredId,
        claimed_name: Option<&'a str>,
        reads_system: bool,
    },
}

/// What it takes to route a message again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RoutingInfo {
    /// The publisher's session, for No Local.
    pub source: Option<StoredId>,
    /// Its place among the writes of retained messages, or 0.
    pub version: u64,
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut start = |tag: u8, id: &StoredId| {
            out.push(tag);
            put_id(out, *id);
        };
        let put_packet_id = |out: &mut Vec<u8>, id: &PacketId| put_varint(out, id.get().into());
        let put_entry =
            |out: &mut Vec<u8>, entry: &QueueEntry| entry.encode(out, &mut Previous::default());
        match self {
            Self::Message { id, routing, retained, body } => {
                start(1, id);
                put_option(out, *routing, |out, routing| {
                    put_option(out, routing.source, put_id);
                    put_varint(out, routing.version);
                });
                out.push((*retained).into());
                put_varint(out, body.encoded_bytes() as u64);
                body.encode(|piece| out.extend_from_slice(piece));
            }
            Self::Settled { up_to } => start(2, up_to),
            Self::Served { message, group } => {
                start(3, message);
                put_id(out, *group);
            }
            Self::Unretain { topic } => {
                out.push(4);
                put_bytes(out, topic.as_bytes());
            }
            Self::Session { id, client_id, expiry_s, owner, application } => {
                start(5, id);
                put_bytes(out, client_id.as_bytes());
                put_varint(out, (*expiry_s).into());
                put_option(out, owner.map(str::as_bytes), put_bytes);
                out.push((*application).into());
            }
            Self::Group { id, filter } => {
                start(6, id);
                put_bytes(out, filter.as_str().as_bytes());
            }
            Self::End { owner } => start(7, owner),
            Self::Connected { session, presence } => {
                start(8, session);
                presence.encode(out);
            }
            Self::Disconnected { session, at_ms } => {
                start(9, session);
                put_varint(out, *at_ms);
            }
            Self::Will { session, client_id, will } => {
                start(10, session);
                put_bytes(out, client_id.as_bytes());
                put_bytes(out, will.message.bytes());
                put_varint(out, will.delay_s.into());
                put_option(out, will.expiry_s.map(u64::from), put_varint);
                put_option(out, will.held_ms, put_varint);
            }
            Self::WillGone { session } => start(11, session),
            Self::Subscribe { session, filter, options, since } => {
                start(12, session);
                put_bytes(out, filter.as_str().as_bytes());
                out.push(options.bits());
                put_varint(out, options.id.map_or(0, |id| id.get().into()));
                put_varint(out, *since);
            }
            Self::Unsubscribe { session, filter } => {
                start(13, session);
                put_bytes(out, filter.as_str().as_bytes());
            }
            Self::PushBack { owner, routed, entry } => {
                start(14, owner);
                out.push((*routed).into());
                put_entry(out, entry);
            }
            Self::PushFront { owner, entry } => {
                start(15, owner);
                put_entry(out, entry);
            }
            Self::Pop { owner, message } => {
                start(16, owner);
                put_id(out, *message);
            }
            Self::Withdraw { session, group } => {
                start(17, session);
                put_id(out, *group);
            }
            Self::Inflight { session, id, routed, entry } => {
                start(18, session);
                put_packet_id(out, id);
                out.push((*routed).into());
                put_entry(out, entry);
            }
            Self::Received { session, id } => {
                start(19, session);
                put_packet_id(out, id);
            }
            Self::InflightDone { session, id } => {
                start(20, session);
                put_packet_id(out, id);
            }
            Self::Accepted { session, id } => {
                start(21, session);
                put_packet_id(out, id);
            }
            Self::Released { session, id } => {
                start(22, session);
                put_packet_id(out, id);
            }
            Self::Ceiling { epoch, counter, version } => {
                out.push(23);
                for n in [epoch.0, *counter, *version] {
                    put_varint(out, n);
                }
            }
            Self::Caps { session, caps } => {
                start(25, session);
                for cap in [caps.messages, caps.bytes] {
                    put_varint(out, cap.map_or(0, |cap| cap.get() as u64));
                }
            }
            Self::Routed { session, up_to } => {
                start(24, session);
                put_id(out, *up_to);
            }
            Self::Heard { node, up_to } => {
                start(26, up_to);
                put_varint(out, (*node).into());
            }
            Self::Claimed { session, epoch } => {
                start(27, session);
                put_varint(out, epoch.0);
            }
            Self::Stamp { topic, stamp } => {
                out.push(28);
                put_bytes(out, topic.as_bytes());
                put_varint(out, *stamp);
            }
            Self::Horizon { stamp } => {
                out.push(29);
                put_varint(out, *stamp);
            }
            Self::Replay { session, filter } => {
                start(30, session);
                put_bytes(out, filter.as_str().as_bytes());
            }
            Self::Replayed { session, filter, next } => {
                start(31, session);
                put_bytes(out, filter.as_str().as_bytes());
                put_option(out, *next, put_bytes);
            }
            Self::Expired { owner, now_ms, count } => {
                start(32, owner);
                put_varint(out, *now_ms);
                put_varint(out, *count);
            }
            Self::Hold { group, entry } => {
                start(33, group);
                put_entry(out, entry);
            }
            Self::HoldEnded { group, message } => {
                start(34, group);
                put_id(out, *message);
            }
            Self::Cleared { owner } => start(37, owner),
            Self::Clock(reading) => {
                out.push(35);
                put_varint(out, reading.steady_ms);
                put_delta(out, 0, reading.skew_ms as u64);
            }
            Self::Login { session, claimed_name, reads_system } => {
                start(36, session);
                put_option(out, claimed_name.map(str::as_bytes), put_bytes);
                out.push((*reads_system).into());
            }
        }
    }

    /// Takes a record off the front of `bytes`; `None` if none is there.
    #[inline]
    pub fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
        let f = &mut Fields(bytes);
        let entry =
            |f: &mut Fields| QueueEntry::decode(f, &mut Previous::default()).map(Cow::Owned);
        let filter = |f: &mut Fields<'a>| TopicFilter::new(f.text()?).ok();
        let record = match f.byte()? {
            1 => Self::Message {
                id: f.id()?,
                routing: f.option(|f| {
                    Some(RoutingInfo { source: f.option(Fields::id)?, version: f.number()? })
                })?,
                retained: f.flag()?,
                body: MessageRef::decode(f.bytes()?)?,
            },
            2 => Self::Settled { up_to: f.id()? },
            3 => Self::Served { message: f.id()?, group: f.id()? },
            4 => Self::Unretain { topic: TopicName::new(f.bytes()?).ok()? },
            5 => Self::Session {
                id: f.id()?,
                client_id: f.text()?,
                expiry_s: f.number()?,
                owner: f.option(Fields::text)?,
                application: f.flag()?,
            },
            6 => Self::Group { id: f.id()?, filter: filter(f)? },
            7 => Self::End { owner: f.id()? },
            8 => Self::Connected { session: f.id()?, presence: Cow::Owned(Presence::decode(f)?) },
            9 => Self::Disconnected { session: f.id()?, at_ms: f.number()? },
            10 => Self::Will {
                session: f.id()?,
                client_id: f.text()?,
                will: Cow::Owned(Will {
                    message: MessageRef::decode(f.bytes()?)?.to_message(),
                    delay_s: f.number()?,
                    expiry_s: f.option(Fields::number)?,
                    held_ms: f.option(Fields::number)?,
                }),
            },
            11 => Self::WillGone { session: f.id()? },
            12 => Self::Subscribe {
                session: f.id()?,
                filter: filter(f)?,
                options: SubscriptionOptions::from_bits(f.byte()?, NonZeroU32::new(f.number()?))?,
                since: f.number()?,
            },
            13 => Self::Unsubscribe { session: f.id()?, filter: filter(f)? },
            14 => Self::PushBack { owner: f.id()?, routed: f.flag()?, entry: entry(f)? },
            15 => Self::PushFront { owner: f.id()?, entry: entry(f)? },
            16 => Self::Pop { owner: f.id()?, message: f.id()? },
            17 => Self::Withdraw { session: f.id()?, group: f.id()? },
            18 => Self::Inflight {
                session: f.id()?,
                id: f.packet_id()?,
                routed: f.flag()?,
                entry: entry(f)?,
            },
            19 => Self::Received { session: f.id()?, id: f.packet_id()? },
            20 => Self::InflightDone { session: f.id()?, id: f.packet_id()? },
            21 => Self::Accepted { session: f.id()?, id: f.packet_id()? },
            22 => Self::Released { session: f.id()?, id: f.packet_id()? },
            23 => Self::Ceiling {
                epoch: Epoch(f.number()?),
                counter: f.number()?,
                version: f.number()?,
            },
            24 => Self::Routed { session: f.id()?, up_to: f.id()? },
            25 => Self::Caps {
                session: f.id()?,
                caps: QueueCaps {
                    messages: NonZeroUsize::new(f.number()?),
                    bytes: NonZeroUsize::new(f.number()?),
                },
            },
            26 => Self::Heard { up_to: f.id()?, node: f.number()? },
            27 => Self::Claimed { session: f.id()?, epoch: Epoch(f.number()?) },
            28 => Self::Stamp { topic: TopicName::new(f.bytes()?).ok()?, stamp: f.number()? },
            29 => Self::Horizon { stamp: f.number()? },
            30 => Self::Replay { session: f.id()?, filter: filter(f)? },
            31 => Self::Replayed {
                session: f.id()?,
                filter: filter(f)?,
                next: f.option(Fields::bytes)?,
            },
            32 => Self::Expired { owner: f.id()?, now_ms: f.number()?, count: f.number()? },
            33 => Self::Hold { group: f.id()?, entry: entry(f)? },
            34 => Self::HoldEnded { group: f.id()?, message: f.id()? },
            37 => Self::Cleared { owner: f.id()? },
            35 => Self::Clock(ClockReading { steady_ms: f.number()?, skew_ms: f.delta(0)? as i64 }),
            36 => Self::Login {
                session: f.id()?,
                claimed_name: f.option(Fields::text)?,
                reads_system: f.flag()?,
            },
            _ => return None,
        };
        *bytes = f.0;
        Some(record)
    }
}
