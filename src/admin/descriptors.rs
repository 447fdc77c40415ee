//! Clients leave the last 16 descriptors free. The admin port takes a few of those, so that it still
//! answers when a broker is full, and leaves the rest to the store.

use super::{ApiError, ApiResult};
use rustix::process::{Resource, getrlimit};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

const LEFT_BY_CLIENTS: u64 = 16;
const LEFT_BY_CONNECTIONS: u64 = 10;

pub fn may_keep(connection: &impl AsRawFd) -> bool {
    leaves(connection, LEFT_BY_CONNECTIONS)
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
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    newest.as_raw_fd() as u64 + free < limit
}
