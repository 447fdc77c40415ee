//! One client's protocol state: its queue, its QoS flows, its aliases and its unsent bytes.

mod accounting;
mod aliases;
mod inflight;
mod limits;
mod outbox;
mod output;
mod queue;
mod settings;
mod subscriptions;
mod tail;
mod unreleased;

pub use accounting::QueueAccounting;
pub use aliases::Aliases;
pub use inflight::{Awaiting, Inflight, InflightWindow};
pub use limits::{Amount, QueueLimits};
pub use outbox::Outbox;
pub use output::Output;
pub use queue::{Front, Queue, QueuedMessage, Replay};
pub use settings::{Overflow, QueueSettings};
pub use subscriptions::{SubscribersKey, Subscriptions};
pub use unreleased::Unreleased;
