//! What consumes a persistent session on the broker's behalf: bridges and webhooks.
//!
//! Each runs on a thread of its own, and is an MQTT client of its own broker over a socket pair. It
//! acknowledges a message only when the other side has it, so its queue is that session's.

pub mod bridge;
