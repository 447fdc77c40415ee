//! Copies the packets of chosen client ids to whoever watches. With nobody watching it costs one
//! comparison for each read and each write, and nothing for a packet.

use crate::codec::{Connect, Version};
use crate::history::{ClientOrigin, HistoryEntry};
use crate::model::ClientId;
use crate::session::Output;
use crate::shard::keys::ConnectionKey;
use std::mem;

/// How much of each packet is copied.
const HEAD_BYTES: usize = 2048;

pub enum Traced {
    /// A description, so that its password goes nowhere, and its size.
    Connect(String, usize),
    Packet {
        is_inbound: bool,
        version: Version,
        head: Vec<u8>,
        size: usize,
    },
    /// What went into the client id's history.
    HistoryEntry(HistoryEntry),
}

/// Takes what is traced, with the wall time. It must not block.
pub type TraceSink = Box<dyn FnMut(u64, Traced) + Send>;

#[derive(Default)]
pub struct Traces(Vec<Trace>);

/// The state of a connection when a trace of it begins.
#[derive(Clone, Copy)]
pub struct TapStart<'a> {
    pub connection: ConnectionKey,
    pub version: Version,
    /// Read and not yet handled, so it starts with a packet.
    pub input: &'a [u8],
    /// What is waiting to be written, which may start within a packet.
    pub unwritten_bytes: usize,
}

struct Trace {
    id: u64,
    client_id: ClientId,
    sink: TraceSink,
    /// An evicted connection is still written to when its successor has begun.
    taps: Vec<Tap>,
}

struct Tap {
    connection: ConnectionKey,
    version: Version,
    inbound: PacketSplitter,
    outbound: PacketSplitter,
}

/// Finds the packets in a stream, and keeps only their starts.
#[derive(Default)]
struct PacketSplitter {
    /// Of what was under way when the trace began.
    skip: usize,
    head: Vec<u8>,
    seen: usize,
    size: Option<usize>,
}

impl Traces {
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        !self.0.is_empty()
    }

    /// Begins a trace, with the client id's connection if it has one.
    pub fn begin(
        &mut self,
        id: u64,
        client_id: ClientId,
        sink: TraceSink,
        open: Option<TapStart>,
        at_ms: u64,
    ) {
        let mut trace = Trace { id, client_id, sink, taps: Vec::new() };
        if let Some(start) = open {
            trace.tap(start, at_ms);
        }
        self.0.push(trace);
    }

    pub fn end(&mut self, id: u64) {
        self.0.retain(|trace| trace.id != id);
    }

    /// Copies a CONNECT of `size` bytes that is being admitted, and follows its connection from there.
    #[cold]
    pub fn copy_connect(
        &mut self,
        client_id: &ClientId,
        origin: &ClientOrigin,
        (connect, size): (Connect, usize),
        start: TapStart,
        at_ms: u64,
    ) {
        for trace in self.0.iter_mut().filter(|trace| trace.client_id == *client_id) {
            let text = format!("from {origin}, {}", describe(&connect));
            (trace.sink)(at_ms, Traced::Connect(text, size));
            trace.tap(start, at_ms);
        }
    }

    #[cold]
    pub fn copy_input(&mut self, key: ConnectionKey, bytes: &[u8], at_ms: u64) {
        for trace in &mut self.0 {
            trace.feed(key, true, bytes, at_ms);
        }
    }

    /// Copies the first `written` bytes of `output`.
    #[cold]
    pub fn copy_output(
        &mut self,
        key: ConnectionKey,
        output: &Output,
        mut written: usize,
        at_ms: u64,
    ) {
        for slice in output.slices() {
            let sent = &slice[..slice.len().min(written)];
            for trace in &mut self.0 {
                trace.feed(key, false, sent, at_ms);
            }
            written -= sent.len();
        }
    }

    pub(super) fn copy_entry(&mut self, client_id: &ClientId, entry: &HistoryEntry) {
        for trace in self.0.iter_mut().filter(|trace| trace.client_id == *client_id) {
            (trace.sink)(entry.at_ms, Traced::HistoryEntry(entry.clone()));
        }
    }

    /// Stops following a connection that has been closed.
    pub fn forget(&mut self, key: ConnectionKey) {
        for trace in &mut self.0 {
            trace.taps.retain(|tap| tap.connection != key);
        }
    }
}

impl Trace {
    fn tap(&mut self, start: TapStart, at_ms: u64) {
        self.taps.push(Tap {
            connection: start.connection,
            version: start.version,
            inbound: PacketSplitter::default(),
            outbound: PacketSplitter { skip: start.unwritten_bytes, ..PacketSplitter::default() },
        });
        self.feed(start.connection, true, start.input, at_ms);
    }

    fn feed(&mut self, key: ConnectionKey, is_inbound: bool, bytes: &[u8], at_ms: u64) {
        let Some(tap) = self.taps.iter_mut().find(|tap| tap.connection == key) else { return };
        let version = tap.version;
        let splitter = if is_inbound { &mut tap.inbound } else { &mut tap.outbound };
        splitter.feed(bytes, |head, size| {
            (self.sink)(at_ms, Traced::Packet { is_inbound, version, head, size })
        });
    }
}

impl PacketSplitter {
    fn feed(&mut self, mut bytes: &[u8], mut found: impl FnMut(Vec<u8>, usize)) {
        let skipped = self.skip.min(bytes.len());
        self.skip -= skipped;
        bytes = &bytes[skipped..];
        while !bytes.is_empty() {
            let wanted = self.size.map_or(1, |size| size - self.seen);
            let (piece, rest) = bytes.split_at(wanted.min(bytes.len()));
            bytes = rest;
            self.head.extend(piece.iter().take(HEAD_BYTES - self.head.len()));
            self.seen += piece.len();
            if self.size.is_none() && self.seen > 1 && (piece[0] < 0x80 || self.seen == 5) {
                let digits = self.head[1..].iter().rev().map(|byte| usize::from(byte & 0x7f));
                self.size = Some(self.seen + digits.fold(0, |length, digit| length << 7 | digit));
            }
            if self.size == Some(self.seen) {
                let Self { head, seen, .. } = mem::take(self);
                found(head, seen);
            }
        }
    }
}

fn describe(connect: &Connect) -> String {
    let Connect { version, clean_start, keep_alive_s, session_expiry_s, .. } = *connect;
    let mut text = format!(
        "level={} clean_start={clean_start} keep_alive={keep_alive_s} session_expiry={session_expiry_s} has_password={}",
        version as u8,
        connect.password.is_some()
    );
    text.extend(connect.auth_method.map(|method| format!(" method={method:?}")));
    text.extend(connect.will.map(|will| format!(" will={:?}", will.topic)));
    text
}
