//! How near the process is to its limit of open files.
//!
//! The kernel gives out the lowest free number, so a high one means that few are left.

use parking_lot::{Mutex, MutexGuard};
use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, getrlimit};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Clients do not get the last descriptors, so that the store can always open a file.
const LEFT_BY_CLIENTS: u64 = 16;
/// Silent connections leave a few more, for the broker's own clients, such as an admin's stream.
const LEFT_BY_SILENT: u64 = LEFT_BY_CLIENTS + 8;
/// Once no more than this many have been left, reactors look before they accept.
const NEAR_LIMIT: u64 = 256;

static HAS_BEEN_NEAR_LIMIT: AtomicBool = AtomicBool::new(false);
static ACCEPTING: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy)]
pub struct Descriptors {
    pub limit: u64,
}

/// The sole right to accept, so that no other reactor takes the descriptor that this one has seen free.
pub struct AcceptLock {
    _guard: MutexGuard<'static, ()>,
}

impl Descriptors {
    pub fn of_process() -> Self {
        Self { limit: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) }
    }

    /// Returns `None` if descriptors are plenty, so that an accept needs no look and no lock.
    pub fn lock_if_scarce(self) -> Option<AcceptLock> {
        let is_scarce = self.limit <= 2 * NEAR_LIMIT || HAS_BEEN_NEAR_LIMIT.load(Relaxed);
        is_scarce.then(|| AcceptLock { _guard: ACCEPTING.lock() })
    }

    /// Returns whether a silent connection should make way before the next is accepted. `any` is
    /// duplicated to find the lowest free number.
    pub fn are_short(self, _: &AcceptLock, any: &impl AsFd) -> bool {
        !fcntl_dupfd_cloexec(any, 0).is_ok_and(|lowest| self.leaves(&lowest, LEFT_BY_SILENT))
    }

    /// Notes a socket that has just been accepted, and returns whether a client may keep it.
    pub fn note_accepted(self, socket: &impl AsRawFd) -> bool {
        if !self.leaves(socket, NEAR_LIMIT) {
            HAS_BEEN_NEAR_LIMIT.store(true, Relaxed);
        }
        self.leaves(socket, LEFT_BY_CLIENTS)
    }

    fn leaves(self, newest: &impl AsRawFd, free: u64) -> bool {
        newest.as_raw_fd() as u64 + free < self.limit
    }
}
