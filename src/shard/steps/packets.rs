//! Bytes from a connection, cut into packets and handed to their handlers.

use super::Shard;
use crate::codec::{Ack, DecodeError, Disconnect, Frame, Packet, Publish, ReasonCode, Version};
use crate::model::EndReason;
use crate::shard::connections::{Handled, Pause, Stage};
use crate::shard::context::{Activity, Share};
use crate::shard::effect::Effect;
use crate::shard::keys::{Client, ConnectionKey, ConnectionSlot};

/// A read of this much shows that a client is alive, even if it completes no packet.
const SIGN_OF_LIFE_BYTES: usize = 256;

/// A connection whose read has caused more work than this is heavy.
const LIGHT_READ_WORK: usize = 64 << 10;

/// How far to go with a connection's input.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Until {
    Paused,
    /// The connection is about to end, so nothing pauses it.
    TheEnd,
}

impl Shard {
    /// Returns false while a connection is paused, or waits for its login. [`Effect::Read`] ends that.
    #[inline]
    pub fn wants_input(&self, key: ConnectionKey) -> bool {
        self.connections.slot(key).is_some_and(|slot| {
            !self.connections.is_blocked(slot)
                && (self.connections[slot].stage() != Stage::Connecting
                    || self.lobby.awaits_client(slot))
        })
    }

    pub fn handle_bytes(&mut self, key: ConnectionKey, bytes: &[u8]) {
        let Some(slot) = self.connections.slot(key) else { return };
        self.cx.counters.bytes_received.add(bytes.len() as u64);
        if self.cx.monitor.traces.is_active() {
            self.cx.monitor.traces.copy_input(key, bytes, self.cx.now.wall_ms());
        }
        match self.connections[slot].stage() {
            Stage::Open(session) => self.read_open(key, Client { slot, session }, bytes),
            Stage::Connecting => {
                self.lobby.handle_bytes(&mut self.cx, &mut self.connections, slot, bytes)
            }
            Stage::Closing { .. } | Stage::Lingering => {}
        }
    }

    /// A large packet has exactly the room that it needs, so what follows it is handled apart.
    #[inline]
    fn read_open(&mut self, key: ConnectionKey, client: Client, bytes: &[u8]) {
        let missing = self.connections[client.slot].missing_bytes();
        let (first, rest) = bytes.split_at(missing.unwrap_or(usize::MAX).min(bytes.len()));
        self.read_packets(client, first, Until::Paused);
        if !rest.is_empty() && self.connections.client(key).is_some() {
            self.read_packets(client, rest, Until::Paused);
        }
    }

    /// Handles all that has been read from a connection which is about to end, paused or not.
    pub(super) fn finish_input(&mut self, slot: ConnectionSlot) {
        self.read_unhandled(slot, Until::TheEnd);
    }

    /// Resumes the connections whose pauses are over, as far as this turn allows. Each kind of pause
    /// has its own part of that, so that none starves another.
    pub(super) fn resume_waiting(&mut self) {
        let run = self.cx.work.begin(Activity::Resuming);

        for pause in Pause::POLLED {
            let part = self.cx.work.part_of(&run, Pause::POLLED.len(), 0);
            for _ in 0..self.connections.count_waiting(pause) {
                if !pause.is_over(&self.cx) || self.connections.count_waiting(pause) == 0 {
                    break;
                }
                if let Some(slot) = self.connections.pop_waiting(pause) {
                    self.resume(slot);
                    if self.cx.work.has_spent(part) {
                        break;
                    }
                }
            }
        }
        self.cx.work.finish(run);
    }

    /// Handles what has been read from a connection meanwhile, and asks for more.
    pub(super) fn resume(&mut self, slot: ConnectionSlot) {
        let key = self.connections.key(slot);
        if !self.connections.unpause(&self.cx, slot) {
            return;
        }
        if self.connections[slot].stage() == Stage::Connecting
            && self.lobby.claimant(slot).is_some()
        {
            return self.cx.emit(Effect::Claim(key));
        }
        self.read_unhandled(slot, Until::Paused);
        self.cx.emit(Effect::Read(key));
    }

    fn read_unhandled(&mut self, slot: ConnectionSlot, until: Until) {
        let connection = &self.connections[slot];
        if let Some(session) = connection.session().filter(|_| connection.unhandled_bytes() > 0) {
            self.read_packets(Client { slot, session }, &[], until);
        }
    }

    fn read_packets(&mut self, client: Client, bytes: &[u8], until: Until) {
        let mut input = self.connections.take_input(client.slot);
        let is_in_place = input.is_empty();
        if !is_in_place {
            input.extend_from_slice(bytes);
            self.cx.work.add(bytes.len());
        }
        let mut rest = if is_in_place { bytes } else { &input };
        let offered = rest.len();
        let handled = self.handle_packets(client, &mut rest, until);
        self.flush_fanout();
        if let Err(reason) = handled {
            return self.end_connection(client.slot, reason);
        }
        let Self { cx, connections, sessions, router, .. } = self;
        let has_packet = rest.len() < offered;
        if has_packet || bytes.len() >= SIGN_OF_LIFE_BYTES {
            connections.note_heard(cx, client.slot);
        }
        let left = if is_in_place || has_packet {
            cx.work.add(rest.len());
            rest.to_vec()
        } else {
            input
        };
        connections.keep_input(cx, client.slot, left);
        connections.pause_if_clogged(client.slot);
        connections.make_room_for_packet(cx, client.slot);
        router.send_queued(cx, connections, sessions, client.session);
    }

