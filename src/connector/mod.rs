//! What consumes a persistent session on the broker's behalf: bridges and webhooks.
//!
//! Each runs on a thread of its own, and is an MQTT client of its own broker over a socket pair. It
//! acknowledges a message only when the other side has it, so its queue is that session's.

pub mod bridge;
mod local;
pub mod webhook;

pub use local::LocalNode;

use crate::client::link::Bell;
use parking_lot::Mutex;
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

/// Running connectors of one kind, each with a status `S`.
pub struct Connectors<S> {
    running: Vec<(Arc<Bell>, Arc<Mutex<S>>)>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl<S: Clone> Connectors<S> {
    pub fn status(&self) -> Vec<S> {
        self.running.iter().map(|(_, status)| status.lock().clone()).collect()
    }

    /// Tells them to end, and does not wait.
    pub fn begin_stop(&self) {
        self.running.iter().for_each(|(bell, _)| bell.stop());
    }

    /// Ends them and waits for that. It may be called more than once.
    pub fn stop(&self) {
        self.begin_stop();
        self.threads.lock().drain(..).for_each(|thread| drop(thread.join()));
    }

    fn new() -> Self {
        Self { running: Vec::new(), threads: Mutex::default() }
    }

    fn spawn(
        &mut self,
        thread_name: &str,
        handles: (Arc<Bell>, Arc<Mutex<S>>),
        run: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        self.running.push(handles);
        self.threads.get_mut().push(crate::model::spawn_vital(thread_name, run)?);
        Ok(())
    }
}

impl<S> Drop for Connectors<S> {
    /// It does not wait, since it may run on a reactor.
    fn drop(&mut self) {
        self.running.iter().for_each(|(bell, _)| bell.stop());
    }
}
