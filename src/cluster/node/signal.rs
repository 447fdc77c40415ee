//! A value that tasks of one thread can wait on. Unlike the runtime's own, it wakes them in a fixed
//! order, so that a simulated run replays from its seed.

use std::cell::RefCell;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Signal<T> {
    value: RefCell<T>,
    has_changed: Notify,
}

impl<T: Clone + PartialEq> Signal<T> {
    pub fn get(&self) -> T {
        self.value.borrow().clone()
    }

    pub fn set(&self, value: T) {
        if *self.value.borrow() != value {
            self.value.replace(value);
            self.has_changed.notify_waiters();
        }
    }

    pub async fn wait_until(&self, holds: impl Fn(&T) -> bool) {
        while !holds(&self.value.borrow()) {
            self.has_changed.notified().await;
        }
    }
}

impl Signal<bool> {
    pub async fn wait(&self) {
        self.wait_until(|&is_set| is_set).await;
    }
}
