//! A cap on how many threads do something at once.

use parking_lot::{Condvar, Mutex};

pub struct Gate {
    free: Mutex<usize>,
    freed: Condvar,
}

/// Gives its place back when it is dropped.
pub struct Pass<'a>(&'a Gate);

impl Gate {
    pub const fn new(places: usize) -> Self {
        Self { free: Mutex::new(places), freed: Condvar::new() }
    }

    /// Waits for a place.
    pub fn enter(&self) -> Pass<'_> {
        let mut free = self.free.lock();
        self.freed.wait_while(&mut free, |free| *free == 0);
        *free -= 1;
        Pass(self)
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        *self.0.free.lock() += 1;
        self.0.freed.notify_one();
    }
}
