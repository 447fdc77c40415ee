use crate::model::ShardId;
use crossbeam_utils::CachePadded;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use std::ops::Deref;
use std::sync::Arc;

/// A read-write lock whose readers write to no memory that they share.
///
/// A shard that reads gets a reference, which it keeps under a lock of its own. A writer takes those
/// references back, so it pays only for the shards that have read since the last write.
pub struct ShardedLock<T> {
    master: CachePadded<Mutex<Master<T>>>,
    reader_slots: Box<[ReaderSlot<T>]>,
}

struct Master<T> {
    value: Arc<T>,
    readers: Vec<ShardId>,
}

type ReaderSlot<T> = CachePadded<Mutex<Option<Arc<T>>>>;

impl<T> ShardedLock<T> {
    pub fn new(value: T, shards: usize) -> Self {
        let master = Mutex::new(Master { value: Arc::new(value), readers: Vec::new() });
        Self {
            master: master.into(),
            reader_slots: (0..shards).map(|_| ReaderSlot::default()).collect(),
        }
    }

    /// Reads for a shard, on that shard's thread alone.
    #[inline]
    pub fn read_as<R>(&self, shard: ShardId, read: impl FnOnce(&T) -> R) -> R {
        read(&self.lock_as(shard))
    }

    /// Does the same as [`ShardedLock::read_as`], for as long as the result is kept.
    #[inline(always)]
    pub fn lock_as(&self, shard: ShardId) -> impl Deref<Target = Arc<T>> {
        let slot = self.reader_slots[usize::from(shard)].lock();
        MutexGuard::try_map(slot, Option::as_mut).unwrap_or_else(|slot| {
            drop(slot);
            self.add_reader(shard)
        })
    }

    #[cold]
    fn add_reader(&self, shard: ShardId) -> MappedMutexGuard<'_, Arc<T>> {
        let mut master = self.master.lock();
        master.readers.push(shard);
        let slot = self.reader_slots[usize::from(shard)].lock();
        MutexGuard::map(slot, |slot| slot.insert(master.value.clone()))
    }

    /// Reads off the publish path. It keeps other readers of its kind waiting.
    pub fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.master.lock().value)
    }

    pub fn write(&self) -> MappedMutexGuard<'_, T> {
        MutexGuard::map(self.master.lock(), |Master { value, readers }| {
            for shard in readers.drain(..) {
                *self.reader_slots[usize::from(shard)].lock() = None;
            }
            Arc::get_mut(value).expect("no reader has a reference")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_see_each_write_whole_and_never_an_older_one() {
        const WRITES: u32 = 20_000;
        let lock = ShardedLock::new((0, 0), 3);
        std::thread::scope(|scope| {
            for shard in 0..3 {
                let lock = &lock;
                let mut last = 0;
                scope.spawn(move || {
                    while last < WRITES {
                        let (first, second) = lock.read_as(shard, |&pair| pair);
                        assert!(first == second && first >= last);
                        last = first;
                    }
                });
            }
            for _ in 0..WRITES {
                let mut pair = lock.write();
                pair.0 += 1;
                pair.1 += 1;
            }
        });
    }
}
