//! The last message that has come by each lane of each node, so that one which is sent again is
//! not routed twice.

use crate::model::StoredId;
use crate::wal::{LogWriter, Record, Recovered};
use ahash::HashMap;
use std::mem;

/// By node and lane.
#[derive(Default)]
pub(super) struct Marks(HashMap<(u32, u64), Mark>);

struct Mark {
    up_to: StoredId,
    is_logged: bool,
}

impl Marks {
    pub fn recover(log: &mut Recovered) -> Self {
        Self(log.heard.drain().map(|(key, up_to)| (key, Mark { up_to, is_logged: true })).collect())
    }

    #[inline]
    pub fn is_new(&self, node: u32, id: StoredId) -> bool {
        self.0.get(&(node, id.lane())).is_none_or(|mark| mark.up_to < id)
    }

    /// Notes that a message has come. Returns false if it has come before.
    #[inline]
    pub fn advance(&mut self, node: u32, id: StoredId) -> bool {
        let is_new = self.is_new(node, id);
        if is_new {
            self.0.insert((node, id.lane()), Mark { up_to: id, is_logged: false });
        }
        is_new
    }

    /// Logs that a message has come, if it has an id.
    #[inline]
    pub fn log(&mut self, node: u32, id: Option<StoredId>, wal: &mut LogWriter) {
        let Some(up_to) = id else { return };
        wal.record(Record::Heard { node, up_to });
        self.0.insert((node, up_to.lane()), Mark { up_to, is_logged: true });
    }

    pub fn log_all(&mut self, wal: &mut LogWriter) {
        for (&(node, _), mark) in &mut self.0 {
            if !mem::replace(&mut mark.is_logged, true) {
                wal.record(Record::Heard { node, up_to: mark.up_to });
            }
        }
    }

    pub fn list(&self) -> Vec<(u32, StoredId)> {
        self.0.iter().map(|(&(node, _), mark)| (node, mark.up_to)).collect()
    }
}
