//! Numbered messages from publishers to subscribers.

mod books;
mod ledger;
mod schedule;
mod topics;
mod traffic;

pub use ledger::Shape;
pub use traffic::Messages;

use super::filters::{Churn, Standing};
use super::{Outcome, Report, Retained, Run, Side, Storm};
use schedule::Schedule;
use std::time::{Duration, Instant};
use traffic::{Pace, Traffic};

const STORM_CLIENT_IDS: u32 = 100;

/// Traffic for a set time.
pub struct Flow {
    pub messages: Messages,
    /// Messages of each publisher that may be under way, if there is no `rate`.
    pub window: u32,
    /// Messages a second, of all publishers together.
    pub rate: Option<u32>,
    /// Whether a rate is kept to the microsecond, at the price of a whole core.
    pub spins: bool,
    pub warmup: Duration,
    pub length: Duration,
    pub standing_filters: Option<u32>,
    pub filter_changes_per_s: Option<u32>,
    pub takeovers_per_s: Option<u32>,
    /// So many are read again and again.
    pub retained_topics: Option<u32>,
}

/// Messages for subscribers that are away, and then their return.
pub struct Backlog {
    pub messages: Messages,
    /// Rounded up, so that all publishers send equally many.
    pub count: u32,
    pub window: u32,
}

impl Flow {
    pub fn run(&self, run: &Run) -> Outcome<Report> {
        let (mut report, mut side_report) = (Report::default(), Report::default());
        let mut traffic = Traffic::join(run, &self.messages)?;
        let mut sides = self.sides(run, &traffic, &mut side_report)?;

        let start_ns = run.now_ns();
        traffic.books.measured_from_ns = start_ns + self.warmup.as_nanos() as u64;
        traffic.start(self.rate.map_or(Pace::Window(self.window.into()), |rate| {
            let (length, publishers) =
                (self.warmup + self.length, self.messages.shape.publishers());
            Pace::Rate(Box::new(Schedule::new(start_ns, rate, length, publishers, self.spins)))
        }));
        let mut drive = |length| {
            let end = Instant::now() + length;
            while Instant::now() < end {
                traffic.turn(Duration::from_millis(1))?;
                sides.iter_mut().try_for_each(|side| side.step())?;
            }
            run.meter.read().map(|reading| (reading, traffic.books.ledger.deliveries))
        };
        let ((from, before), (to, after)) = (drive(self.warmup)?, drive(self.length)?);

        if self.rate.is_none() {
            traffic.pace = Pace::Stopped;
        }
        traffic.finish_sending()?;
        traffic.finish_receiving()?;
        report.add_rates("deliveries", after - before, from, to);
        report.add("checked", traffic.books.ledger.deliveries as f64);
        report.add_quantiles("latency", &traffic.books.latency_ns);
        if let Pace::Rate(schedule) = &traffic.pace {
            schedule.report(&mut report);
        }
        report.add_broker(from, to);
        report.append(side_report);
        traffic.leave()?;
        sides.into_iter().try_for_each(|side| side.finish(&mut report))?;
        Ok(report)
    }

    /// Those that take long to prepare come first, since the others start their clocks.
    fn sides<'a>(
        &self,
        run: &'a Run,
        traffic: &Traffic,
        report: &mut Report,
    ) -> Outcome<Vec<Box<dyn Side + 'a>>> {
        let mut sides: Vec<Box<dyn Side>> = Vec::new();
        let near_misses = || traffic.books.topics.near_misses();
        if let Some(count) = self.standing_filters {
            sides.push(Box::new(Standing::subscribe(run, count, near_misses(), report)?));
        }
        if let Some(topics) = self.retained_topics {
            let retained = Retained { topics, payload_bytes: self.messages.payload_bytes };
            sides.push(Box::new(retained.fill(run, report)?));
        }
        if let Some(per_s) = self.takeovers_per_s {
            let storm =
                Storm { client_ids: STORM_CLIENT_IDS, per_s: Some(per_s), length: self.length };
            sides.push(Box::new(storm.gather(run)?));
        }
        if let Some(per_s) = self.filter_changes_per_s {
            sides.push(Box::new(Churn::start(run, per_s, near_misses())?));
        }
        Ok(sides)
    }
}

impl Backlog {
    pub fn run(&self, run: &Run) -> Outcome<Report> {
        let mut traffic = Traffic::join(run, &self.messages)?;
        traffic.disconnect_subscribers()?;
        let empty = run.meter.read()?;
        let each = self.count.div_ceil(self.messages.shape.publishers()).into();
        traffic.start(Pace::Count { each, window: self.window.into() });
        traffic.finish_sending()?;
        let full = run.meter.read()?;
        traffic.connect_subscribers(true)?;
        traffic.finish_receiving()?;
        let drained = run.meter.read()?;

        let mut report = Report::default();
        report.add_rates("queued", traffic.books.sent, empty, full);
        report.add_bytes_each("bytes_per_queued", traffic.books.sent, empty, full);
        report.add_rates("deliveries", traffic.books.ledger.deliveries, full, drained);
        report.add_broker(empty, drained);
        traffic.leave()?;
        Ok(report)
    }
}
