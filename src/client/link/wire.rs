//! A socket that never blocks, with its layers and the MQTT bytes in each direction.

use super::{Loss, Poller};
use crate::codec::Frame;
use crate::transport::{self, ClientLayers};
use socket2::SockRef;
use std::io::{ErrorKind, Read};
use std::mem;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

const READ_BYTES: usize = 128 << 10;
/// With this much unsent, no more messages should be added.
const UNSENT_BYTES: usize = 256 << 10;
/// Four times the replies that all packet ids can be owed at once.
const REPLY_BYTES: usize = 2 << 20;
/// A buffer that one large packet has grown is cut back to this.
const KEPT_BYTES: usize = 1 << 20;
/// How long a wait for a packet goes on after a stop.
const GRACE: Duration = Duration::from_secs(2);

pub trait Socket: Read + AsFd + mio::event::Source {}

impl<S: Read + AsFd + mio::event::Source> Socket for S {}

pub struct Wire<S> {
    socket: S,
    layers: Option<Box<ClientLayers>>,
    buffer: Box<[u8]>,
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    /// How much of what is ready for the socket it has taken.
    written: usize,
    /// What has been added in reply to its packets since there last was room.
    reply_bytes: usize,
    was_full: bool,
    is_alive: bool,
    /// `input` may hold packets that came behind one which was waited for.
    is_ahead: bool,
    /// Reported once all that came before it has been read.
    end: Option<Loss>,
}

impl<S: Socket> Wire<S> {
    pub fn new(
        mut socket: S,
        layers: Option<Box<ClientLayers>>,
        poller: &Poller,
    ) -> Result<Self, Loss> {
        poller.watch(&mut socket)?;
        let (buffer, input, output) = (vec![0; READ_BYTES].into(), Vec::new(), Vec::new());
        let (was_full, is_alive) = (false, false);
        Ok(Self {
            socket,
            layers,
            buffer,
            input,
            output,
            written: 0,
            reply_bytes: 0,
            was_full,
            is_alive,
            is_ahead: false,
            end: None,
        })
    }

    /// Reads once. Only after `false` does the poller tell of more.
    pub fn read(&mut self) -> Result<bool, Loss> {
        if mem::take(&mut self.is_ahead) {
            return Ok(true);
        }
        self.end.take().map_or(Ok(()), Err)?;
        let bytes = match self.socket.read(&mut self.buffer) {
            Ok(0) => return Err(Loss::Closed),
            Ok(count) => &self.buffer[..count],
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(true),
            Err(error) => return Err(error.into()),
        };
        self.is_alive = true;
        match self.layers.as_mut().map(|layers| layers.receive(bytes, &mut self.input)) {
            None => self.input.extend_from_slice(bytes),
            Some(Ok(has_ended)) => self.end = has_ended.then_some(Loss::Closed),
            Some(Err(fault)) => self.end = Some(Loss::Failed(fault.0)),
        }
        Ok(true)
    }

    /// Forgets the front of `input`.
    pub fn consume(&mut self, bytes: usize) {
        if bytes > 0 {
            self.input.drain(..bytes);
            self.input.shrink_to(KEPT_BYTES.max(2 * self.input.len()));
        }
    }

    /// Writes what the socket takes. A failure shows in `read`, behind the broker's last words.
    pub fn write(&mut self) {
        let ready = match &mut self.layers {
            Some(layers) => {
                layers.send(&self.output);
                self.output.clear();
                self.output.shrink_to(KEPT_BYTES);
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
                    self.is_alive |= mem::take(&mut self.was_full);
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
            ready.shrink_to(KEPT_BYTES.max(2 * ready.len()));
        }
        if self.has_room() {
            self.reply_bytes = 0;
        }
    }

    /// `output` from `start` on is in reply to packets that were read. Replies cannot wait for room,
    /// so this is what bounds them.
    pub fn note_replies(&mut self, start: usize) -> Result<(), Loss> {
        self.reply_bytes += self.output.len() - start;
        if self.reply_bytes > REPLY_BYTES {
            return Err(Loss::Failed("it goes on sending, and does not read the answers".into()));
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

    /// Whether its socket holds bytes that have not been read.
    pub fn has_input(&self) -> bool {
        transport::has_input(&self.socket)
    }

    /// Whether the other end has been heard of since the last call.
    pub fn take_sign_of_life(&mut self) -> bool {
        mem::take(&mut self.is_alive)
    }

    /// Writes, and waits until `input` begins with a whole packet, which it leaves there.
    pub fn await_frame(
        &mut self,
        deadline: Instant,
        poller: &mut Poller,
    ) -> Result<Frame<'_>, Loss> {
        self.write();
        while Frame::split(&self.input, u32::MAX)?.is_none() {
            if !self.read()? {
                poller.wait_within(deadline, GRACE)?;
            }
            self.write();
        }
        self.is_ahead = true;
        Frame::split(&self.input, u32::MAX)?.ok_or(Loss::Closed)
    }

    /// Sends the rest, and waits for the other end to close. Closing with input unread would reset
    /// the connection, and the broker might then miss the last packets.
    pub fn close(mut self, deadline: Instant, poller: &mut Poller) {
        self.write();
        self.layers.iter_mut().for_each(|layers| layers.close());
        let mut is_shut = false;
        while Instant::now() < deadline {
            self.write();
            if self.unsent_bytes() == 0 && !mem::replace(&mut is_shut, true) {
                let _ = SockRef::from(&self.socket).shutdown(Shutdown::Write);
            }
            self.input.clear();
            match self.read() {
                Ok(true) => {}
                Ok(false) => poller.wait(Some(deadline)),
                Err(_) => return,
            }
        }
    }
}
