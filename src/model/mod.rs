//! What crosses threads: messages, store records, the reasons for ends and drops, and counters.

mod bucket;
mod carried;
mod counters;
mod ending;
mod event;
mod histogram;
mod ids;
mod intake;
mod journal;
mod message;
mod presence;
mod record;
mod slip;
mod stored;
mod threads;
mod time;
mod units;
mod wire;

pub use bucket::Bucket;
pub use carried::Carried;
pub use counters::{Counter, Counters, DropReason, Stats};
pub use ending::{EndReason, NoRoom};
pub use event::{Change, Opening, PresenceEvent};
pub use histogram::{Histogram, Timings};
pub use ids::{BRIDGE_ID_PREFIX, ClientId, Epoch, StoredId, Ticket, is_reserved};
pub use intake::{FRAME_HEADER_BYTES, Intake, Room, Submitted};
pub use journal::Journal;
pub use message::{Message, MessageRef, Origin};
pub use presence::Presence;
pub use record::{Record, Routing};
pub use slip::{Expiry, Extras, Page, Share, Slip};
pub use stored::{ClockReading, LastLogin, QueueCaps, StoredReplay, Unsettled, Will};
pub use stored::{Recovered, StoredFlight, StoredGroup, StoredSession, StoredSubscription};
pub use threads::{abort_soon, guarded, is_vital, spawn_vital};
pub use time::{Now, wall_us};
pub use units::{Size, Span};

/// A shard's number.
pub type ShardId = u16;

/// The most shards that a broker runs.
pub const SHARDS_MAX: usize = 1024;

/// What a shard asked the store to read; `None` where the store no longer has it.
pub type Bodies = Vec<(StoredId, Option<Message>)>;
