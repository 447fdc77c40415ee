use super::Loss;
use mio::event::Source;
use mio::{Events, Interest, Poll, Token, Waker};
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// Where a thread with a socket or two waits. It does not say which is ready: its owner tries all.
pub struct Poller {
    poll: Poll,
    events: Events,
    bell: Arc<Bell>,
}

/// Wakes a [`Poller`] from another thread.
pub struct Bell {
    waker: Waker,
    stopped_at: OnceLock<Instant>,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let waker = Waker::new(poll.registry(), Token(0))?;
        let bell = Arc::new(Bell { waker, stopped_at: OnceLock::new() });
        Ok(Self { poll, events: Events::with_capacity(8), bell })
    }

    pub fn bell(&self) -> Arc<Bell> {
        self.bell.clone()
    }

    /// Until the socket is closed.
    pub fn watch(&self, socket: &mut impl Source) -> io::Result<()> {
        self.poll.registry().register(socket, Token(1), Interest::READABLE | Interest::WRITABLE)
    }

    pub fn stopped_at(&self) -> Option<Instant> {
        self.bell.stopped_at.get().copied()
    }

    /// Returns when something may have happened, or at `until`.
    pub fn wait(&mut self, until: Option<Instant>) {
        let timeout = until.map(|at| at.saturating_duration_since(Instant::now()));
        // It fails only when a signal interrupts it.
        let _ = self.poll.poll(&mut self.events, timeout);
    }

    /// The same, but it fails at `deadline`, and `grace` after a stop.
    pub fn wait_within(&mut self, deadline: Instant, grace: Duration) -> Result<(), Loss> {
        let (now, end) = (Instant::now(), self.stopped_at().map(|at| at + grace));
        if end.is_some_and(|end| now >= end) {
            return Err(Loss::Stopped);
        }
        if now >= deadline {
            return Err(Loss::Failed("it did not answer in time".into()));
        }
        self.wait(Some(end.map_or(deadline, |end| end.min(deadline))));
        Ok(())
    }

    /// False if a stop cut it short.
    pub fn sleep(&mut self, time: Duration) -> bool {
        let until = Instant::now() + time;
        while self.wait_within(until, Duration::ZERO).is_ok() {}
        self.stopped_at().is_none()
    }
}

impl Bell {
    pub fn ring(&self) {
        let _ = self.waker.wake();
    }

    pub fn stop(&self) {
        self.stopped_at.get_or_init(Instant::now);
        self.ring();
    }
}
