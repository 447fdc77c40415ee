//! Has the allocator give back what a burst has left free. By itself glibc returns only the top of a
//! heap, so one live block there keeps all below it resident.

use crate::broker::{BrokerState, resident_bytes};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

const CHECK: Duration = Duration::from_secs(5);
/// Resident memory is compared with the budget this often, or as often as clients could fill the rest
/// of it at this rate.
const WATCH_MIN: Duration = Duration::from_millis(100);
const GROWTH_BYTES_PER_MS: u64 = 1 << 20;
/// Tables shrink and the log is compacted some time after a burst, so it is trimmed after 1, 2, 4
/// and so on up to this many checks.
const LAST_TRIM: u32 = 16;
const KEPT_BYTES: i32 = 4 << 20;
const SLACK_BYTES: u64 = 8 << 20;

/// A trim holds up allocations, so it is done only after the broker has come to hold much less, or
/// to have much more memory than what it holds explains.
pub fn start(broker: Arc<BrokerState>) -> io::Result<()> {
    let is_much_more = |bytes: u64, than: u64| bytes > than + than / 4 + SLACK_BYTES;
    let watch = move || {
        let mut most_held = 0;
        let mut least_spare = resident_bytes();
        let mut checks = u32::MAX;
        loop {
            let check_at = Instant::now() + CHECK;
            while let Some(left) = check_at.checked_duration_since(Instant::now()) {
                thread::sleep(keep_within_budget(&broker).min(left));
            }
            let held = held_bytes(&broker);
            let spare = resident_bytes().saturating_sub(held);
            most_held = most_held.max(held);
            least_spare = least_spare.min(spare);
            if is_much_more(most_held, held) || is_much_more(spare, least_spare) {
                most_held = held;
                least_spare = spare;
                checks = 0;
            }
            checks = checks.saturating_add(1);
            if checks.is_power_of_two() && checks <= LAST_TRIM {
                tune();
                trim();
            }
        }
    };
    thread::Builder::new().name("trim".into()).spawn(watch).map(drop)
}

/// What one shard has freed is of no use to another, so near the budget it is given back at once.
/// Returns when to look again.
fn keep_within_budget(broker: &BrokerState) -> Duration {
    let budget = broker.shared.memory_budget_bytes();
    let resident = resident_bytes();
    if resident > budget / 2 {
        tune();
    }
    if resident > budget.max(held_bytes(broker) + budget / 8) + SLACK_BYTES {
        trim();
    }
    WATCH_MIN
        .max(Duration::from_millis((budget / 2).saturating_sub(resident) / GROWTH_BYTES_PER_MS))
}

fn held_bytes(broker: &BrokerState) -> u64 {
    broker.memory_by_use().iter().map(|(_, bytes)| bytes).sum()
}

/// Left alone, both thresholds rise with the largest block ever freed, until each thread may keep
/// 64 MiB at the top of its heap, which no trim reaches. Until the first burst they are left alone,
/// since a table that grows below the second leaves its old blocks resident.
#[allow(unsafe_code, reason = "no safe call does this")]
fn tune() {
    #[cfg(target_env = "gnu")]
    for threshold in [libc::M_TRIM_THRESHOLD, libc::M_MMAP_THRESHOLD] {
        // SAFETY: it takes no pointer, and sets the value under the allocator's own lock.
        unsafe { libc::mallopt(threshold, KEPT_BYTES) };
    }
}

#[allow(unsafe_code, reason = "no safe call does this")]
fn trim() {
    // SAFETY: it takes no pointer, and locks each heap that it works on.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
