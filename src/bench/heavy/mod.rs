//! Heavy clients, which make a broker hold much memory or do much work with legal MQTT.
//!
//! The broker may pause, refuse or disconnect them. That is counted, and does not fail the run.

mod client;
mod kinds;
mod pool;
mod script;

pub use kinds::HeavyKind;

use super::{BackgroundLoad, BenchReport, BenchResult, BenchRun};
use client::Outcome;
use pool::HeavyPool;
use script::Script;
use std::time::Duration;

/// The heavy clients that run beside a flow.
pub struct HeavySpec {
    pub kinds: Vec<HeavyKind>,
    /// The factor for the number of clients of each kind.
    pub scale: f64,
    /// Whether to wait, after the flow, for the clients that have not finished.
    pub finishes: bool,
}

pub struct HeavyLoad<'a> {
    run: &'a BenchRun,
    /// The kinds, each with its number of clients.
    counts: Vec<(HeavyKind, usize)>,
    finishes: bool,
    pool: HeavyPool<'a>,
}

impl HeavySpec {
    /// Sets up the groups and retained messages that the clients need. They connect in the load's steps.
    pub(super) fn start<'a>(
        &self,
        run: &'a BenchRun,
        report: &mut BenchReport,
    ) -> BenchResult<HeavyLoad<'a>> {
        let kinds = HeavyKind::ALL.into_iter().filter(|kind| self.kinds.contains(kind));
        let counts: Vec<_> = kinds.map(|kind| (kind, kind.clients(self.scale))).collect();
        let setup = counts.clone().into_iter().flat_map(|(kind, count)| kind.setup(run, count));
        if !is_all_served(run, setup)? {
            report.warn(
                "the broker did not take all groups and retained messages of the setup".into(),
            );
        }
        let scripts = counts.clone().into_iter().flat_map(move |(kind, count)| {
            (0..count).map(move |number| kind.script(run, number, count))
        });
        Ok(HeavyLoad { run, counts, finishes: self.finishes, pool: HeavyPool::new(run, scripts)? })
    }
}

impl BackgroundLoad for HeavyLoad<'_> {
    fn step(&mut self) -> BenchResult {
        self.pool.step(Duration::ZERO)
    }

    fn is_busy(&self) -> bool {
        self.pool.is_busy()
    }

    fn finish(mut self: Box<Self>, report: &mut BenchReport) -> BenchResult {
        if self.finishes {
            self.pool.finish()?;
        }
        if let Some(bytes) = self.run.meter.peak_resident_bytes()? {
            report.add("broker_peak_resident_bytes", bytes);
        }
        self.report(report);

        let Self { run, counts, pool, .. } = *self;
        drop(pool);
        let cleanup = counts.into_iter().flat_map(|(kind, count)| kind.cleanup(run, count));
        if !run.keep && !is_all_served(run, cleanup)? {
            report.warn("the broker may have sessions or retained messages of this run".into());
        }
        Ok(())
    }
}

impl HeavyLoad<'_> {
    fn report(&self, report: &mut BenchReport) {
        let mut totals = [0; Outcome::ALL.len()];
        let mut by_kind = BenchReport::default();
        let mut started = self.pool.clients();
        for &(kind, count) in &self.counts {
            let (clients, rest) = started.split_at(count.min(started.len()));
            started = rest;
            let mut outcomes: Vec<_> = clients.iter().map(|client| client.outcome()).collect();
            outcomes.resize(count, Outcome::Waiting);
            for (outcome, total) in Outcome::ALL.into_iter().zip(&mut totals) {
                let found = outcomes.iter().filter(|&&other| other == outcome).count();
                *total += found;
                if found > 0 {
                    by_kind.add(format!("heavy_{}_{}", kind.name(), outcome.name()), found as f64);
                }
            }
            if let Some(cause) = clients.iter().find_map(|client| client.cause()) {
                by_kind.warn(format!("a client of the kind {}: {cause}", kind.name()));
            }
        }
        report.add("heavy_clients", totals.iter().sum::<usize>() as f64);
        for (outcome, total) in Outcome::ALL.into_iter().zip(totals) {
            report.add(format!("heavy_{}", outcome.name()), total as f64);
        }
        let clients = self.pool.clients().iter();
        report.add("heavy_sent_bytes", clients.clone().map(|one| one.sent_bytes() as f64).sum());
        report.add("heavy_deliveries", clients.map(|one| one.deliveries() as f64).sum());
        report.append(by_kind);
    }
}

/// Runs `scripts` to their end, and returns whether the broker did all that they asked.
fn is_all_served<'a>(
    run: &'a BenchRun,
    scripts: impl Iterator<Item = Script> + 'a,
) -> BenchResult<bool> {
    let mut pool = HeavyPool::new(run, scripts)?;
    pool.finish()?;
    Ok(pool.clients().iter().all(|client| client.outcome() == Outcome::Served))
}
