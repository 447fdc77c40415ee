//! The limits on the admin port's connections, at which idle ones make way for new ones.

use super::connection::Connection;
use super::descriptors;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

/// If none of them is idle, more wait in the kernel's backlog.
const CONNECTIONS_MAX: usize = 512;
/// The time that a connection has for its request before it can be evicted. A backlog waits this
/// long only once, however long it is.
const REQUEST_GRACE: Duration = Duration::from_millis(250);
const ROOM_RETRY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct OpenConnections {
    /// Each with the task that serves and owns it.
    open: Vec<(Weak<Connection>, JoinHandle<()>)>,
    /// Since when there has been a backlog that did not fit.
    blocked_since: Option<Instant>,
}

impl OpenConnections {
    pub fn add(&mut self, connection: Weak<Connection>, task: JoinHandle<()>) {
        self.open.push((connection, task));
    }

    pub fn note_empty_backlog(&mut self) {
        self.blocked_since = None;
    }

    /// Waits until a new connection fits. Returns `None` if there is no descriptor to be had for it.
    pub async fn make_room(&mut self, mut stream: TcpStream) -> Option<TcpStream> {
        loop {
            self.open.retain(|(connection, _)| connection.strong_count() > 0);
            let idle = self.list_idle();
            if !descriptors::may_keep(&stream) {
                stream = descriptors::renumber(stream).ok()?;
            }
            if !descriptors::may_keep(&stream) {
                if idle.is_empty() {
                    return None;
                }
            } else if self.open.len() < CONNECTIONS_MAX && idle.len() < descriptors::most_idle() {
                return Some(stream);
            }
            match self.choose(&idle) {
                Some(index) => {
                    let (_, task) = self.open.swap_remove(index);
                    task.abort();
                    // Its descriptor is free after this.
                    let _ = task.await;
                }
                None => sleep(ROOM_RETRY).await,
            }
        }
    }

    /// Returns since when each idle connection has been so, with its index.
    fn list_idle(&self) -> Vec<(Instant, usize)> {
        let since = |index| Some((self.get(index)?.idle_since()?, index));
        let mut idle: Vec<_> = (0..self.open.len()).filter_map(since).collect();
        idle.sort_unstable();
        idle
    }

    /// Returns the one that has been idle longest, of those whose request is not waiting unread.
    fn choose(&mut self, idle: &[(Instant, usize)]) -> Option<usize> {
        let now = Instant::now();
        let blocked_since = *self.blocked_since.get_or_insert(now);
        idle.iter()
            .take_while(|&&(since, _)| since.min(blocked_since) + REQUEST_GRACE <= now)
            .map(|&(_, index)| index)
            .find(|&index| self.get(index).is_some_and(|connection| !connection.has_input()))
    }

    fn get(&self, index: usize) -> Option<Arc<Connection>> {
        self.open[index].0.upgrade()
    }
}
