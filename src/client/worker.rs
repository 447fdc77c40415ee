//! A client's thread. It alone has the socket, so keep-alive and reconnection go on whatever the
//! program does.

use super::Error;
use super::connection::{Backoff, ConnectSettings, ConnectionError, Poller, RemoteConnection};
use super::inbox::ReceiveQueue;
use super::requests::Requests;
use crate::codec::{AckKind, Frame, QoS, ReasonCode, ServerPacket, Version};
use crate::transport::Dialer;
use parking_lot::{Condvar, Mutex};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a stop waits for the broker to finish QoS 2 flows and to close.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// The inbox may grow this far past its limit while a call waits for an answer behind it.
const OVERSHOOT_BYTES: usize = 64 << 20;

pub struct ClientShared {
    pub state: Mutex<ClientState>,
    pub changed: Condvar,
    pub buffer_bytes: usize,
}

pub struct ClientState {
    pub requests: Requests,
    pub inbox: ReceiveQueue,
    pub is_connected: bool,
    /// Some encoded bytes have not been written to the socket.
    pub is_writing: bool,
    /// The thread has to be woken to see a change.
    pub is_asleep: bool,
    /// The number of calls that wait for the broker.
    pub callers: usize,
    pub dropped: u64,
    /// Whether a stop sends DISCONNECT, which cancels the will.
    pub sends_disconnect: bool,
    /// Set when the thread has ended.
    pub end: Option<Error>,
}

pub struct Worker {
    pub shared: Arc<ClientShared>,
    pub dialer: Dialer,
    pub connect: ConnectSettings,
    pub poller: Poller,
}

impl ClientShared {
    pub fn new(buffer_bytes: usize) -> Self {
        let state = ClientState {
            requests: Requests::new(),
            inbox: ReceiveQueue::default(),
            is_connected: true,
            is_writing: false,
            is_asleep: false,
            callers: 0,
            dropped: 0,
            sends_disconnect: false,
            end: None,
        };
        Self { state: Mutex::new(state), changed: Condvar::new(), buffer_bytes }
    }
}

impl Worker {
    pub fn run(mut self, first: RemoteConnection) {
        // A session that outlives its connection is resumed, even if it began clean.
        self.connect.clean_start &=
            self.connect.version != Version::V5 || self.connect.session_expiry_s == 0;
        let mut backoff = Backoff::new(&self.connect);
        let mut attempt = Ok(first);
        let end = loop {
            let began = Instant::now();
            let was_up = attempt.is_ok();
            let error = attempt.map_or_else(|error| error, |connection| self.serve(connection));
            if let Some(end) = final_error(&error) {
                break end;
            }
            let level = if was_up { log::Level::Warn } else { log::Level::Debug };
            log::log!(level, "{}: {error}; trying again", self.dialer);
            if !self.poller.sleep(backoff.next(began.elapsed())) {
                break Error::Closed;
            }
            let packet = self.connect.packet();
            attempt = RemoteConnection::open(
                &self.dialer,
                &packet,
                self.connect.timeout,
                &mut self.poller,
            );
        };
        let mut state = self.shared.state.lock();
        state.requests.fail_callers(&end);
        state.end = Some(end);
        self.shared.changed.notify_all();
    }

    fn serve(&mut self, mut connection: RemoteConnection) -> ConnectionError {
        let mut state = self.shared.state.lock();
        state.requests.begin(&connection.negotiated);
        state.requests.detector.begin(&mut connection.stream.output);
        state.inbox.begin(&connection.negotiated, !self.connect.clean_start);
        state.is_connected = true;
        drop(state);
        let error = loop {
            if let Err(error) = self.turn(&mut connection) {
                break error;
            }
        };
        let mut state = self.shared.state.lock();
        state.is_connected = false;
        state.is_writing = false;
        if error.may_be_caused_by_message() {
            state.requests.note_close();
        }
        let sends_disconnect = state.sends_disconnect;
        drop(state);
        self.shared.changed.notify_all();
        if matches!(error, ConnectionError::Stopped) {
            if sends_disconnect {
                connection.negotiated.encoder.client_disconnect(&mut connection.stream.output);
            }
            connection.stream.close(Instant::now() + CLOSE_TIMEOUT, &mut self.poller);
        }
        error
    }

