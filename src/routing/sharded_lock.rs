use crate::model::ShardId;
use crossbeam_utils::CachePadded;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use std::sync::Arc;

/// A read-write lock whose readers write to no memory that they share.
///
/// A shard that reads is lent a reference, which it keeps under a lock of its own. A writer calls
/// in the loans, so it pays only for the shards that have read since the last write.
pub struct ShardedLock<T> {
    home: CachePadded<Mutex<Home<T>>>,
    loans: Box<[Loan<T>]>,
}

struct Home<T> {
    value: Arc<T>,
    borrowers: Vec<ShardId>,
}

type Loan<T> = CachePadded<Mutex<Option<Arc<T>>>>;

impl<T> ShardedLock<T> {
    pub fn new(value: T, shards: usize) -> Self {
        let home = Mutex::new(Home { value: Arc::new(value), borrowers: Vec::new() });
        Self { home: home.into(), loans: (0..shards).map(|_| Loan::default()).collect() }
    }

    /// Only that shard's thread may call this.
    #[inline]
    pub fn read_as<R>(&self, shard: ShardId, read: impl FnOnce(&T) -> R) -> R {
        let loan = &self.loans[usize::from(shard)];
        if let Some(value) = &*loan.lock() {
            return read(value);
        }
        let mut home = self.home.lock();
        home.borrowers.push(shard);
        let mut loan = loan.lock();
        let value = loan.insert(home.value.clone());
        drop(home);
        read(value)
    }

    /// For readers off the publish path. It keeps other readers of its kind waiting.
    pub fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.home.lock().value)
    }

    pub fn write(&self) -> MappedMutexGuard<'_, T> {
        MutexGuard::map(self.home.lock(), |Home { value, borrowers }| {
            borrowers.drain(..).for_each(|shard| *self.loans[usize::from(shard)].lock() = None);
            Arc::get_mut(value).expect("all loans have been called in")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_see_each_write_whole_and_never_an_older_one() {
        const WRITES: u32 = 20_000;
        let lent = ShardedLock::new((0, 0), 3);
        std::thread::scope(|scope| {
            for shard in 0..3 {
                let (lent, mut last) = (&lent, 0);
                scope.spawn(move || {
                    while last < WRITES {
                        let (first, second) = lent.read_as(shard, |&pair| pair);
                        assert!(first == second && first >= last);
                        last = first;
                    }
                });
            }
            for _ in 0..WRITES {
                let mut pair = lent.write();
                pair.0 += 1;
                pair.1 += 1;
            }
        });
    }
}
