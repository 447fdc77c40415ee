//! Has the allocator give back what a burst has left free. By itself glibc returns only the top of a
//! heap, so one live block there keeps all below it resident.

use crate::control::{Control, resident_bytes};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

const CHECK: Duration = Duration::from_secs(5);
/// Shards shrink their tables a little later than clients leave, so one trim is not enough.
const TRIMS: u32 = 4;
const SLACK_BYTES: u64 = 8 << 20;
/// About what a session with its connection takes, and a subscription.
const SESSION_BYTES: u64 = 400;
const SUBSCRIPTION_BYTES: u64 = 200;

/// A trim holds up allocations, so it is done only when memory in use explains much less of the
/// resident memory than it did after the last one.
pub fn start(control: Arc<Control>) -> io::Result<()> {
    let unexplained = move || {
        let census = control.census();
        let used = census.stats.sessions * SESSION_BYTES
            + census.sum(|shard| &shard.subscriptions) * SUBSCRIPTION_BYTES
            + census.sum(|shard| &shard.history_bytes)
            + census.stats.retained_bytes
            + census.stats.queued_bytes;
        resident_bytes().saturating_sub(used)
    };
    let watch = move || {
        let mut least = unexplained();
        loop {
            thread::sleep(CHECK);
            let now = unexplained();
            least = least.min(now);
            if now > least + least / 4 + SLACK_BYTES {
                for _ in 0..TRIMS {
                    trim();
                    thread::sleep(CHECK);
                }
                least = unexplained();
            }
        }
    };
    thread::Builder::new().name("trim".into()).spawn(watch).map(drop)
}

#[allow(unsafe_code, reason = "no safe call does this; docs/benchmarks.md has what it gains")]
fn trim() {
    // SAFETY: it takes no pointer, and is documented as safe to call from any thread.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
