//! What shards share in order to route: who is interested, shared groups, and retained messages.

mod cache;
mod group;
mod interest;
mod lent;
mod retained;

pub use cache::RouteCache;
pub use group::{Backlog, Group, Turns};
pub use interest::{Interest, Route, Seat};
pub use retained::{Kept, Retained, Scan};
