//! Shards that start from whatever a log holds. What they log on the way has to be readable.
//!
//! The input is that of the target `log`.

use super::log::files;
use super::memory_disk::MemoryDisk;
use batonmq::StoreError;
use batonmq::internals::{
    Hooks, Now, Recovered, Settings, SharedState, StoreSettings, boot, recover,
};
use std::sync::Arc;

const SHARDS: usize = 2;
const START: Now = Now { ms: 1, wall_us: 1_700_000_000_000_000 };

pub fn run(input: &[u8]) -> bool {
    let disk = Arc::new(MemoryDisk::new(files::build(input, |_| {})));
    let settings = StoreSettings::default();
    let Ok((recovered, mut writer)) = recover(disk.clone(), &settings) else { return false };
    let is_near_limit = is_near_limit(&recovered);
    let key = ahash::RandomState::with_seeds(1, 2, 3, 4);
    let shared = Arc::new(SharedState::new(Settings::default(), Hooks::default(), SHARDS, key));
    boot(&shared, Some(&writer.write_queue), recovered, &[], START);
    writer.close().unwrap();
    match recover(disk.clone(), &settings) {
        Err(StoreError::Damaged { .. }) if is_near_limit => {}
        Err(StoreError::Damaged { file, offset, what }) => {
            panic!("{what}: {:02x?}", &disk.files()[&file][offset as usize..]);
        }
        recovered => _ = recovered.unwrap(),
    }
    true
}

/// Returns whether counting on from this log may pass the highest numbers that a log can hold.
fn is_near_limit(log: &Recovered) -> bool {
    let clock = log.clock.steady_ms | log.clock.skew_ms.unsigned_abs();
    log.last_counter >> 51 != 0
        || (log.epoch_ceiling.0 | log.last_retained_version | clock) >> 59 != 0
}
