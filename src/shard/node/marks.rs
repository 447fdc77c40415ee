//! The last message that has come by each lane of each node, so that one which is sent again is
//! not routed twice.

use crate::model::{SHARDS_MAX, StoredId};
use crate::shard::cluster::ingress_shard;
use crate::wal::{LogWriter, Record, Recovered};
use ahash::HashMap;
use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};
use std::mem;

/// The lanes are divided as they are among the shards, so each part has one user but after a crash.
#[derive(Default)]
pub(super) struct SharedMarks(Vec<CachePadded<Mutex<Marks>>>);

/// By node and lane.
#[derive(Default)]
pub(super) struct Marks(HashMap<(u32, u64), Mark>);

struct Mark {
    up_to: StoredId,
    is_logged: bool,
}

impl SharedMarks {
    pub fn recover(log: &mut Recovered, shards: usize) -> Self {
        let marks = Self((0..shards).map(|_| CachePadded::default()).collect());
        for ((node, _), up_to) in log.heard.drain() {
            marks.of(node, up_to).set(node, up_to, true);
        }
        marks
    }

    /// Locks the part that has this message's lane.
    #[inline]
    pub fn of(&self, node: u32, id: StoredId) -> MutexGuard<'_, Marks> {
        self.0[ingress_shard(node, id.lane() as usize % SHARDS_MAX, self.0.len())].lock()
    }

    /// Logs that a message has come, if it has an id.
    #[inline]
    pub fn log(&self, node: u32, id: Option<StoredId>, wal: &mut LogWriter) {
        let Some(up_to) = id else { return };
        wal.record(Record::Heard { node, up_to });
        self.of(node, up_to).set(node, up_to, true);
    }

    /// Logs all marks, ahead of what another shard may log once it finds them logged.
    pub fn log_all(&self, wal: &mut LogWriter) {
        for part in &self.0 {
            let mut part = part.lock();
            for (&(node, _), mark) in &mut part.0 {
                if !mem::replace(&mut mark.is_logged, true) {
                    wal.record(Record::Heard { node, up_to: mark.up_to });
                }
            }
            wal.submit();
        }
    }

    pub fn list(&self) -> Vec<(u32, StoredId)> {
        let mut list = Vec::new();
        for part in &self.0 {
            list.extend(part.lock().0.iter().map(|(&(node, _), mark)| (node, mark.up_to)));
        }
        list
    }
}

impl Marks {
    #[inline]
    pub fn is_new(&self, node: u32, id: StoredId) -> bool {
        self.0.get(&(node, id.lane())).is_none_or(|mark| mark.up_to < id)
    }

    /// Notes that a message has come. Returns false if it has come before.
    #[inline]
    pub fn advance(&mut self, node: u32, id: StoredId) -> bool {
        let is_new = self.is_new(node, id);
        if is_new {
            self.set(node, id, false);
        }
        is_new
    }

    #[inline]
    fn set(&mut self, node: u32, up_to: StoredId, is_logged: bool) {
        self.0.insert((node, up_to.lane()), Mark { up_to, is_logged });
    }
}
