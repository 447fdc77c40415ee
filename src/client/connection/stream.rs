//! A non-blocking socket, with its TLS and WebSocket layers and a buffer of MQTT bytes in each
//! direction.

use super::{ConnectionError, Poller, Wait};
use crate::codec::Frame;
use crate::transport::{self, ClientLayers};
use socket2::SockRef;
use std::io::{ErrorKind, Read};
use std::mem;
use std::net::Shutdown;
use std::ops::Deref;
use std::os::fd::AsFd;
use std::time::Instant;

const READ_BYTES: usize = 128 << 10;
/// With this much unsent, no more messages should be added.
const UNSENT_BYTES: usize = 256 << 10;
/// Four times the size of one pending reply for every packet id.
const REPLY_BYTES: usize = 2 << 20;
/// A buffer that one large packet has grown is cut back to this.
const CAPACITY_BYTES_MAX: usize = 1 << 20;

pub trait StreamSocket: Read + AsFd + mio::event::Source {}

impl<S: Read + AsFd + mio::event::Source> StreamSocket for S {}

pub struct PacketStream<S> {
    socket: S,
    layers: Option<Box<ClientLayers>>,
    buffer: Box<[u8]>,
    pub input: InputBuffer,
    pub output: Vec<u8>,
    /// How many of the bytes that are ready for the socket have been written.
    written: usize,
    /// The bytes of replies that have been added since there last was room.
    reply_bytes: usize,
    was_full: bool,
    was_active: bool,
    /// `input` may hold packets that came behind one which was waited for.
    has_buffered_input: bool,
    /// An error to report once all earlier input has been read.
    end: Option<ConnectionError>,
}

/// The MQTT bytes that have been read and not yet handled.
#[derive(Default)]
pub struct InputBuffer {
    bytes: Vec<u8>,
    handled: usize,
}

impl<S: StreamSocket> PacketStream<S> {
    pub fn new(
        mut socket: S,
        layers: Option<Box<ClientLayers>>,
        waiter: &impl Wait,
    ) -> Result<Self, ConnectionError> {
        waiter.register(&mut socket)?;

        Ok(Self {
            socket,
            layers,
            buffer: vec![0; READ_BYTES].into(),
            input: InputBuffer::default(),
            output: Vec::new(),
            written: 0,
            reply_bytes: 0,
            was_full: false,
            was_active: false,
            has_buffered_input: false,
            end: None,
        })
    }

    /// Reads once, and returns whether there may be more to read. The poller reports new input only
    /// after this has returned false.
    pub fn read(&mut self) -> Result<bool, ConnectionError> {
        if mem::take(&mut self.has_buffered_input) {
            return Ok(true);
        }
        if let Some(error) = self.end.take() {
            return Err(error);
        }
        let bytes = match self.socket.read(&mut self.buffer) {
            Ok(0) => return Err(ConnectionError::Closed),
            Ok(count) => &self.buffer[..count],
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(true),
            Err(error) => return Err(error.into()),
        };
        self.was_active = true;
        self.input.compact();
        let input = &mut self.input.bytes;
        match self.layers.as_mut().map(|layers| layers.receive(bytes, input)) {
            None => input.extend_from_slice(bytes),
            Some(Ok(has_ended)) => self.end = has_ended.then_some(ConnectionError::Closed),
            Some(Err(fault)) => self.end = Some(ConnectionError::Transport(fault)),
        }
        Ok(true)
    }

    /// Writes as much as the socket takes. `read` reports a failure, after the broker's last
    /// packets.
    pub fn write(&mut self) {
        let ready = match &mut self.layers {
            Some(layers) => {
                layers.send(&self.output);
                self.output.clear();
                self.output.shrink_to(CAPACITY_BYTES_MAX);
                layers.unsent()
            }
            None => &mut self.output,
        };
        while self.written < ready.len() {
            let socket = SockRef::from(&self.socket);
            match socket.send_with_flags(&ready[self.written..], libc::MSG_NOSIGNAL) {
                Ok(count) => {
                    self.written += count;
                    // Only the other end can make room, and a ping may be stuck behind a long message.
                    self.was_active |= mem::take(&mut self.was_full);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.was_full = true;
                    break;
                }
                Err(_) => self.written = ready.len(),
            }
        }
        // Not after every write, which would move a long message many times.
        if 2 * self.written >= ready.len() {
            ready.drain(..mem::take(&mut self.written));
            ready.shrink_to(CAPACITY_BYTES_MAX.max(2 * ready.len()));
        }
        if self.has_room() {
            self.reply_bytes = 0;
        }
    }

    /// Counts `output` from `start` on as replies to the broker's packets, and fails if there are
    /// too many. Replies cannot wait for room, so this is their only bound.
    pub fn note_replies(&mut self, start: usize) -> Result<(), ConnectionError> {
        self.reply_bytes += self.output.len() - start;
        if self.reply_bytes > REPLY_BYTES {
            return Err(ConnectionError::RepliesUnread);
        }
        Ok(())
    }

    pub fn unsent_bytes(&mut self) -> usize {
        let wrapped = self.layers.as_mut().map_or(0, |layers| layers.unsent().len());
        self.output.len() + wrapped - self.written
    }

    pub fn has_room(&mut self) -> bool {
        self.unsent_bytes() < UNSENT_BYTES
    }

    /// Returns whether the socket holds unread bytes.
    pub fn has_input(&self) -> bool {
        transport::has_input(&self.socket)
    }

    /// Returns whether the broker has sent or taken bytes since the last call.
    pub fn take_activity(&mut self) -> bool {
        mem::take(&mut self.was_active)
    }

    /// Writes, and waits until `input` begins with a whole packet, which it leaves there.
    pub fn await_frame(
        &mut self,
        deadline: Option<Instant>,
        waiter: &mut impl Wait,
    ) -> Result<Frame<'_>, ConnectionError> {
        self.write();
        while Frame::split(&self.input, u32::MAX)?.is_none() {
            if !self.read()? {
                let is_writing = self.unsent_bytes() > 0;
                waiter.wait_for_socket(self.socket.as_fd(), is_writing, deadline)?;
            }
            self.write();
        }
        self.has_buffered_input = true;
        Frame::split(&self.input, u32::MAX)?.ok_or(ConnectionError::Closed)
    }

    /// Sends the rest, and waits for the other end to close. Closing with input unread would reset
    /// the connection, and the broker might then miss the last packets.
    pub fn close(mut self, deadline: Instant, poller: &mut Poller) {
        self.write();
        if let Some(layers) = &mut self.layers {
            layers.close();
        }
        let mut is_shut = false;
        while Instant::now() < deadline {
            self.write();
            if self.unsent_bytes() == 0 && !mem::replace(&mut is_shut, true) {
                let _ = SockRef::from(&self.socket).shutdown(Shutdown::Write);
            }
            self.input.consume(self.input.len());
            match self.read() {
                Ok(true) => {}
                Ok(false) => poller.wait(Some(deadline)),
                Err(_) => return,
            }
        }
    }
}

impl InputBuffer {
    /// Marks the first `count` bytes as handled.
    pub fn consume(&mut self, count: usize) {
        self.handled += count;
        // Moving the rest after every packet would take quadratic time.
        if self.handled >= self.len() {
            self.compact();
        }
    }

    fn compact(&mut self) {
        if self.handled > 0 {
            self.bytes.drain(..mem::take(&mut self.handled));
            self.bytes.shrink_to(CAPACITY_BYTES_MAX.max(2 * self.bytes.len()));
        }
    }
}

impl Deref for InputBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[self.handled..]
    }
}
