//! One client's protocol state: its queue, its QoS flows, its aliases and its unsent bytes.

mod aliases;
mod flights;
mod ledger;
mod limits;
mod outbox;
mod output;
mod queue;
mod settings;
mod subscriptions;
mod tail;
mod unreleased;

pub use aliases::Aliases;
pub use flights::{Awaiting, Flight, Flights};
pub use ledger::Ledger;
pub use limits::{Amount, QueueLimits};
pub use outbox::Outbox;
pub use output::Output;
pub use queue::{Entry, Front, Queue, Replay};
pub use settings::{Class, Overflow, QueueSettings};
pub use subscriptions::{AudienceKey, Subscriptions};
pub use unreleased::Unreleased;
