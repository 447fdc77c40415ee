//! Of two CONNECTs with one client id the later wins, however long their logins take.

use crate::model::ShardId;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::iter::repeat_with;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// In place of a shard's oldest number, while it has no undecided CONNECT.
const NONE: u64 = u64::MAX;

/// Numbers each CONNECT as it is read, on whichever shard, and knows which are undecided.
pub struct ConnectOrder {
    last: CachePadded<AtomicU64>,
    by_shard: Box<[Arc<CachePadded<Undecided>>]>,
}

/// The undecided CONNECTs that one shard has read. The shards that they move to decide them.
struct Undecided {
    numbers: Mutex<Numbers>,
    /// None of them has a lower number. It is written under the lock.
    oldest: AtomicU64,
}

#[derive(Default)]
struct Numbers {
    /// In rising order, each with whether it is decided. The first is not.
    list: VecDeque<(u64, bool)>,
    decided: usize,
}

/// A CONNECT's place in the order. Dropping it marks the CONNECT as decided.
pub struct ConnectNumber {
    number: u64,
    undecided: Arc<CachePadded<Undecided>>,
}

impl ConnectOrder {
    pub fn new(shards: usize) -> Self {
        let undecided = || Undecided { numbers: Mutex::default(), oldest: AtomicU64::new(NONE) };
        let by_shard = repeat_with(|| Arc::new(undecided().into())).take(shards).collect();
        Self { last: CachePadded::default(), by_shard }
    }

    /// Numbers a CONNECT that `shard` has read.
    pub fn next(&self, shard: ShardId) -> ConnectNumber {
        let undecided = &self.by_shard[usize::from(shard)];
        let mut numbers = undecided.numbers.lock();
        let is_oldest = numbers.list.is_empty();
        if is_oldest {
            // Before the number is taken, so that whoever takes a later one sees this CONNECT.
            undecided.oldest.store(0, Relaxed);
        }
        let number = self.last.fetch_add(1, AcqRel) + 1;
        if is_oldest {
            undecided.oldest.store(number, Release);
        }
        numbers.list.push_back((number, false));
        ConnectNumber { number, undecided: undecided.clone() }
    }

    /// Returns a number that no undecided CONNECT is below, if there is any.
    pub fn oldest_undecided(&self) -> Option<u64> {
        let oldest = self.by_shard.iter().map(|undecided| undecided.oldest.load(Acquire));
        oldest.min().filter(|&oldest| oldest != NONE)
    }
}

impl Numbers {
    fn decide(&mut self, number: u64) {
        if self.list.front() == Some(&(number, false)) {
            self.list.pop_front();
            while self.list.front().is_some_and(|&(_, is_decided)| is_decided) {
                self.list.pop_front();
                self.decided -= 1;
            }
            return;
        }
        let place = self.list.partition_point(|&(other, _)| other < number);
        self.list[place].1 = true;
        self.decided += 1;
        if self.decided > self.list.len() / 2 {
            self.list.retain(|&(_, is_decided)| !is_decided);
            self.decided = 0;
        }
    }
}

impl ConnectNumber {
    pub fn get(&self) -> u64 {
        self.number
    }
}

impl Drop for ConnectNumber {
    fn drop(&mut self) {
        let mut numbers = self.undecided.numbers.lock();
        numbers.decide(self.number);
        let oldest = numbers.list.front().map_or(NONE, |&(number, _)| number);
        self.undecided.oldest.store(oldest, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_undecided_is_known_in_whatever_order_they_are_decided() {
        let mut rng = fastrand::Rng::with_seed(1);
        let order = ConnectOrder::new(3);
        let mut undecided = Vec::new();
        for _ in 0..20_000 {
            if undecided.is_empty() || rng.bool() {
                undecided.push(order.next(rng.usize(..3) as ShardId));
            } else {
                undecided.remove(rng.usize(..undecided.len()));
            }
            assert!(undecided.is_sorted_by_key(ConnectNumber::get));
            assert_eq!(order.oldest_undecided(), undecided.first().map(ConnectNumber::get));
        }
    }

    #[test]
    fn one_slow_login_does_not_keep_the_numbers_behind_it() {
        let order = ConnectOrder::new(1);
        let slow = order.next(0);
        for _ in 0..1000 {
            order.next(0);
        }
        assert!(slow.undecided.numbers.lock().list.len() <= 2);
    }
}
