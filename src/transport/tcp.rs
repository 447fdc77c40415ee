//! Socket options with which TCP detects a dead peer.

use socket2::{SockRef, TcpKeepalive};
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

pub const TCP_TIMEOUT: Duration = Duration::from_secs(120);

const PROBES: u32 = 4;
/// The maximum that Linux accepts as the time before a probe, or between two.
const PROBE_TIME_MAX: Duration = Duration::from_secs(32_767);
/// The maximum that Linux accepts as TCP_USER_TIMEOUT.
const TIMEOUT_MAX: Duration = Duration::from_millis(i32::MAX as u64);

/// Has the kernel end the connection once its peer has answered nothing, or has taken none of the
/// bytes that wait for it, for `timeout`. An idle one is probed during the last third of that time.
/// Sockets that a listener accepts inherit this from it. A `timeout` of 0 changes nothing.
pub fn set_tcp_timeout(socket: &impl AsFd, timeout: Duration) -> io::Result<()> {
    if timeout.is_zero() {
        return Ok(());
    }
    let socket = SockRef::from(socket);
    let timeout = timeout.min(TIMEOUT_MAX);
    let settable = |time: Duration| time.clamp(Duration::from_secs(1), PROBE_TIME_MAX);
    let probing = TcpKeepalive::new()
        .with_time(settable(timeout * 2 / 3))
        .with_interval(settable(timeout / 3 / PROBES))
        .with_retries(PROBES);
    socket.set_tcp_keepalive(&probing)?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(timeout))?;
    Ok(())
}

/// Returns whether a socket holds bytes that have not been read.
pub fn has_input(socket: &impl AsFd) -> bool {
    rustix::io::ioctl_fionread(socket).is_ok_and(|bytes| bytes > 0)
}
