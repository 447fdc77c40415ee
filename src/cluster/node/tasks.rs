//! A node's tasks, as futures within one task of the runtime.
//!
//! The runtime's own tasks are aligned to cache lines. glibc cannot use such a block again once small
//! ones that last lie beside it, so a task for each CONNECT would cost 600 bytes for each filter.

use crate::cluster::host::propagate_panic;
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use std::cell::RefCell;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::{JoinSet, unconstrained};

pub struct Tasks {
    new: UnboundedSender<LocalBoxFuture<'static, ()>>,
    driver: RefCell<JoinSet<()>>,
}

impl Tasks {
    pub fn start() -> Self {
        let (new, mut added) = unbounded_channel();
        let mut driver = JoinSet::new();
        // The set yields by itself, and a budget would only have it poll in vain.
        driver.spawn_local(unconstrained(async move {
            let mut running = FuturesUnordered::new();
            loop {
                tokio::select! {
                    biased;
                    Some(task) = added.recv() => running.push(task),
                    Some(()) = running.next() => {}
                    else => return,
                }
            }
        }));
        Self { new, driver: driver.into() }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let _ = self.new.send(Box::pin(task));
    }

    /// Panics if one of the tasks has.
    pub fn check(&self) {
        if let Some(ended) = self.driver.borrow_mut().try_join_next() {
            propagate_panic(ended);
        }
    }

    pub async fn stop(&self) {
        self.driver.take().shutdown().await;
    }
}
