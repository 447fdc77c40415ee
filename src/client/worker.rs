//! A client's thread. It alone has the socket, so keep-alive and reconnection go on whatever the
//! program does.

use super::Error;
use super::inbox::Inbox;
use super::link::{Backoff, Link, Loss, Poller, Terms};
use super::requests::Requests;
use crate::codec::{AckKind, Frame, QoS, ReasonCode, ServerPacket, Version};
use crate::transport::Dialer;
use parking_lot::{Condvar, Mutex};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a stop waits for the broker to finish QoS 2 flows and to close.
const FAREWELL: Duration = Duration::from_secs(2);
/// The inbox may grow this far past its limit while a call waits for an answer behind it.
const OVERDRAFT_BYTES: usize = 64 << 20;

pub struct Shared {
    pub state: Mutex<State>,
    pub changed: Condvar,
    pub buffer_bytes: usize,
}

pub struct State {
    pub requests: Requests,
    pub inbox: Inbox,
    pub is_connected: bool,
    /// The socket has not taken all that was encoded.
    pub is_writing: bool,
    /// The thread has to be woken to see a change.
    pub is_asleep: bool,
    /// Calls that wait for the broker.
    pub callers: usize,
    pub dropped: u64,
    /// A stop is to send DISCONNECT, and so cancel the will.
    pub says_goodbye: bool,
    /// Set when the thread has ended.
    pub end: Option<Error>,
}

pub struct Worker {
    pub shared: Arc<Shared>,
    pub dialer: Dialer,
    pub terms: Terms,
    pub poller: Poller,
}

impl Shared {
    pub fn new(buffer_bytes: usize) -> Self {
        let state = State {
            requests: Requests::new(),
            inbox: Inbox::default(),
            is_connected: true,
            is_writing: false,
            is_asleep: false,
            callers: 0,
            dropped: 0,
            says_goodbye: false,
            end: None,
        };
        Self { state: Mutex::new(state), changed: Condvar::new(), buffer_bytes }
    }
}

impl Worker {
    pub fn run(mut self, first: Link) {
        // A session that outlives its connection is resumed, even if it began clean.
        self.terms.clean_start &=
            self.terms.version != Version::V5 || self.terms.session_expiry_s == 0;
        let (mut backoff, mut attempt) = (Backoff::new(&self.terms), Ok(first));
        let end = loop {
            let (began, was_up) = (Instant::now(), attempt.is_ok());
            let loss = attempt.map_or_else(|loss| loss, |link| self.attend(link));
            if let Some(end) = final_error(&loss) {
                break end;
            }
            let level = if was_up { log::Level::Warn } else { log::Level::Debug };
            log::log!(level, "{}: {loss}; trying again", self.dialer);
            if !self.poller.sleep(backoff.next(began.elapsed())) {
                break Error::Closed;
            }
            attempt = Link::open(&self.dialer, &self.terms, &mut self.poller);
        };
        let mut state = self.shared.state.lock();
        state.requests.fail_callers(&end);
        state.end = Some(end);
        self.shared.changed.notify_all();
    }

    fn attend(&mut self, mut link: Link) -> Loss {
        let mut state = self.shared.state.lock();
        state.requests.begin(&link.granted);
        state.requests.caution.begin(&mut link.wire.output);
        state.inbox.begin(&link.granted, !self.terms.clean_start);
        state.is_connected = true;
        drop(state);
        let loss = loop {
            if let Err(loss) = self.turn(&mut link) {
                break loss;
            }
        };
        let mut state = self.shared.state.lock();
        (state.is_connected, state.is_writing) = (false, false);
        if loss.may_be_provoked() {
            state.requests.note_close();
        }
        let says_goodbye = state.says_goodbye;
        drop(state);
        self.shared.changed.notify_all();
        if matches!(loss, Loss::Stopped) {
            if says_goodbye {
                link.granted.encoder.client_disconnect(&mut link.wire.output);
            }
            link.wire.close(Instant::now() + FAREWELL, &mut self.poller);
        }
        loss
    }

    fn turn(&mut self, link: &mut Link) -> Result<(), Loss> {
        let (shared, stop_at) = (&*self.shared, self.poller.stopped_at().map(|at| at + FAREWELL));
        let mut state = shared.state.lock();
        state.is_asleep = false;
        let is_read = state.wants_input(shared.buffer_bytes);
        let has_read = is_read && link.wire.read()?;
        let before = link.wire.output.len();
        state.handle_input(link, shared.buffer_bytes)?;
        link.wire.output.append(&mut state.inbox.acks);
        link.wire.note_replies(before)?;
        if stop_at.is_some_and(|at| !state.inbox.awaits_release() || Instant::now() >= at) {
            return Err(Loss::Stopped);
        }
        let ping_at = link.keep_alive(is_read)?;
        let has_more = !link.wire.has_room()
            || state.requests.transmit(&link.granted, self.terms.inflight, &mut link.wire.output);
        link.wire.write();
        state.is_writing = link.wire.unsent_bytes() > 0;
        let is_idle = !(has_read || (has_more && link.wire.has_room()));
        state.is_asleep = is_idle;
        shared.changed.notify_all();
        drop(state);
        if is_idle {
            self.poller.wait(ping_at.into_iter().chain(stop_at).min());
        }
        Ok(())
    }
}

impl State {
    fn wants_input(&self, limit: usize) -> bool {
        self.inbox.bytes < limit.saturating_add(if self.callers > 0 { OVERDRAFT_BYTES } else { 0 })
    }

    fn handle_input(&mut self, link: &mut Link, limit: usize) -> Result<(), Loss> {
        let (version, mut used) = (link.granted.encoder.version, 0);
        // A program that publishes in answer to a flood must still get its acknowledgements.
        let sheds = self.callers > 0 && self.inbox.bytes >= limit.saturating_mul(2);
        while let Some(frame) = Frame::split(&link.wire.input[used..], u32::MAX)? {
            used += frame.size;
            match ServerPacket::decode(frame, version)? {
                ServerPacket::Publish(publish) if sheds && publish.qos == QoS::AtMostOnce => {
                    self.dropped += 1;
                }
                ServerPacket::Publish(publish) => {
                    self.inbox.add(&publish, version != Version::V31 || frame.is_dup())?;
                }
                ServerPacket::Ack(ack) if ack.kind == AckKind::PubRel => self.inbox.release(ack.id),
                ServerPacket::Ack(ack) => {
                    self.requests.handle_ack(ack, &link.granted, &mut link.wire.output);
                }
                ServerPacket::SubAck(id, codes) | ServerPacket::UnsubAck(id, codes) => {
                    self.requests.handle_codes(id, codes);
                }
                ServerPacket::PingResp => self.requests.caution.note_pong(&mut link.wire.output),
                ServerPacket::Disconnect(code, why) => return Err(Loss::told(code, why)),
                ServerPacket::ConnAck(_) => return Err(Loss::Failed("a second CONNACK".into())),
            }
        }
        link.wire.consume(used);
        Ok(())
    }
}

/// What ends a client: trying again would be refused again, or would evict its successor.
fn final_error(loss: &Loss) -> Option<Error> {
    match loss {
        Loss::Stopped => Some(Error::Closed),
        Loss::Told(ReasonCode::SESSION_TAKEN_OVER, _) => {
            Some(Error::Connection("another client with this id has taken over".into()))
        }
        Loss::Refused(code, _) if matches!(code.value(), 0x84..=0x87 | 0x8a | 0x8c) => {
            Some(Error::Refused(code.value()))
        }
        _ => None,
    }
}
