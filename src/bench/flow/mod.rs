//! Numbered messages from publishers to subscribers.

mod checker;
mod schedule;
mod sequence;
mod topics;
mod traffic;

pub use sequence::{SequenceError, Shape};
pub use traffic::TrafficSpec;

use super::filters::{Churn, StaticFilters};
use super::{BackgroundLoad, BenchReport, BenchResult, BenchRun};
use super::{HeavySpec, RetainedBench, StormBench};
use schedule::Schedule;
use std::time::{Duration, Instant};
use traffic::{SendLimit, Traffic};

const STORM_CLIENT_IDS: u32 = 100;

/// Traffic for a set time.
pub struct FlowBench {
    pub messages: TrafficSpec,
    /// How many messages of each publisher may be in flight, if there is no `rate`.
    pub window: u32,
    /// Messages a second, of all publishers together.
    pub rate: Option<u32>,
    /// Whether to busy-wait, which keeps the rate to the microsecond and takes a whole core.
    pub spins: bool,
    pub warmup: Duration,
    pub length: Duration,
    pub static_filters: Option<u32>,
    pub filter_changes_per_s: Option<u32>,
    pub takeovers_per_s: Option<u32>,
    /// How many retained topics a background client reads repeatedly.
    pub retained_topics: Option<u32>,
    pub heavy_clients: Option<HeavySpec>,
}

/// Messages that are queued for offline subscribers, and delivered when those reconnect.
pub struct BacklogBench {
    pub messages: TrafficSpec,
    /// The number of messages. It is rounded up, so that all publishers send equally many.
    pub count: u32,
    pub window: u32,
}

impl FlowBench {
    pub fn run(&self, run: &BenchRun) -> BenchResult<BenchReport> {
        let mut report = BenchReport::default();
        let mut background_report = BenchReport::default();
        let mut traffic = Traffic::connect(run, &self.messages)?;
        let mut background_loads = self.background_loads(run, &traffic, &mut background_report)?;

        let start_ns = run.now_ns();
        traffic.checker.measured_from_ns = start_ns + self.warmup.as_nanos() as u64;
        traffic.start(self.send_limit(start_ns));
        let mut drive = |length| {
            let end = Instant::now() + length;
            while Instant::now() < end {
                let is_busy = background_loads.iter().any(|load| load.is_busy());
                traffic.turn(if is_busy { Duration::ZERO } else { Duration::from_millis(1) })?;
                for load in &mut background_loads {
                    load.step()?;
                }
            }
            run.meter.read().map(|reading| (reading, traffic.checker.sequences.deliveries))
        };
        let (from, before) = drive(self.warmup)?;
        let (to, after) = drive(self.length)?;

        if self.rate.is_none() {
            traffic.limit = SendLimit::Stopped;
        }
        traffic.finish_sending()?;
        traffic.finish_receiving()?;
        report.add_rates("deliveries", after - before, from, to);
        report.add("checked", traffic.checker.sequences.deliveries as f64);
        report.add_quantiles("latency", &traffic.checker.latency_ns);
        if let SendLimit::Rate(schedule) = &traffic.limit {
            schedule.report(&mut report);
        }
        report.add_broker_usage(from, to);
        report.append(background_report);
        traffic.disconnect()?;
        for load in background_loads {
            load.finish(&mut report)?;
        }
        Ok(report)
    }

    fn send_limit(&self, start_ns: u64) -> SendLimit {
        let Some(rate) = self.rate else { return SendLimit::Window(self.window.into()) };
        let length = self.warmup + self.length;
        let publishers = self.messages.shape.publishers();
        SendLimit::Rate(Box::new(Schedule::new(start_ns, rate, length, publishers, self.spins)))
    }

    /// Starts the background loads. Those with a long setup come first, since the others start
    /// their clocks at once.
    fn background_loads<'a>(
        &self,
        run: &'a BenchRun,
        traffic: &Traffic,
        report: &mut BenchReport,
    ) -> BenchResult<Vec<Box<dyn BackgroundLoad + 'a>>> {
        let mut background_loads: Vec<Box<dyn BackgroundLoad>> = Vec::new();
        let near_misses = || traffic.checker.topics.near_misses();
        if let Some(count) = self.static_filters {
            background_loads.push(Box::new(StaticFilters::subscribe(
                run,
                count,
                near_misses(),
                report,
            )?));
        }
        if let Some(topics) = self.retained_topics {
            let retained = RetainedBench { topics, payload_bytes: self.messages.payload_bytes };
            background_loads.push(Box::new(retained.fill(run, report)?));
        }
        if let Some(heavy) = &self.heavy_clients {
            background_loads.push(Box::new(heavy.start(run, report)?));
        }
        if let Some(per_s) = self.takeovers_per_s {
            let storm = StormBench {
                client_ids: STORM_CLIENT_IDS,
                per_s: Some(per_s),
                length: self.length,
            };
            background_loads.push(Box::new(storm.start(run)?));
        }
        if let Some(per_s) = self.filter_changes_per_s {
            background_loads.push(Box::new(Churn::start(run, per_s, near_misses())?));
        }
        Ok(background_loads)
    }
}

impl BacklogBench {
    pub fn run(&self, run: &BenchRun) -> BenchResult<BenchReport> {
        let mut traffic = Traffic::connect(run, &self.messages)?;
        traffic.disconnect_subscribers()?;
        let empty = run.meter.read()?;
        let each = self.count.div_ceil(self.messages.shape.publishers()).into();
        traffic.start(SendLimit::Count { each, window: self.window.into() });
        traffic.finish_sending()?;
        let full = run.meter.read()?;
        traffic.connect_subscribers(true)?;
        traffic.finish_receiving()?;
        let drained = run.meter.read()?;

        let mut report = BenchReport::default();
        report.add_rates("queued", traffic.checker.sent, empty, full);
        report.add_bytes_each("bytes_per_queued", traffic.checker.sent, empty, full);
        report.add_rates("deliveries", traffic.checker.sequences.deliveries, full, drained);
        report.add_broker_usage(empty, drained);
        traffic.disconnect()?;
        Ok(report)
    }
}
