//! Bytes from a connection, cut into packets and handed to their handlers.

use super::connection::Stage;
use super::pause::Pause;
use super::{ConnectionKey, SHARE_OF_TURN, Shard};
use crate::codec::{Ack, DecodeError, Disconnect, Frame, Packet, Publish, ReasonCode, Version};
use crate::model::EndReason;
use std::mem;

/// A read of this much shows that a client is alive, even if it completes no packet.
const SIGN_OF_LIFE_BYTES: usize = 256;

/// What handling a packet comes to: go on, pause the connection, or end it.
pub(super) type Handled = Result<Option<Pause>, EndReason>;

/// An open connection and its session.
#[derive(Clone, Copy)]
pub(super) struct Client {
    pub slot: u32,
    pub session: u32,
}

impl Shard {
    /// False while a connection is parked or paused; [`super::Effect::Read`] ends that.
    #[inline]
    pub fn wants_input(&self, key: ConnectionKey) -> bool {
        self.connections.slot(key).is_some_and(|slot| {
            let connection = &self.connections[slot];
            (connection.pause.is_none() || self.sync_watch.reads_ahead(connection))
                && !matches!(connection.stage, Stage::Login(_) | Stage::Claim(_))
        })
    }

    pub fn handle_bytes(&mut self, key: ConnectionKey, bytes: &[u8]) {
        let Some(slot) = self.connections.slot(key) else { return };
        self.counters.bytes_received.add(bytes.len() as u64);
        if !self.traces.is_empty() {
            self.trace_input(key, bytes);
        }
        match &mut self.connections[slot].stage {
            Stage::Open { .. } => self.read_packets(slot, bytes, false),
            Stage::Lobby => self.read_connect(slot, bytes),
            Stage::Challenged(..) => self.read_answer(slot, bytes),
            Stage::Login(candidate) | Stage::Claim(candidate) => candidate.input.extend(bytes),
            Stage::Closing { .. } | Stage::Lingering => {}
        }
    }

    /// Handles all that has been read from a connection which is about to end, paused or not.
    pub(super) fn finish_input(&mut self, slot: u32) {
        if !self.connections[slot].input.is_empty() {
            self.read_packets(slot, &[], true);
        }
    }

    pub(super) fn read_packets(&mut self, slot: u32, bytes: &[u8], to_the_end: bool) {
        let connection = &mut self.connections[slot];
        let Some(session) = connection.session() else { return };
        let client = Client { slot, session };
        let mut input = mem::take(&mut connection.input);
        let in_place = input.is_empty();
        if !in_place {
            input.extend_from_slice(bytes);
        }
        let mut rest = if in_place { bytes } else { &input };
        let offered = rest.len();
        let handled = self.handle_packets(client, &mut rest, to_the_end);
        self.flush_burst();
        if let Err(reason) = handled {
            return self.end_connection(slot, reason);
        }
        let connection = &mut self.connections[slot];
        if rest.len() < offered || bytes.len() >= SIGN_OF_LIFE_BYTES {
            connection.heard_at_ms = self.now.ms;
        }
        connection.input = if in_place || rest.len() < offered { rest.to_vec() } else { input };
        let clogged = connection.outbox.is_some_and(|outbox| self.outboxes[outbox].is_clogged());
        if clogged && connection.pause.is_none() && !connection.hung_up {
            self.pause(slot, Pause::Output);
        }
        self.pump(session);
    }

    #[inline(always)]
    fn handle_packets(
        &mut self,
        client: Client,
        rest: &mut &[u8],
        to_the_end: bool,
    ) -> Result<(), EndReason> {
        let connection = &self.connections[client.slot];
        if connection.pause.is_some() && !to_the_end {
            return Ok(());
        }
        let (version, hung_up) = (connection.encoder.version, connection.hung_up);
        let limit = connection.packet_bytes;
        let metered = connection.extra.as_ref().is_some_and(|extra| extra.rates.is_some());
        let share = self.work + SHARE_OF_TURN;
        while let Some(frame) = Frame::split(rest, limit)? {
            if frame.is_subscribe()
                && !(to_the_end || hung_up)
                && self.announce_first(client, frame, version)?
            {
                self.pause(client.slot, Pause::Cluster);
                break;
            }
            self.counters.packets_received.add(1);
            // A PUBLISH does not go through `Packet`: moving it in and out costs more than decoding it.
            let pause = if frame.is_publish() {
                let publish = Publish::decode::<false>(frame, version)?;
                let slowed = if metered { self.meter(client, frame.size)? } else { None };
                self.handle_publish(client, &publish)?.or(slowed)
            } else {
                self.handle_other(client, frame, version)?
            };
            *rest = &rest[frame.size..];
            if !frame.is_publish() && pause.is_none() {
                self.take_plain_acks(client, rest);
            }
            self.accounting.wal.boundary();
            if (pause.is_some() || self.work > share) && !to_the_end {
                let turn = (self.work > share).then_some(Pause::Turn);
                if let Some(pause) =
                    pause.filter(|&pause| !hung_up || pause == Pause::Interceptor).or(turn)
                {
                    self.pause(client.slot, pause);
                    break;
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn handle_other(&mut self, client: Client, frame: Frame, version: Version) -> Handled {
        match Ack::decode_frame(frame, version) {
            Some(ack) => self.handle_ack(client, ack?),
            None => self.handle_control(client, frame, version),
        }
    }

    #[inline(never)]
    fn handle_control(&mut self, client: Client, frame: Frame, version: Version) -> Handled {
        self.flush_burst();
        let packet = Packet::decode(frame, version)?;
        self.counters
            .replies
            .add(u64::from(!matches!(packet, Packet::Disconnect(_) | Packet::Ack(_))));
        match packet {
            Packet::Subscribe(subscribe) => self.handle_subscribe(client, subscribe),
            Packet::Unsubscribe(unsubscribe) => self.handle_unsubscribe(client, unsubscribe),
            Packet::PingReq => {
                self.answer_ping(client);
                Ok(None)
            }
            Packet::Disconnect(disconnect) => Err(self.handle_disconnect(client, disconnect)),
            Packet::Auth(auth) => self.handle_auth(client, auth),
            Packet::Ack(ack) => self.handle_ack(client, ack),
            Packet::Publish(_) => unreachable!("the caller takes these"),
        }
    }

    fn handle_disconnect(&mut self, client: Client, disconnect: Disconnect) -> EndReason {
        if let Some(seconds) = disconnect.session_expiry_s {
            if seconds > 0 && !self.sessions[client.session].outlives_connection() {
                return DecodeError::Protocol("DISCONNECT gives expiry to a session without")
                    .into();
            }
            self.set_expiry(client.session, self.allowed_expiry_s(seconds));
        }
        match disconnect.code {
            ReasonCode::SUCCESS => EndReason::Normal,
            code => EndReason::DisconnectWithWill(code),
        }
    }
}
