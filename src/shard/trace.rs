//! Copies the packets of chosen client ids to whoever watches. With nobody watching it costs one
//! comparison for each read and each write, and nothing for a packet.

use super::{ConnectionKey, Shard};
use crate::codec::{Connect, Version};
use crate::history::HistoryEntry;
use crate::model::ClientId;
use std::mem;

/// How much of each packet is copied.
const HEAD_BYTES: usize = 2048;

pub enum Traced {
    /// Described here, so that its password goes nowhere. With its size.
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

/// It gets the wall time too, and must not block.
pub type TraceSink = Box<dyn FnMut(u64, Traced) + Send>;

pub struct Trace {
    id: u64,
    client_id: ClientId,
    sink: TraceSink,
    /// An evicted connection is still written to when its successor has begun.
    taps: Vec<Tap>,
}

struct Tap {
    connection: ConnectionKey,
    version: Version,
    inbound: Cutter,
    outbound: Cutter,
}

/// Finds the packets in a stream, and keeps only their starts.
#[derive(Default)]
struct Cutter {
    /// Of what was under way when the trace began.
    skip: usize,
    head: Vec<u8>,
    seen: usize,
    size: Option<usize>,
}

impl Cutter {
    fn feed(&mut self, mut bytes: &[u8], mut found: impl FnMut(Vec<u8>, usize)) {
        let skipped = self.skip.min(bytes.len());
        (self.skip, bytes) = (self.skip - skipped, &bytes[skipped..]);
        while !bytes.is_empty() {
            let wanted = self.size.map_or(1, |size| size - self.seen);
            let piece;
            (piece, bytes) = bytes.split_at(wanted.min(bytes.len()));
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

impl Trace {
    fn feed(&mut self, key: ConnectionKey, is_inbound: bool, bytes: &[u8], at_ms: u64) {
        let Some(tap) = self.taps.iter_mut().find(|tap| tap.connection == key) else { return };
        let (version, cutter) =
            (tap.version, if is_inbound { &mut tap.inbound } else { &mut tap.outbound });
        cutter.feed(bytes, |head, size| {
            (self.sink)(at_ms, Traced::Packet { is_inbound, version, head, size })
        });
    }
}

impl Shard {
    pub fn begin_trace(&mut self, id: u64, client_id: ClientId, sink: TraceSink) {
        let slot = self.sessions.find(&client_id).and_then(|at| self.sessions[at].connection);
        let mut trace = Trace { id, client_id, sink, taps: Vec::new() };
        if let Some(slot) = slot {
            self.tap(&mut trace, slot, &self.connections[slot].input);
        }
        self.traces.push(trace);
    }

    pub fn end_trace(&mut self, id: u64) {
        self.traces.retain(|trace| trace.id != id);
    }

    /// `input` has been read and not handled, so it starts with a packet.
    fn tap(&self, trace: &mut Trace, slot: u32, input: &[u8]) {
        let (connection, key) = (&self.connections[slot], self.connections.key(slot));
        let skip = connection.outbox.map_or(0, |outbox| self.outboxes[outbox].ready.len());
        trace.taps.retain(|tap| self.connections.slot(tap.connection).is_some());
        trace.taps.push(Tap {
            connection: key,
            version: connection.encoder.version,
            inbound: Cutter::default(),
            outbound: Cutter { skip, ..Cutter::default() },
        });
        trace.feed(key, true, input, self.now.wall_ms());
    }

    #[cold]
    pub(super) fn trace_connect(&mut self, slot: u32, candidate: &super::PendingConnect) {
        let mut traces = mem::take(&mut self.traces);
        for trace in traces.iter_mut().filter(|trace| trace.client_id == candidate.client_id) {
            let (connect, size) = candidate.connect();
            let text = format!("from {}, {}", candidate.source(&connect), describe(&connect));
            (trace.sink)(self.now.wall_ms(), Traced::Connect(text, size));
            self.tap(trace, slot, &candidate.input[size..]);
        }
        self.traces = traces;
    }

    #[cold]
    pub(super) fn trace_input(&mut self, key: ConnectionKey, bytes: &[u8]) {
        self.traces.iter_mut().for_each(|trace| trace.feed(key, true, bytes, self.now.wall_ms()));
    }

    #[cold]
    pub(super) fn trace_output(&mut self, key: ConnectionKey, mut written: usize) {
        let Some(outbox) = self.connections[key.slot].outbox else { return };
        for slice in self.outboxes[outbox].ready.slices() {
            let sent = &slice[..slice.len().min(written)];
            self.traces
                .iter_mut()
                .for_each(|trace| trace.feed(key, false, sent, self.now.wall_ms()));
            written -= sent.len();
        }
    }

    pub(super) fn trace_entry(&mut self, client_id: &ClientId, entry: &HistoryEntry) {
        for trace in self.traces.iter_mut().filter(|trace| trace.client_id == *client_id) {
            (trace.sink)(entry.at_ms, Traced::HistoryEntry(entry.clone()));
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
