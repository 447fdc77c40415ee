//! Subscriptions beside a flow, which must be sent none of its messages.

use super::event::Event;
use super::fleet::Fleet;
use super::{Outcome, Report, Run, Side, due};
use crate::codec::QoS;
use std::time::{Duration, Instant};

const FILTERS_PER_CLIENT: u32 = 5000;
const FILTERS_PER_PACKET: u32 = 100;
const PACKETS_UNANSWERED_MAX: usize = 32;
/// Enough to keep the rate where a busy broker takes a tenth of a second to answer.
const CHANGES_UNANSWERED_MAX: usize = 4096;
const CHURNERS: u64 = 10;
/// How many filters the churners hold at a time, and how many they go through.
const CHURN_HELD: u64 = 1000;
const CHURN_FILTERS: u64 = 100_000;

/// Filters that stay.
pub struct Standing<'a> {
    fleet: Fleet<'a>,
    clients: usize,
    waits_to_leave: bool,
}

/// Filters that come and go, one in each packet.
pub struct Churn<'a, F> {
    fleet: Fleet<'a>,
    filter: F,
    per_s: u32,
    began: Instant,
    stepped: Duration,
    added: u64,
    removed: u64,
}

impl<'a> Standing<'a> {
    pub fn subscribe(
        run: &'a Run,
        count: u32,
        filter: impl Fn(u32) -> String,
        report: &mut Report,
    ) -> Outcome<Self> {
        let (mut fleet, clients) = (Fleet::new(run)?, count.div_ceil(FILTERS_PER_CLIENT) as usize);
        fleet.open_all(0..clients, "hold")?;
        let before = run.meter.read()?;
        for first in (0..count).step_by(FILTERS_PER_PACKET as usize) {
            let filters: Vec<_> =
                (first..count.min(first + FILTERS_PER_PACKET)).map(&filter).collect();
            fleet.subscribe((first / FILTERS_PER_CLIENT) as usize, &filters, QoS::AtMostOnce)?;
            fleet.settle_to(PACKETS_UNANSWERED_MAX, "SUBACK", Event::nothing_delivered)?;
        }
        fleet.settle("SUBACK", Event::nothing_delivered)?;
        let after = run.meter.read()?;
        report.add_rates("filters", count.into(), before, after);
        report.add_bytes_each("bytes_per_filter", count.into(), before, after);
        Ok(Self { fleet, clients, waits_to_leave: !run.keep })
    }
}

impl Side for Standing<'_> {
    fn step(&mut self) -> Outcome {
        self.fleet.turn(Duration::ZERO, Event::nothing_delivered)
    }

    /// One at a time, since a broker may be silent until it has dropped all that it was asked to.
    fn finish(mut self: Box<Self>, _: &mut Report) -> Outcome {
        let slots = if self.waits_to_leave { 0..self.clients } else { 0..0 };
        slots.into_iter().try_for_each(|slot| self.fleet.disconnect(slot..slot + 1))
    }
}

impl<'a, F: Fn(u32) -> String> Churn<'a, F> {
    pub fn start(run: &'a Run, per_s: u32, filter: F) -> Outcome<Self> {
        let mut fleet = Fleet::new(run)?;
        fleet.open_all(0..CHURNERS as usize, "churn")?;
        let (began, stepped) = (Instant::now(), Duration::ZERO);
        Ok(Self { fleet, filter, per_s, began, stepped, added: 0, removed: 0 })
    }
}

impl<F: Fn(u32) -> String> Side for Churn<'_, F> {
    fn step(&mut self) -> Outcome {
        self.stepped = self.began.elapsed();
        let due = due(self.per_s, self.stepped);
        while self.added + self.removed < due && self.fleet.unanswered() < CHANGES_UNANSWERED_MAX {
            let adds = self.added - self.removed < CHURN_HELD;
            let count = if adds { &mut self.added } else { &mut self.removed };
            let filter = (self.filter)((*count % CHURN_FILTERS) as u32);
            let slot = (*count % CHURNERS) as usize;
            *count += 1;
            if adds {
                self.fleet.subscribe(slot, &[filter], QoS::AtMostOnce)?;
            } else {
                self.fleet.unsubscribe(slot, &filter)?;
            }
        }
        self.fleet.turn(Duration::ZERO, Event::nothing_delivered)
    }

    fn finish(mut self: Box<Self>, report: &mut Report) -> Outcome {
        self.fleet.settle("SUBACK or UNSUBACK", Event::nothing_delivered)?;
        let changes = (self.added + self.removed) as f64;
        report.add("filter_changes_per_s", changes / self.stepped.as_secs_f64());
        self.fleet.disconnect(0..CHURNERS as usize)
    }
}
