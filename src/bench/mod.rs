//! Load for any MQTT broker, from one thread, with every delivery checked.
//!
//! Each kind of load has a file, and drives a `Fleet` of connections. What disturbs a flow is a
//! `Side` that takes a short step in each of the flow's turns: as a thread or a process it would
//! hold the flow's core for a whole time slice, and that would be measured as the broker's latency.

mod event;
mod filters;
mod fleet;
mod flow;
mod idle;
mod link;
mod meter;
mod pipe;
mod report;
mod retained;
mod stamp;
mod storm;
mod target;

pub use flow::{Backlog, Flow, Messages, Shape};
pub use idle::Idle;
pub use meter::Meter;
pub use report::Report;
pub use retained::Retained;
pub use stamp::PAYLOAD_BYTES_MIN;
pub use storm::Storm;
pub use target::{Access, Target};

use std::time::{Duration, Instant};

/// The error is the cause, for the user.
pub type Outcome<T = ()> = Result<T, String>;

/// Numbers in topics have six hexadecimal digits.
pub const COUNT_MAX: u32 = 1 << 24;

/// What all kinds of load have in common.
pub struct Run {
    pub target: Target,
    pub meter: Meter,
    /// The first levels of every topic.
    pub prefix: String,
    /// Sets this run's client ids and payloads apart from those of any other.
    pub nonce: u32,
    /// How long the broker may be silent while it owes something.
    pub timeout: Duration,
    /// Whether tidying up is skipped, which leaves retained messages and sessions at the broker.
    pub keep: bool,
    pub began: Instant,
}

impl Run {
    fn now_ns(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }

    /// Letters and digits only, and under 24 of them, which every broker takes. [MQTT-3.1.3-5]
    fn client_id(&self, role: &str, number: usize) -> String {
        format!("b{:08x}{role}{number}", self.nonce)
    }
}

trait Side {
    /// Does a little work, and does not wait.
    fn step(&mut self) -> Outcome;

    /// Waits for what the broker still owes, and adds its figures.
    fn finish(self: Box<Self>, report: &mut Report) -> Outcome;
}

/// How many events, at `per_s`, are due once `elapsed` has passed.
fn due(per_s: u32, elapsed: Duration) -> u64 {
    (elapsed.as_nanos() * u128::from(per_s) / 1_000_000_000) as u64
}
