//! A bridge's two connections, joined by a lane in each direction.

use super::lane::{Ends, Lane};
use crate::client::link::{Link, Loss, Socket, Wire};
use crate::codec::{AckKind, Frame, PacketId, Publish, ReasonCode, ServerPacket, Version};
use crate::connector::local::Local;
use std::fmt;
use std::time::Instant;

pub struct Splice<'a> {
    pub local: Local,
    pub remote: Link,
    pub outbound: Lane<'a>,
    pub inbound: Lane<'a>,
    /// The remote's answers to packets of the bridge's own.
    pub answers: Vec<(PacketId, ReasonCode)>,
}

/// Which connection has ended, and why.
pub enum Break {
    Local(Loss),
    Remote(Loss),
    /// The bridge ends both, to try again the messages that the remote has refused.
    Retry,
}

impl Splice<'_> {
    /// Reads and writes each socket once. Returns when the next turn is due if nothing happens.
    pub fn turn(&mut self) -> Result<Option<Instant>, Break> {
        let (local, remote) = (&mut self.local.wire, &mut self.remote.wire);
        let (outbound, inbound) = (&mut self.outbound, &mut self.inbound);
        let version = self.remote.granted.encoder.version;

        let reads_remote = inbound.wants_input() && local.has_room();
        let from_remote = reads_remote && remote.read().map_err(Break::Remote)?;
        let keep = |id, code| self.answers.push((id, code));
        let before = remote.output.len();
        relay(remote, version, local, [inbound, outbound], keep).map_err(Break::Remote)?;
        remote.note_replies(before).map_err(Break::Remote)?;

        let reads_local = outbound.wants_input() && remote.has_room();
        let from_local = reads_local && local.read().map_err(Break::Local)?;
        relay(local, Version::V5, remote, [outbound, inbound], |_, _| ()).map_err(Break::Local)?;

        let mut ends = Ends { source: &mut local.output, target: &mut remote.output };
        outbound.catch_up(&mut ends).map_err(Break::Local)?;
        let mut ends = Ends { source: &mut remote.output, target: &mut local.output };
        inbound.catch_up(&mut ends).map_err(Break::Remote)?;

        // A remote that takes nothing is itself the reason why it is not read.
        let is_heeded = reads_remote || !remote.has_room();
        let ping_at = self.remote.keep_alive(is_heeded).map_err(Break::Remote)?;
        let (local, remote) = (&mut self.local.wire, &mut self.remote.wire);
        remote.write();
        local.write();
        // A socket that was passed over has no new event to give.
        let is_busy = from_remote
            || from_local
            || (!reads_remote && inbound.wants_input() && local.has_room())
            || (!reads_local && outbound.wants_input() && remote.has_room());
        Ok(if is_busy { Some(Instant::now()) } else { ping_at })
    }

    /// Why the connections have to be made anew, which is the only way to have messages sent again.
    pub fn setback(&self) -> Option<Break> {
        let (outbound, inbound) = (&self.outbound, &self.inbound);
        (outbound.put_off.map(|code| Break::Remote(Loss::PutOff(code))))
            .or(inbound.put_off.map(|code| Break::Local(Loss::PutOff(code))))
            .or(inbound.needs_resending().then_some(Break::Remote(Loss::Overran)))
            .or(outbound.needs_resending().then_some(Break::Local(Loss::Overran)))
            .or(outbound.retry_at().filter(|&at| at <= Instant::now()).map(|_| Break::Retry))
    }
}

/// Handles all that has been read from `here`, which is the source of `away` and the target of `back`.
fn relay(
    here: &mut Wire<impl Socket>,
    version: Version,
    there: &mut Wire<impl Socket>,
    [away, back]: [&mut Lane; 2],
    mut answered: impl FnMut(PacketId, ReasonCode),
) -> Result<(), Loss> {
    let mut rest = &here.input[..];
    while let Some(frame) = Frame::split(rest, u32::MAX)? {
        let bytes;
        (bytes, rest) = rest.split_at(frame.size);
        let mut ends = Ends { source: &mut here.output, target: &mut there.output };
        let packet = match ServerPacket::decode(frame, version) {
            Ok(packet) => packet,
            Err(error) => {
                let (qos, id) = Publish::peek_flow(frame).ok_or(error)?;
                away.discard(qos, id, &mut ends);
                continue;
            }
        };
        match packet {
            ServerPacket::Publish(publish) => {
                away.offer(&publish, frame.is_dup(), bytes, &mut ends)
            }
            ServerPacket::Ack(ack) if ack.kind == AckKind::PubRel => {
                away.release(ack.id, &mut ends)
            }
            ServerPacket::Ack(ack) => {
                let mut ends = Ends { source: ends.target, target: ends.source };
                if !back.answer(ack, &mut ends) && ack.kind == AckKind::PubAck {
                    answered(ack.id, ack.code);
                }
            }
            ServerPacket::SubAck(id, codes) | ServerPacket::UnsubAck(id, codes) => {
                answered(id, ReasonCode(codes.first().copied().unwrap_or(0)));
            }
            ServerPacket::PingResp => back.caution().note_pong(ends.source),
            ServerPacket::Disconnect(code, why) => return Err(Loss::told(code, why)),
            ServerPacket::ConnAck(_) => return Err(Loss::Failed("a second CONNACK".into())),
        }
    }
    here.consume(here.input.len() - rest.len());
    Ok(())
}

impl fmt::Display for Break {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(loss) => write!(f, "on the local broker, {loss}"),
            Self::Remote(loss) => loss.fmt(f),
            Self::Retry => f.write_str("connecting again, to send the messages that it refused"),
        }
    }
}
