//! The store as a user meets it: what lasts through a restart, what it costs, and how it fails.
//!
//! `kill -9` keeps the page cache, so the tests that turn on a sync give the broker their own disk.

pub mod common;
mod files;
mod mock_disk;

mod acknowledgements;
mod backlogs;
mod budget;
mod clock;
mod commands;
mod compaction;
mod crash_loop;
mod damage;
mod disks;
mod expiry;
mod fixture;
mod flows;
mod full_queues;
mod groups;
mod hangs;
#[cfg(feature = "admin")]
mod memory;
mod modes;
mod presence;
mod retained;
mod salvage;
mod sessions;
mod wills;
