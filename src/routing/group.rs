use super::{LargeQueueEntry, Members};
use crate::model::{Class, StoredId};
use crate::session::{Queue, QueueAccounting};
use crate::topic::TopicFilter;
use crate::wal::{LogWriter, Record};

use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst};

/// A shared subscription. Messages go straight to its connected members. While there is none, they
/// wait in its one backlog, which members on any shard then empty before they get anything newer.
pub struct Group {
    pub id: StoredId,
    /// With its `$share/NAME/`.
    pub filter: Arc<str>,
    pub members: Arc<Members>,
    durable: AtomicBool,
    has_backlog: AtomicBool,

    backlog: Mutex<Backlog>,
}

#[derive(Default)]
pub struct Backlog {
    pub queue: Queue,
    /// `Application` from when the first such member joins.
    pub class: Class,
    /// The last member has left.
    pub ended: bool,
    /// A member cannot be sent the first message, and waits to hear that it has gone.
    pub is_awaited: bool,
    /// Set while the queue is large.
    pub large_entry: Option<Box<LargeQueueEntry>>,
    /// What the queue was last charged beside its messages.
    pub index_bytes: usize,
}

impl Group {
    pub fn new(id: StoredId, filter: Arc<str>) -> Self {
        Self {
            id,
            filter,
            members: Arc::default(),
            durable: AtomicBool::new(false),
            has_backlog: AtomicBool::new(false),

            backlog: Mutex::default(),
        }
    }

    /// Returns a group that the log has.
    pub fn restore(id: StoredId, filter: Arc<str>, queue: Queue) -> Self {
        Self {
            durable: AtomicBool::new(true),
            has_backlog: AtomicBool::new(!queue.is_empty()),
            backlog: Mutex::new(Backlog { queue, ..Backlog::default() }),
            ..Self::new(id, filter)
        }
    }

    #[inline]
    pub fn is_durable(&self) -> bool {
        self.durable.load(Relaxed)
    }

    /// From its first durable member on, the group is logged.
    pub fn make_durable(&self, wal: &mut LogWriter) {
        let _backlog = self.backlog.lock();
        if !self.is_durable() {
            let filter = TopicFilter::trusted(&self.filter);
            wal.record(Record::Group { id: self.id, filter });
            wal.submit();
            self.durable.store(true, Relaxed);
        }
    }

    #[inline]
    pub fn has_backlog(&self) -> bool {
        self.has_backlog.load(SeqCst)
    }

    /// Locks the backlog for `change`, and logs what it records before another shard can follow.
    pub fn with_backlog<S: AsMut<QueueAccounting>, T>(
        &self,
        shard: &mut S,
        change: impl FnOnce(&mut S, &mut Backlog) -> T,
    ) -> T {
        let mut backlog = self.backlog.lock();
        let result = change(shard, &mut backlog);
        if self.has_backlog() == backlog.queue.is_empty() {
            self.has_backlog.store(!backlog.queue.is_empty(), SeqCst);
        }
        if self.is_durable() {
            shard.as_mut().wal.submit();
        }
        result
    }
}
