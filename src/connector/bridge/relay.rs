//! A bridge's two connections, joined by a forwarder in each direction.

use super::error::{CloseReason, Side};
use super::forwarder::{Forwarder, Outputs};
use crate::client::connection::{
    ConnectionError, LocalConnection, PacketStream, RemoteConnection, StreamSocket,
};
use crate::codec::{AckKind, Frame, PacketId, Publish, ReasonCode, ServerPacket, Version};

use std::time::Instant;

pub struct BridgeRelay<'a> {
    pub local: LocalConnection,
    pub remote: RemoteConnection,
    pub outbound: Forwarder<'a>,
    pub inbound: Forwarder<'a>,
    /// The remote's answers to packets of the bridge's own.
    pub answers: Vec<(PacketId, ReasonCode)>,
}

impl BridgeRelay<'_> {
    /// Reads and writes each socket once. Returns when the next turn is due if nothing happens.
    pub fn turn(&mut self) -> Result<Option<Instant>, CloseReason> {
        let local = &mut self.local.stream;
        let remote = &mut self.remote.stream;
        let outbound = &mut self.outbound;
        let inbound = &mut self.inbound;
        let version = self.remote.negotiated.encoder.version;

        let reads_remote = inbound.wants_input() && local.has_room();
        let from_remote = reads_remote && remote.read().map_err(CloseReason::Remote)?;
        let keep = |id, code| self.answers.push((id, code));
        let before = remote.output.len();
        handle_input(remote, version, local, [inbound, outbound], keep)
            .map_err(CloseReason::Remote)?;
        remote.note_replies(before).map_err(CloseReason::Remote)?;

        let reads_local = outbound.wants_input() && remote.has_room();
        let from_local = reads_local && local.read().map_err(CloseReason::local)?;
        handle_input(local, Version::V5, remote, [outbound, inbound], |_, _| ())
            .map_err(CloseReason::local)?;

        let mut outputs = Outputs { source: &mut local.output, target: &mut remote.output };
        outbound.forward_waiting(&mut outputs).map_err(CloseReason::local)?;
        let mut outputs = Outputs { source: &mut remote.output, target: &mut local.output };
        inbound.forward_waiting(&mut outputs).map_err(CloseReason::Remote)?;

        // A remote that takes nothing is itself the reason why it is not read.
        let silence_counts = reads_remote || !remote.has_room();
        let ping_at = self.remote.keep_alive(silence_counts).map_err(CloseReason::Remote)?;
        let local = &mut self.local.stream;
        let remote = &mut self.remote.stream;
        remote.write();
        local.write();
        // A socket that was skipped raises no new event.
        let is_busy = from_remote
            || from_local
            || (!reads_remote && inbound.wants_input() && local.has_room())
            || (!reads_local && outbound.wants_input() && remote.has_room());
        Ok(if is_busy { Some(Instant::now()) } else { ping_at })
    }

    /// Returns why the bridge has to reconnect, which is the only way to have messages resent.
    pub fn reconnect_reason(&self) -> Option<CloseReason> {
        if let Some(code) = self.outbound.temporary_refusal {
            Some(CloseReason::TemporaryRefusal(Side::Remote, code))
        } else if let Some(code) = self.inbound.temporary_refusal {
            Some(CloseReason::TemporaryRefusal(Side::Local, code))
        } else if self.inbound.needs_resending() {
            Some(CloseReason::Overrun(Side::Remote))
        } else if self.outbound.needs_resending() {
            Some(CloseReason::Overrun(Side::Local))
        } else if self.outbound.retry_at().is_some_and(|at| at <= Instant::now()) {
            Some(CloseReason::Retry)
        } else {
            None
        }
    }
}

/// Handles all that has been read from `from`, which is the source of `outgoing` and the target of `returning`.
fn handle_input(
    from: &mut PacketStream<impl StreamSocket>,
    version: Version,
    to: &mut PacketStream<impl StreamSocket>,
    [outgoing, returning]: [&mut Forwarder; 2],
    mut answered: impl FnMut(PacketId, ReasonCode),
) -> Result<(), ConnectionError> {
    let mut rest = &from.input[..];
    while let Some(frame) = Frame::split(rest, u32::MAX)? {
        let bytes = &rest[..frame.size];
        rest = &rest[frame.size..];
        let mut outputs = Outputs { source: &mut from.output, target: &mut to.output };
        let packet = match ServerPacket::decode(frame, version) {
            Ok(packet) => packet,
            Err(error) => {
                let (qos, id) = Publish::peek_flow(frame).ok_or(error)?;
                outgoing.discard(qos, id, &mut outputs);
                continue;
            }
        };
        match packet {
            ServerPacket::Publish(publish) => {
                outgoing.handle_publish(&publish, frame.is_dup(), bytes, &mut outputs)
            }
            ServerPacket::Ack(ack) if ack.kind == AckKind::PubRel => {
                outgoing.handle_pubrel(ack.id, &mut outputs)
            }
            ServerPacket::Ack(ack) => {
                let mut outputs = Outputs { source: outputs.target, target: outputs.source };
                if !returning.handle_ack(ack, &mut outputs) && ack.kind == AckKind::PubAck {
                    answered(ack.id, ack.code);
                }
            }
            ServerPacket::SubAck(id, codes) | ServerPacket::UnsubAck(id, codes) => {
                answered(id, ReasonCode(codes.first().copied().unwrap_or(0)));
            }
            ServerPacket::PingResp => returning.detector().note_pong(outputs.source),
            ServerPacket::Disconnect(code, reason) => {
                return Err(ConnectionError::disconnected(code, reason));
            }
            ServerPacket::ConnAck(_) => return Err(ConnectionError::SecondConnAck),
        }
    }
    let handled = from.input.len() - rest.len();
    from.input.consume(handled);
    Ok(())
}
