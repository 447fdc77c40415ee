//! Clients leave the last 16 descriptors free. The admin port takes a few of those, so that it still
//! answers when a broker is full, and leaves the rest to the store.

use super::{ApiError, ApiResult};
use rustix::process::{Resource, getrlimit};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixDatagram;
use tokio::net::TcpStream;

const LEFT_BY_CLIENTS: u64 = 16;
const LEFT_BY_CONNECTIONS: u64 = 10;

pub fn may_keep(connection: &impl AsRawFd) -> bool {
    leaves(connection, LEFT_BY_CONNECTIONS)
}

/// Moves a connection to a lower descriptor, if one has become free.
pub fn renumber(stream: TcpStream) -> io::Result<TcpStream> {
    match stream.as_fd().try_clone_to_owned() {
        Ok(lowest) if lowest.as_raw_fd() < stream.as_raw_fd() => {
            drop(stream);
            TcpStream::from_std(lowest.into())
        }
        _ => Ok(stream),
    }
}

/// Returns how many connections may be idle, so that they do not take the clients' descriptors.
pub fn most_idle() -> usize {
    usize::try_from(limit() / 8).unwrap_or(usize::MAX).max(1)
}

/// Fails unless there are descriptors for a long-lived connection to a shard, which takes two.
pub fn check_room_for_a_client() -> ApiResult<()> {
    match UnixDatagram::unbound() {
        Ok(probe) if leaves(&probe, LEFT_BY_CLIENTS) => Ok(()),
        _ => Err(ApiError::unavailable("the broker is at its limit of open files")),
    }
}

/// Returns whether `free` descriptors are left. The kernel gives out the lowest free number, so a
/// high one means that few are.
fn leaves(newest: &impl AsRawFd, free: u64) -> bool {
    newest.as_raw_fd() as u64 + free < limit()
}

fn limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
