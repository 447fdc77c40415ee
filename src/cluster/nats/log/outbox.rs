//! The entries that JetStream has yet to confirm, between the store's threads and the sender.

use super::compress::PIECE_BYTES_MAX;
use super::entry::{EntryHeader, HEADER_BYTES, OP_BYTES_MAX, Op, WriterId};
use super::sender::SendError;
use crate::store::DiskClosed;
use bytes::Bytes;
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};
use tokio::sync::Notify;

/// Enough to keep a server busy, and little for a sync to queue behind.
const ROOM_BYTES: usize = 4 << 20;
const ROOM_ENTRIES: usize = 256;

/// How long removals and a higher floor wait for an entry that is sent anyway.
const LINGER: Duration = Duration::from_millis(200);

pub struct LogOutbox {
    state: Mutex<OutboxState>,
    changed: Condvar,
    entry_bytes: usize,
    has_lingering: Notify,
    pub has_entries: Notify,
    pub has_failed: Notify,
}

struct OutboxState {
    /// The header of the last sealed entry, with what has been confirmed since.
    header: EntryHeader,
    /// The entry that is being filled. Empty, or with room for its header.
    open: Vec<u8>,
    /// It has to be sent although no sync asks for it.
    is_lingering: bool,
    /// The first follows `header.confirmed`.
    sealed: VecDeque<Bytes>,
    sealed_bytes: usize,
    waiting_since: Vec<Instant>,
    failure: Option<Arc<LogFailure>>,
}

/// Why a log has failed permanently.
#[derive(Debug, thiserror::Error)]
pub enum LogFailure {
    #[error("the log has been closed")]
    Aborted,
    #[error("the cluster's thread has ended")]
    ThreadEnded,
    #[error("{log} {cause}")]
    Send { log: String, cause: SendError },
}

impl LogFailure {
    /// Returns whether it is no fault of the log: the node goes on in its next term.
    fn ends_a_term(&self) -> bool {
        matches!(self, Self::Aborted | Self::Send { cause: SendError::Fenced { .. }, .. })
    }
}

impl LogOutbox {
    pub fn new(writer: WriterId, floor: u64, entry_bytes: usize) -> Self {
        let state = OutboxState {
            header: EntryHeader { writer, floor, ..EntryHeader::default() },
            open: Vec::new(),
            is_lingering: false,
            sealed: VecDeque::new(),
            sealed_bytes: 0,
            waiting_since: Vec::new(),
            failure: None,
        };
        Self {
            state: Mutex::new(state),
            changed: Condvar::new(),
            entry_bytes,
            has_lingering: Notify::new(),
            has_entries: Notify::new(),
            has_failed: Notify::new(),
        }
    }

    /// Returns the most that one append may carry.
    pub fn piece_bytes(&self) -> usize {
        PIECE_BYTES_MAX.min(self.entry_bytes - HEADER_BYTES - OP_BYTES_MAX)
    }

    pub fn wait_for_room(&self) -> io::Result<()> {
        self.wait(self.state.lock(), |state| {
            state.sealed_bytes < ROOM_BYTES && state.sealed.len() < ROOM_ENTRIES
        })
    }

    pub fn push(&self, op: Op) {
        let mut state = self.state.lock();
        let carried = match op {
            Op::Append(.., bytes) | Op::Compressed(.., bytes) => bytes.len(),
            _ => 0,
        };
        if state.open.len() + OP_BYTES_MAX + carried > self.entry_bytes {
            self.seal(&mut state);
        }
        if state.open.is_empty() {
            state.open.resize(HEADER_BYTES, 0);
        }
        op.encode(&mut state.open);
    }

    /// Has all pushed operations sent with the next entry, or else soon.
    pub fn flush_soon(&self) {
        self.linger(&mut self.state.lock());
    }

    /// Seals the entries that have lingered. It never returns.
    pub async fn seal_lingering(&self) {
        loop {
            self.has_lingering.notified().await;
            tokio::time::sleep(LINGER).await;
            let mut state = self.state.lock();
            if state.is_lingering {
                self.seal(&mut state);
            }
        }
    }

    /// Returns once all pushed operations are in valid entries of the stream.
    pub fn sync(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        self.seal(&mut state);
        let number = state.header.number;
        self.wait(state, |state| state.header.confirmed >= number)
    }

    pub fn entry(&self, number: u64) -> Option<Bytes> {
        let state = self.state.lock();
        let index = number.checked_sub(state.header.confirmed + 1)?;
        state.sealed.get(index as usize).cloned()
    }

    /// Removes the oldest entry, which the stream has accepted as valid.
    pub fn confirm(&self) -> Option<Bytes> {
        let mut state = self.state.lock();
        let entry = state.sealed.pop_front()?;
        state.sealed_bytes -= entry.len();
        state.header.confirmed += 1;
        drop(state);
        self.changed.notify_all();
        Some(entry)
    }

    /// A higher floor is announced soon, since nothing is deleted until it has been.
    pub fn raise_floor(&self, floor: u64) {
        let mut state = self.state.lock();
        if floor > state.header.floor {
            state.header.floor = floor;
            let length = state.open.len().max(HEADER_BYTES);
            state.open.resize(length, 0);
            self.linger(&mut state);
        }
    }

    /// Fails every current and later call. The first failure is the one that is reported.
    pub fn fail(&self, failure: LogFailure) {
        self.state.lock().failure.get_or_insert_with(|| Arc::new(failure));
        self.changed.notify_all();
        self.has_failed.notify_one();
    }

    pub fn check(&self) -> io::Result<()> {
        self.wait(self.state.lock(), |_| true)
    }

    pub fn waiting(&self) -> Duration {
        self.state.lock().waiting_since.first().map_or(Duration::ZERO, Instant::elapsed)
    }

    fn linger(&self, state: &mut OutboxState) {
        state.is_lingering = true;
        self.has_lingering.notify_one();
    }

    fn seal(&self, state: &mut OutboxState) {
        state.is_lingering = false;
        if state.open.is_empty() {
            return;
        }
        state.header.number += 1;
        let mut entry = mem::take(&mut state.open);
        entry[..HEADER_BYTES].copy_from_slice(&state.header.encode());
        state.sealed_bytes += entry.len();
        state.sealed.push_back(entry.into());
        self.has_entries.notify_one();
    }

    fn wait(
        &self,
        mut state: MutexGuard<OutboxState>,
        is_done: impl Fn(&OutboxState) -> bool,
    ) -> io::Result<()> {
        let must_wait = |state: &mut OutboxState| state.failure.is_none() && !is_done(state);
        if must_wait(&mut state) {
            let since = Instant::now();
            state.waiting_since.push(since);
            self.changed.wait_while(&mut state, must_wait);
            if let Some(index) = state.waiting_since.iter().position(|&other| other == since) {
                state.waiting_since.remove(index);
            }
        }
        match &state.failure {
            Some(failure) if failure.ends_a_term() => Err(io::Error::other(DiskClosed)),
            Some(failure) => Err(io::Error::other(failure.clone())),
            None => Ok(()),
        }
    }
}
