use super::token;
use crate::session::Output;
use crate::shard::ConnectionKey;
use mio::net::TcpStream;
use mio::{Interest, Registry};
use smallvec::SmallVec;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::Shutdown;

const SLICES_PER_WRITE: usize = 128;

/// A connection's socket, and what the edge-triggered poll has said of it. It is registered once,
/// for reading and writing, and never modified.
pub struct Socket {
    stream: TcpStream,
    registered: bool,
    readable: bool,
    writable: bool,
    hung_up: bool,
    /// It is listed for a read in the next turn.
    pub listed: bool,
}

pub enum Received<'a> {
    Bytes(&'a [u8]),
    Nothing,
    End(io::Result<()>),
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            registered: false,
            readable: true,
            writable: true,
            hung_up: false,
            listed: false,
        }
    }

    pub fn register(&mut self, registry: &Registry, key: ConnectionKey) -> io::Result<()> {
        if std::mem::replace(&mut self.registered, true) {
            return Ok(());
        }
        registry.register(&mut self.stream, token(key), Interest::READABLE | Interest::WRITABLE)
    }

    pub fn deregister(&mut self, registry: &Registry) {
        if std::mem::take(&mut self.registered) {
            // If this fails, the old poll reports a key that is no longer in use.
            let _ = registry.deregister(&mut self.stream);
        }
    }

    /// Returns whether it has stopped being full.
    pub fn note_readiness(&mut self, readable: bool, writable: bool, hung_up: bool) -> bool {
        self.hung_up |= hung_up;
        self.readable |= readable || hung_up;
        (writable || hung_up) && !std::mem::replace(&mut self.writable, true)
    }

    pub fn is_readable(&self) -> bool {
        self.readable
    }

    /// Has the next `read` ask the kernel, whatever the poll has said.
    pub fn assume_readable(&mut self) {
        self.readable = true;
    }

    pub fn read<'a>(&mut self, buffer: &'a mut [u8]) -> Received<'a> {
        if !self.readable {
            return Received::Nothing;
        }
        match self.stream.read(buffer) {
            Ok(0) => {
                (self.readable, self.hung_up) = (false, false);
                Received::End(Ok(()))
            }
            Ok(count) => {
                // A short read has emptied the socket. But a FIN that came with the data gets no
                // event of its own.
                self.readable = count == buffer.len() || self.hung_up;
                Received::Bytes(&buffer[..count])
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => Received::Bytes(&[]),
            Err(error) => {
                self.readable = false;
                if error.kind() == ErrorKind::WouldBlock {
                    Received::Nothing
                } else {
                    Received::End(Err(error))
                }
            }
        }
    }

    /// Writes as much as the socket takes. Returns the count, and whether it would take more.
    pub fn write(&mut self, output: &Output) -> io::Result<(usize, bool)> {
        if !self.writable || output.is_empty() {
            return Ok((0, false));
        }
        let (offered, written) = match output.as_contiguous() {
            Some(bytes) => (bytes.len(), self.stream.write(bytes)),
            None => {
                let slices: SmallVec<[IoSlice; 16]> =
                    output.slices().take(SLICES_PER_WRITE).collect();
                let sent = socket2::SockRef::from(&self.stream)
                    .send_vectored_with_flags(&slices, NO_SIGNAL);
                (slices.iter().map(|slice| slice.len()).sum(), sent)
            }
        };
        let count = match written {
            Ok(count) => count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok((0, true)),
            Err(error) => return Err(error),
        };
        self.writable = count == offered;
        Ok((count, self.writable && count < output.len()))
    }

    pub fn shut_down_sending(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Write);
    }
}

/// An embedding program may not ignore SIGPIPE.
const NO_SIGNAL: i32 = libc::MSG_NOSIGNAL;

/// By the slot of their connection.
#[derive(Default)]
pub struct Sockets {
    slots: Vec<Option<(u32, Socket)>>,
    /// Those whose slot had a new tenant before the shard's effect for them was carried out.
    displaced: Vec<(ConnectionKey, Socket)>,
    /// Those that may not be registered yet.
    pub new: Vec<ConnectionKey>,
}

impl Sockets {
    pub fn insert(&mut self, key: ConnectionKey, socket: Socket) {
        let slot = key.slot as usize;
        if self.slots.len() <= slot {
            self.slots.resize_with(slot + 1, || None);
        }
        let old = self.slots[slot].replace((key.generation, socket));
        self.displaced
            .extend(old.map(|(generation, old)| (ConnectionKey { generation, ..key }, old)));
        self.new.push(key);
    }

    #[inline]
    pub fn get(&mut self, key: ConnectionKey) -> Option<&mut Socket> {
        let (generation, socket) = self.slots.get_mut(key.slot as usize)?.as_mut()?;
        (*generation == key.generation).then_some(socket)
    }

    pub fn remove(&mut self, key: ConnectionKey) -> Option<Socket> {
        let current =
            self.slots.get_mut(key.slot as usize)?.take_if(|slot| slot.0 == key.generation);
        current.map(|(_, socket)| socket).or_else(|| {
            let at = self.displaced.iter().position(|&(other, _)| other == key)?;
            Some(self.displaced.swap_remove(at).1)
        })
    }
}
