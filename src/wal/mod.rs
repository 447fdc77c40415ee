//! The write-ahead log as shards see it: its records, the way to append them, and what recovery returns.
//!
//! `store` has the files and the threads behind it.

mod cluster_ids;
mod cluster_message;
mod fields;
mod health;
mod log_writer;
mod presence;
mod queue_entry;
mod record;
mod recovered;
mod validate;
mod write_queue;

pub use cluster_ids::{GROUP_LANES, PUBLISHED_LANES, Rank, group_pick};
pub use cluster_message::ClusterMessage;
pub use log_writer::LogWriter;
pub use queue_entry::{EntryExtras, Expiry, GroupDelivery, Page, QueueEntry};
pub use record::{Record, RoutingInfo};
pub use recovered::{ClockReading, Recovered, StoredGroup, StoredInflight, StoredReplay};
pub use recovered::{StoredSession, StoredSessions, StoredSubscription, Unsettled};
pub use write_queue::{FRAME_HEADER_BYTES, StoreSpace, Submitted, WriteQueue};