    #[inline(always)]
    fn handle_packets(
        &mut self,
        client: Client,
        rest: &mut &[u8],
        until: Until,
    ) -> Result<(), EndReason> {
        let connection = &self.connections[client.slot];
        let may_pause = until == Until::Paused;
        if connection.is_paused() && may_pause {
            return Ok(());
        }
        let version = connection.encoder.version;
        let has_hung_up = connection.has_hung_up();
        let limit = connection.packet_bytes;
        let has_rate_limit = self.connections.has_rate_limit(client.slot);
        let share = self.cx.work.new_share();
        let light_share = self.cx.work.share_of(LIGHT_READ_WORK);
        while let Some(frame) = Frame::split(rest, limit)? {
            if frame.is_subscribe()
                && may_pause
                && !has_hung_up
                && self.announce_subscribe(client, frame, version)?
            {
                self.connections.pause(client.slot, Pause::Cluster);
                break;
            }
            self.cx.counters.packets_received.add(1);
            let before = *rest;
            *rest = &rest[frame.size..];
            // A PUBLISH does not go through `Packet`: moving it in and out costs more than decoding it.
            let pause = if frame.is_publish() {
                let publish = Publish::decode::<false>(frame, version)?;
                let slowed =
                    if has_rate_limit { self.charge_rate(client, frame.size)? } else { None };
                self.handle_publish(client, &publish)?.or(slowed)
            } else if let Some(ack) = Ack::decode_frame(frame, version) {
                self.sessions.handle_acks(
                    &mut self.cx,
                    &mut self.connections,
                    client,
                    ack?,
                    rest,
                )?;
                None
            } else {
                let pause = self.handle_control(client, frame, version, share)?;
                if pause == Some(Pause::Turn) {
                    self.cut_short(client, until);
                    if may_pause {
                        *rest = before;
                    }
                }
                pause
            };
            self.cx.accounting.wal.boundary();
            let is_spent = self.cx.work.has_spent(share);
            if (pause.is_some() || is_spent) && may_pause {
                let pause = pause.filter(|&pause| !has_hung_up || pause == Pause::Interceptor);
                if let Some(pause) = pause.or(is_spent.then_some(Pause::Turn)) {
                    let is_heavy =
                        frame.size > LIGHT_READ_WORK || self.cx.work.has_spent(light_share);
                    self.connections.pause_by_weight(client.slot, pause, is_heavy);
                    break;
                }
            }
        }
        Ok(())
    }

    fn charge_rate(&mut self, client: Client, bytes: usize) -> Handled {
        let pause = self.connections.charge_rate(client.slot, bytes, self.cx.now.ms)?;
        if pause.is_some() {
            self.rearm(client);
        }
        Ok(pause)
    }

    /// Accounts for a SUBSCRIBE or an UNSUBSCRIBE that has had its share of the turn. It is handled again
    /// in the next, or left without an answer if its connection is about to end.
    #[cold]
    fn cut_short(&mut self, client: Client, until: Until) {
        self.cx.counters.replies.subtract(1);
        match until {
            Until::Paused => self.cx.counters.packets_received.subtract(1),
            Until::TheEnd => drop(self.connections.take_progress(client.slot)),
        }
    }

    /// Handles a packet that is neither a PUBLISH nor a plain acknowledgement. It returns
    /// [`Pause::Turn`] if `share` is spent before the end of the packet.
    #[inline(never)]
    fn handle_control(
        &mut self,
        client: Client,
        frame: Frame,
        version: Version,
        share: Share,
    ) -> Handled {
        self.flush_fanout();
        let packet = if self.connections.has_progress(client.slot) {
            Packet::decode_again(frame, version)?
        } else {
            Packet::decode(frame, version)?
        };
        if !matches!(packet, Packet::Disconnect(_) | Packet::Ack(_)) {
            self.cx.counters.replies.add(1);
        }
        match packet {
            Packet::Subscribe(subscribe) => return self.handle_subscribe(client, subscribe, share),
            Packet::Unsubscribe(unsubscribe) => {
                return self.handle_unsubscribe(client, unsubscribe, share);
            }
            Packet::PingReq => self.connections.answer_ping(&mut self.cx, client.slot),
            Packet::Disconnect(disconnect) => {
                return Err(self.handle_disconnect(client, disconnect));
            }
            Packet::Auth(auth) => self.connections.handle_auth(
                &mut self.cx,
                client.slot,
                &self.sessions[client.session],
                auth,
            )?,
            // A PUBREL with DUP, as MQTT 3.1 resends it.
            Packet::Ack(ack) => self.sessions.handle_acks(
                &mut self.cx,
                &mut self.connections,
                client,
                ack,
                &mut &[][..],
            )?,
            Packet::Publish(_) => unreachable!("the caller takes PUBLISH"),
        }
        Ok(None)
    }

    /// Returns the reason with which a DISCONNECT ends its connection.
    fn handle_disconnect(&mut self, client: Client, disconnect: Disconnect) -> EndReason {
        if let Some(wanted_s) = disconnect.session_expiry_s {
            if wanted_s > 0 && !self.sessions[client.session].outlives_connection() {
                return DecodeError::Protocol("DISCONNECT gives expiry to a session without")
                    .into();
            }
            let expiry_s = self.cx.settings.mqtt.allowed_expiry_s(wanted_s);
            self.sessions.set_expiry(&mut self.cx, client.session, expiry_s);
        }
        match disconnect.code {
            ReasonCode::SUCCESS => EndReason::Normal,
            code => EndReason::DisconnectWithWill(code),
        }
    }
}
