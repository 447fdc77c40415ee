//! Connectors consume a persistent session on the broker's behalf. Bridges and webhooks are
//! connectors.
//!
//! Each runs on a thread of its own, and is an in-process MQTT client of its own broker. It
//! acknowledges a message only when the other side has it, so the session's queue is its only
//! queue.

pub mod bridge;
mod node;
pub mod webhook;

use node::LocalError;
pub use node::LocalNode;

use crate::client::connection::Waker;
use parking_lot::Mutex;
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

/// Running connectors of one kind, each with a status `S`.
pub struct Connectors<S> {
    running: Vec<(Arc<Waker>, Arc<Mutex<S>>)>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl<S: Clone> Connectors<S> {
    pub fn status(&self) -> Vec<S> {
        self.running.iter().map(|(_, status)| status.lock().clone()).collect()
    }

    /// Asks the connectors to stop, and does not wait.
    pub fn begin_stop(&self) {
        for (waker, _) in &self.running {
            waker.stop();
        }
    }

    /// Stops the connectors, and waits for their threads. It may be called more than once.
    pub fn stop(&self) {
        self.begin_stop();
        for thread in self.threads.lock().drain(..) {
            let _ = thread.join();
        }
    }

    fn new() -> Self {
        Self { running: Vec::new(), threads: Mutex::default() }
    }

    fn spawn(
        &mut self,
        thread_name: &str,
        handles: (Arc<Waker>, Arc<Mutex<S>>),
        run: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        self.running.push(handles);
        self.threads.get_mut().push(crate::model::spawn_vital(thread_name, run)?);
        Ok(())
    }
}

impl<S> Drop for Connectors<S> {
    /// Tells the connectors to stop. It does not wait for them, since it may run on a reactor.
    fn drop(&mut self) {
        for (waker, _) in &self.running {
            waker.stop();
        }
    }
}
