//! Reads one node's log for a merge.

use crate::model::{MessageBuf, StoredId};
use crate::store::format::{FileName, HEADER_BYTES, Kind};
use crate::store::layout::Layout;
use crate::store::read::{self, Visitor};
use crate::store::snapshot::LogScan;
use crate::store::{Disk, StoreError};
use crate::wal::{FRAME_HEADER_BYTES, PUBLISHED_LANES, Record, StoredSession};
use ahash::HashMap;
use std::mem;
use std::rc::Rc;

/// A node's log as it was at the second cut.
pub struct NodeLog {
    pub name: String,
    pub number: u32,
    /// The node has given up those of its first retained messages whose topics the cluster had.
    pub has_merged_retained: bool,
    pub disk: Box<dyn Disk>,
    /// The names and lengths of its files at the first cut.
    pub first_cut: Vec<(String, u64)>,
}

/// By node and lane, the last message that a node has had.
#[derive(Clone)]
pub struct Heard(Rc<HashMap<(u32, u64), StoredId>>);

/// What a node's log adds up to.
pub struct NodeState {
    pub log: NodeLog,
    /// Its `owners` are only the groups.
    pub scan: LogScan<'static>,
    pub heard: Heard,
    /// Of the messages that are retained or unsettled.
    pub bodies: HashMap<StoredId, MessageBuf>,
}

/// A session as one node has it.
pub struct SessionCopy {
    /// The node's place among those that are merged.
    pub node: usize,
    pub id: StoredId,
    pub stored: StoredSession,
    /// What the node had received when this copy last took messages.
    pub heard: Heard,
}

/// Replays a log, but keeps what it hands over after the first cut.
struct CutReader {
    node: usize,
    scan: LogScan<'static>,
    /// The first frame that was not whole at the first cut.
    first_cut: Option<(FileName, u64)>,
    ended: Vec<SessionCopy>,
    /// The last record was a `Stamp`, so an `Unretain` is a client's removal, and not that of a copy.
    follows_stamp: bool,
}

impl NodeLog {
    /// Returns false if a compaction has replaced what was logged between the cuts.
    pub fn shows_first_cut(&self) -> std::io::Result<bool> {
        let cut_in = self.last_file_at_first_cut().map_or(0, |(name, _)| name.number);
        let files = Layout::read(&*self.disk)?.files;
        Ok(files.iter().all(|(name, _)| name.kind == Kind::Segment || name.number <= cut_in))
    }

    fn last_file_at_first_cut(&self) -> Option<(FileName, u64)> {
        Layout::of(self.first_cut.clone()).files.pop()
    }

    fn first_frame_after_cut(&self) -> std::io::Result<Option<(FileName, u64)>> {
        let Some((file, length)) = self.last_file_at_first_cut() else { return Ok(None) };
        let mut offset = HEADER_BYTES as u64;
        while offset + FRAME_HEADER_BYTES as u64 <= length {
            let mut records = [0; 4];
            match self.disk.read(&file.to_string(), offset, &mut records) {
                // A recovery has cut off a torn tail since.
                Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => break,
                read => read?,
            }
            let end = offset + FRAME_HEADER_BYTES as u64 + u64::from(u32::from_le_bytes(records));
            if end > length {
                break;
            }
            offset = end;
        }
        Ok(Some((file, offset)))
    }

    /// Returns its state and its sessions. `node` is its place among the logs that are merged.
    pub(super) fn read(self, node: usize) -> Result<(NodeState, Vec<SessionCopy>), StoreError> {
        let first_cut = self.first_frame_after_cut()?;
        let mut reader = CutReader {
            node,
            scan: LogScan::default(),
            first_cut,
            ended: Vec::new(),
            follows_stamp: false,
        };
        let (files, _) = read::read_log(&*self.disk, &Layout::read(&*self.disk)?, &mut reader)?;
        let CutReader { mut scan, ended: mut sessions, .. } = reader;
        scan.index.files = files.into_iter().map(|file| (file.name, file)).collect();
        scan.state.finish();

        let mut bodies = HashMap::default();
        scan.find_bodies(&*self.disk, &scan.referenced(false), |id, body| {
            bodies.insert(id, body.to_message());
            Ok(())
        })?;
        let state = &mut scan.state;
        let heard = Heard(mem::take(&mut state.heard).into());
        let own = state.owners.extract_if(.., |id, _| !state.groups.contains_key(id));
        sessions.extend(own.map(|(id, stored)| SessionCopy {
            node,
            id,
            stored,
            heard: heard.clone(),
        }));
        Ok((NodeState { log: self, scan, heard, bodies }, sessions))
    }
}

impl Heard {
    pub fn has(&self, from: u32, message: StoredId) -> bool {
        self.0.get(&(from, message.lane())).is_some_and(|&up_to| message <= up_to)
    }
}

impl Visitor for CutReader {
    fn record(&mut self, file: FileName, offset: u64, record: Record) -> Result<(), StoreError> {
        let follows_stamp =
            mem::replace(&mut self.follows_stamp, matches!(record, Record::Stamp { .. }));
        if Some((file, offset)) >= self.first_cut {
            match record {
                Record::Settled { up_to } if up_to.lane() >= PUBLISHED_LANES => return Ok(()),
                Record::Horizon { .. } => return Ok(()),
                Record::Unretain { .. } if !follows_stamp => return Ok(()),
                Record::End { owner } => self.keep_ended(owner),
                _ => {}
            }
        }
        self.scan.record(file, offset, record)
    }
}

impl CutReader {
    /// Keeps what a persistent session is about to lose, since it may have moved to another node.
    fn keep_ended(&mut self, id: StoredId) {
        let state = &mut self.scan.state;
        let Some(session) = state.owners.get_mut(&id).filter(|it| it.expiry_s.is_some()) else {
            return;
        };
        let mut stored = mem::take(session);
        if stored.presence.is_some() {
            stored.disconnected_at_ms = state.clock.steady_ms;
        }
        session.client_id = stored.client_id.clone();
        session.disconnected_at_ms = stored.disconnected_at_ms;
        session.epoch = stored.epoch;
        session.presence = stored.presence.take();
        session.will = stored.will.take();
        let heard = Heard(state.heard.clone().into());
        self.ended.push(SessionCopy { node: self.node, id, stored, heard });
    }
}
