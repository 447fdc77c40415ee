//! Background subscriptions, which must receive none of the flow's messages.

use super::event::PoolEvent;
use super::pool::ClientPool;
use super::{BackgroundLoad, BenchReport, BenchResult, BenchRun, due};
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

/// Filters that are held for the whole run.
pub struct StaticFilters<'a> {
    pool: ClientPool<'a>,
    clients: usize,
    disconnects_at_end: bool,
}

/// Filters that are added and removed at a fixed rate, one in each packet.
pub struct Churn<'a, F> {
    pool: ClientPool<'a>,
    filter: F,
    per_s: u32,
    started_at: Instant,
    last_step: Duration,
    added: u64,
    removed: u64,
}

impl<'a> StaticFilters<'a> {
    pub fn subscribe(
        run: &'a BenchRun,
        count: u32,
        filter: impl Fn(u32) -> String,
        report: &mut BenchReport,
    ) -> BenchResult<Self> {
        let mut pool = ClientPool::new(run)?;
        let clients = count.div_ceil(FILTERS_PER_CLIENT) as usize;
        pool.open_all(0..clients, "hold")?;
        let before = run.meter.read()?;
        for first in (0..count).step_by(FILTERS_PER_PACKET as usize) {
            let filters: Vec<_> =
                (first..count.min(first + FILTERS_PER_PACKET)).map(&filter).collect();
            pool.subscribe((first / FILTERS_PER_CLIENT) as usize, &filters, QoS::AtMostOnce)?;
            pool.await_replies_until(PACKETS_UNANSWERED_MAX, "SUBACK", PoolEvent::reject_delivery)?;
        }
        pool.await_replies("SUBACK", PoolEvent::reject_delivery)?;
        let after = run.meter.read()?;
        report.add_rates("filters", count.into(), before, after);
        report.add_bytes_each("bytes_per_filter", count.into(), before, after);
        Ok(Self { pool, clients, disconnects_at_end: !run.keep })
    }
}

impl BackgroundLoad for StaticFilters<'_> {
    fn step(&mut self) -> BenchResult {
        self.pool.turn(Duration::ZERO, PoolEvent::reject_delivery)
    }

    /// Disconnects one client at a time, since a broker may be silent until it has removed the
    /// filters of all that left.
    fn finish(mut self: Box<Self>, _: &mut BenchReport) -> BenchResult {
        if self.disconnects_at_end {
            for slot in 0..self.clients {
                self.pool.disconnect(slot..slot + 1)?;
            }
        }
        Ok(())
    }
}

impl<'a, F: Fn(u32) -> String> Churn<'a, F> {
    pub fn start(run: &'a BenchRun, per_s: u32, filter: F) -> BenchResult<Self> {
        let mut pool = ClientPool::new(run)?;
        pool.open_all(0..CHURNERS as usize, "churn")?;
        Ok(Self {
            pool,
            filter,
            per_s,
            started_at: Instant::now(),
            last_step: Duration::ZERO,
            added: 0,
            removed: 0,
        })
    }
}

impl<F: Fn(u32) -> String> BackgroundLoad for Churn<'_, F> {
    fn step(&mut self) -> BenchResult {
        self.last_step = self.started_at.elapsed();
        let due = due(self.per_s, self.last_step);
        while self.added + self.removed < due && self.pool.unanswered() < CHANGES_UNANSWERED_MAX {
            let adds = self.added - self.removed < CHURN_HELD;
            let count = if adds { &mut self.added } else { &mut self.removed };
            let filter = (self.filter)((*count % CHURN_FILTERS) as u32);
            let slot = (*count % CHURNERS) as usize;
            *count += 1;
            if adds {
                self.pool.subscribe(slot, &[filter], QoS::AtMostOnce)?;
            } else {
                self.pool.unsubscribe(slot, &filter)?;
            }
        }
        self.pool.turn(Duration::ZERO, PoolEvent::reject_delivery)
    }

    fn finish(mut self: Box<Self>, report: &mut BenchReport) -> BenchResult {
        self.pool.await_replies("SUBACK or UNSUBACK", PoolEvent::reject_delivery)?;
        let changes = (self.added + self.removed) as f64;
        report.add("filter_changes_per_s", changes / self.last_step.as_secs_f64());
        self.pool.disconnect(0..CHURNERS as usize)
    }
}
