//! A load generator for any MQTT broker. It runs on one thread, and checks every delivery.
//!
//! Each kind of load has a file, and drives a `ClientPool`. Load that runs beside a flow is a
//! `BackgroundLoad`, which takes a short step in each of the flow's turns. As a thread or a process
//! it would hold the flow's core for a whole time slice, and that would be measured as the broker's
//! latency.

mod client;
mod error;
mod event;
mod filters;
mod flow;
mod heavy;
mod idle;
mod meter;
mod payload;
mod pool;
mod report;
mod retained;
mod socket;
mod storm;
mod target;

pub use error::BenchError;
pub use flow::{BacklogBench, FlowBench, Shape, TrafficSpec};
pub use heavy::{HeavyKind, HeavySpec};
pub use idle::IdleBench;
pub use meter::ProcessMeter;
pub use payload::PAYLOAD_BYTES_MIN;
pub use report::BenchReport;
pub use retained::RetainedBench;
pub use storm::StormBench;
pub use target::{BenchTarget, DialOptions};

use error::BenchResult;
use std::time::{Duration, Instant};

/// The most clients or topics of a run, since numbers in topics have six hexadecimal digits.
pub const COUNT_MAX: u32 = 1 << 24;

/// The settings and the clock that all kinds of load share.
pub struct BenchRun {
    pub target: BenchTarget,
    pub meter: ProcessMeter,
    /// The first levels of every topic.
    pub prefix: String,
    /// Sets this run's client ids and payloads apart from those of any other.
    pub nonce: u32,
    /// How long the broker may be silent while a reply or a delivery is outstanding.
    pub timeout: Duration,
    /// Whether cleanup is skipped, which leaves retained messages and sessions at the broker.
    pub keep: bool,
    pub started_at: Instant,
}

impl BenchRun {
    fn now_ns(&self) -> u64 {
        self.started_at.elapsed().as_nanos() as u64
    }

    /// Returns an id of at most 23 letters and digits, which every broker must accept. [MQTT-3.1.3-5]
    fn client_id(&self, role: &str, number: usize) -> String {
        format!("b{:08x}{role}{number}", self.nonce)
    }
}

/// Load that runs beside a flow, on the same thread.
trait BackgroundLoad {
    /// Does a little work, and does not wait.
    fn step(&mut self) -> BenchResult;

    /// Returns whether the next step has work already, so that the flow must not sleep.
    fn is_busy(&self) -> bool {
        false
    }

    /// Waits for outstanding replies and deliveries, and adds its results to `report`.
    fn finish(self: Box<Self>, report: &mut BenchReport) -> BenchResult;
}

/// Returns how many events, at `per_s`, are due once `elapsed` has passed.
fn due(per_s: u32, elapsed: Duration) -> u64 {
    (elapsed.as_nanos() * u128::from(per_s) / 1_000_000_000) as u64
}
