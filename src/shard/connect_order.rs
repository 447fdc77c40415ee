//! Of two CONNECTs with one client id the later wins, however long their logins take.

use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Numbers each CONNECT as it is read, on whichever shard, and knows which are undecided.
#[derive(Default)]
pub struct ConnectOrder(Mutex<Numbers>);

#[derive(Default)]
struct Numbers {
    last: u64,
    undecided: BTreeSet<u64>,
}

/// A CONNECT's place in the order. Dropping it marks the CONNECT as decided.
pub struct ConnectNumber {
    number: u64,
    order: Arc<ConnectOrder>,
}

impl ConnectOrder {
    pub fn next(self: &Arc<Self>) -> ConnectNumber {
        let numbers = &mut *self.0.lock();
        numbers.last += 1;
        numbers.undecided.insert(numbers.last);
        ConnectNumber { number: numbers.last, order: self.clone() }
    }

    pub fn oldest_undecided(&self) -> Option<u64> {
        self.0.lock().undecided.first().copied()
    }
}

impl ConnectNumber {
    pub fn get(&self) -> u64 {
        self.number
    }
}

impl Drop for ConnectNumber {
    fn drop(&mut self) {
        self.order.0.lock().undecided.remove(&self.number);
    }
}
