//! What shards share in order to route: who is interested, shared groups, and retained messages.

mod cache;
mod group;
mod interest;
mod large;
mod lent;
mod members;
mod retained;

pub use cache::RouteCache;
pub use group::{Backlog, Group, Turns};
pub use interest::{Interest, Route, Seat};
pub use large::{Blocker, Fullness, LargeQueues, Listing, QueueOwner};
pub use members::{Members, Recipient, Takers, allows_all, fits};
pub use retained::{Kept, Retained, Scan};
