use super::ConnectionError;
use mio::event::Source;
use mio::{Events, Interest, Poll, Token};
use rustix::event::{PollFd, PollFlags, Timespec};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// How long a wait for a packet goes on after a stop.
const STOP_GRACE: Duration = Duration::from_secs(2);

/// A way for a thread to wait for a socket.
pub trait Wait {
    /// Watches the socket until it is closed.
    fn register(&self, socket: &mut impl Source) -> io::Result<()>;

    /// Returns when the socket may have input, or room if `is_writing`. It fails at the deadline.
    fn wait_for_socket(
        &mut self,
        socket: BorrowedFd,
        is_writing: bool,
        deadline: Option<Instant>,
    ) -> Result<(), ConnectionError>;
}

/// Waits for one socket. It needs no file descriptor of its own, and no other thread can wake it.
pub struct Blocking;

/// Waits for a few sockets, or for a [`Waker`]. It does not say which socket is ready, so its owner
/// tries all.
pub struct Poller {
    poll: Poll,
    events: Events,
    waker: Arc<Waker>,
}

/// Wakes a [`Poller`] from another thread.
pub struct Waker {
    inner: mio::Waker,
    stopped_at: OnceLock<Instant>,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let inner = mio::Waker::new(poll.registry(), Token(0))?;
        let waker = Arc::new(Waker { inner, stopped_at: OnceLock::new() });
        Ok(Self { poll, events: Events::with_capacity(8), waker })
    }

    pub fn waker(&self) -> Arc<Waker> {
        self.waker.clone()
    }

    pub fn stopped_at(&self) -> Option<Instant> {
        self.waker.stopped_at.get().copied()
    }

    /// Returns when something may have happened, or at `until`.
    pub fn wait(&mut self, until: Option<Instant>) {
        let timeout = until.map(|at| at.saturating_duration_since(Instant::now()));
        // It fails only when a signal interrupts it.
        let _ = self.poll.poll(&mut self.events, timeout);
    }

    /// Like `wait`, but fails at `deadline`, or `grace` after a stop.
    pub fn wait_within(
        &mut self,
        deadline: Option<Instant>,
        grace: Duration,
    ) -> Result<(), ConnectionError> {
        let now = Instant::now();
        let end = self.stopped_at().map(|at| at + grace);
        if end.is_some_and(|end| now >= end) {
            return Err(ConnectionError::Stopped);
        }
        if deadline.is_some_and(|deadline| now >= deadline) {
            return Err(ConnectionError::TimedOut);
        }
        self.wait(deadline.into_iter().chain(end).min());
        Ok(())
    }

    /// Sleeps, and returns false if the thread has been asked to stop.
    pub fn sleep(&mut self, time: Duration) -> bool {
        let until = Instant::now() + time;
        while self.wait_within(Some(until), Duration::ZERO).is_ok() {}
        self.stopped_at().is_none()
    }
}

impl Wait for Poller {
    fn register(&self, socket: &mut impl Source) -> io::Result<()> {
        self.poll.registry().register(socket, Token(1), Interest::READABLE | Interest::WRITABLE)
    }

    fn wait_for_socket(
        &mut self,
        _: BorrowedFd,
        _: bool,
        deadline: Option<Instant>,
    ) -> Result<(), ConnectionError> {
        self.wait_within(deadline, STOP_GRACE)
    }
}

impl Wait for Blocking {
    fn register(&self, _: &mut impl Source) -> io::Result<()> {
        Ok(())
    }

    fn wait_for_socket(
        &mut self,
        socket: BorrowedFd,
        is_writing: bool,
        deadline: Option<Instant>,
    ) -> Result<(), ConnectionError> {
        let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
        if left.is_some_and(|left| left.is_zero()) {
            return Err(ConnectionError::TimedOut);
        }
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        let flags = if is_writing { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
        match rustix::event::poll(&mut [PollFd::new(&socket, flags)], timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(io::Error::from(error).into()),
        }
    }
}

impl Waker {
    pub fn wake(&self) {
        let _ = self.inner.wake();
    }

    /// Asks the poller's thread to stop.
    pub fn stop(&self) {
        self.stopped_at.get_or_init(Instant::now);
        self.wake();
    }
}