    fn turn(&mut self, connection: &mut RemoteConnection) -> Result<(), ConnectionError> {
        let shared = &*self.shared;
        let stop_at = self.poller.stopped_at().map(|at| at + CLOSE_TIMEOUT);
        let mut state = shared.state.lock();
        state.is_asleep = false;
        let is_read = state.wants_input(shared.buffer_bytes);
        let has_read = is_read && connection.stream.read()?;
        let before = connection.stream.output.len();
        state.handle_input(connection, shared.buffer_bytes)?;
        connection.stream.output.append(&mut state.inbox.acks);
        connection.stream.note_replies(before)?;
        if stop_at.is_some_and(|at| !state.inbox.awaits_release() || Instant::now() >= at) {
            return Err(ConnectionError::Stopped);
        }
        let ping_at = connection.keep_alive(is_read)?;
        let has_more = !connection.stream.has_room()
            || state.requests.transmit(
                &connection.negotiated,
                self.connect.inflight,
                &mut connection.stream.output,
            );
        connection.stream.write();
        state.is_writing = connection.stream.unsent_bytes() > 0;
        let is_idle = !(has_read || (has_more && connection.stream.has_room()));
        state.is_asleep = is_idle;
        shared.changed.notify_all();
        drop(state);
        if is_idle {
            self.poller.wait(ping_at.into_iter().chain(stop_at).min());
        }
        Ok(())
    }
}

impl ClientState {
    fn wants_input(&self, limit: usize) -> bool {
        self.inbox.bytes < limit.saturating_add(if self.callers > 0 { OVERSHOOT_BYTES } else { 0 })
    }

    fn handle_input(
        &mut self,
        connection: &mut RemoteConnection,
        limit: usize,
    ) -> Result<(), ConnectionError> {
        let version = connection.negotiated.encoder.version;
        let mut used = 0;
        // A program that publishes in answer to a flood must still get its acknowledgements.
        let drops_qos_0 = self.callers > 0 && self.inbox.bytes >= limit.saturating_mul(2);
        while let Some(frame) = Frame::split(&connection.stream.input[used..], u32::MAX)? {
            used += frame.size;
            match ServerPacket::decode(frame, version)? {
                ServerPacket::Publish(publish) if drops_qos_0 && publish.qos == QoS::AtMostOnce => {
                    self.dropped += 1;
                }
                ServerPacket::Publish(publish) => {
                    self.inbox.add(&publish, version != Version::V31 || frame.is_dup())?;
                }
                ServerPacket::Ack(ack) if ack.kind == AckKind::PubRel => self.inbox.release(ack.id),
                ServerPacket::Ack(ack) => {
                    self.requests.handle_ack(
                        ack,
                        &connection.negotiated,
                        &mut connection.stream.output,
                    );
                }
                ServerPacket::SubAck(id, codes) | ServerPacket::UnsubAck(id, codes) => {
                    self.requests.handle_codes(id, codes);
                }
                ServerPacket::PingResp => {
                    self.requests.detector.note_pong(&mut connection.stream.output)
                }
                ServerPacket::Disconnect(code, reason) => {
                    return Err(ConnectionError::disconnected(code, reason));
                }
                ServerPacket::ConnAck(_) => return Err(ConnectionError::SecondConnAck),
            }
        }
        connection.stream.input.consume(used);
        Ok(())
    }
}

/// Returns the error that ends the client, if reconnecting would be refused again or would evict
/// the client that took over.
fn final_error(error: &ConnectionError) -> Option<Error> {
    match error {
        ConnectionError::Stopped => Some(Error::Closed),
        ConnectionError::Disconnected(ReasonCode::SESSION_TAKEN_OVER, _) => {
            Some(Error::Connection("another client with this id has taken over".into()))
        }
        ConnectionError::Refused(code, _) if matches!(code.value(), 0x84..=0x87 | 0x8a | 0x8c) => {
            Some(Error::Refused(code.value()))
        }
        _ => None,
    }
}
