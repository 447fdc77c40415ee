//! The last day's counts, for the console's charts.

use super::extract::Parameters;
use super::{Admin, ApiError, ApiResult, State};
use crate::api::{Point, Series, SeriesQuery, ShardPoint, Time};
use crate::model::{Counters, wall_ms};
use axum::Json;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, MissedTickBehavior};

/// The seconds between two samples of each ring, and the seconds that it spans.
const RINGS: [(u64, u64); 2] = [(1, 600), (60, 24 * 3600)];

#[derive(Default)]
pub struct Samples([VecDeque<Arc<Sample>>; 2]);

struct Sample {
    at: Instant,
    ts: u64,
    queued: u64,
    shards: Vec<Counts>,
}

struct Counts {
    connections: u64,
    admitted: u64,
    received: u64,
    sent: u64,
    dropped: u64,
    busy: Duration,
}

/// Takes a sample each second, for ever.
pub async fn sample(admin: Arc<Admin>) {
    let mut ticks = tokio::time::interval(Duration::from_secs(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        let at = ticks.tick().await;
        let snapshot = admin.broker.snapshot();
        let shards = snapshot.shards.iter().map(|shard| Counts::of(shard)).collect();
        admin.series.lock().add(Sample {
            at,
            ts: wall_ms(),
            queued: snapshot.sum(|shard| &shard.queued),
            shards,
        });
    }
}

pub async fn series(
    admin: State,
    Parameters(wanted): Parameters<SeriesQuery>,
) -> ApiResult<Json<Series>> {
    let span_s = wanted.span.map_or(RINGS[0].1, |span| span.0.as_secs());
    let points = admin.series.lock().points(span_s);
    points.map(Json).ok_or_else(|| ApiError::bad_request("span must be at most 24h"))
}

impl Samples {
    fn add(&mut self, sample: Sample) {
        let sample = Arc::new(sample);
        for (ring, (step_s, span_s)) in self.0.iter_mut().zip(RINGS) {
            if ring.back().is_none_or(|last| (sample.at - last.at).as_secs() >= step_s) {
                ring.drain(..ring.len().saturating_sub((span_s / step_s) as usize));
                ring.push_back(sample.clone());
            }
        }
    }

    fn points(&self, span_s: u64) -> Option<Series> {
        let (ring, (step_s, _)) =
            self.0.iter().zip(RINGS).find(|(_, (_, most))| span_s <= *most)?;
        let samples = ring.iter().skip(ring.len().saturating_sub((span_s / step_s) as usize + 1));
        let points = samples.clone().zip(samples.skip(1)).map(|(before, now)| now.since(before));
        Some(Series { step_ms: step_s * 1000, points: points.collect() })
    }
}

impl Counts {
    fn of(shard: &Counters) -> Self {
        Self {
            connections: shard.connections.get(),
            admitted: shard.admitted.get(),
            received: shard.received.get(),
            sent: shard.sent.get(),
            dropped: shard.dropped(),
            busy: shard.turns.read().total,
        }
    }
}

impl Sample {
    fn since(&self, before: &Self) -> Point {
        let seconds = (self.at - before.at).as_secs_f32();
        let rate = |now: u64, before: u64| now.saturating_sub(before) as f32 / seconds;
        let shard = |(now, before): (&Counts, &Counts)| ShardPoint {
            connections: now.connections,
            admitted: rate(now.admitted, before.admitted),
            received: rate(now.received, before.received),
            sent: rate(now.sent, before.sent),
            dropped: rate(now.dropped, before.dropped),
            load: (now.busy.saturating_sub(before.busy).as_secs_f32() / seconds).min(1.0),
        };
        let shards: Vec<_> = self.shards.iter().zip(&before.shards).map(shard).collect();
        let total = |rate: fn(&ShardPoint) -> f32| shards.iter().map(rate).sum();
        Point {
            ts: Time(self.ts),
            connections: shards.iter().map(|shard| shard.connections).sum(),
            queued: self.queued,
            admitted: total(|shard| shard.admitted),
            received: total(|shard| shard.received),
            sent: total(|shard| shard.sent),
            dropped: total(|shard| shard.dropped),
            shards,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_days_of_samples_leave_a_day_of_minutes_and_ten_minutes_of_seconds() {
        let mut series = Samples::default();
        let start = Instant::now();
        for second in 0..=2 * 24 * 3600 {
            let at = start + Duration::from_secs(second);
            let busy = Duration::from_millis(250 * second);
            let shard = Counts {
                connections: 3,
                admitted: 0,
                received: 7 * second,
                sent: 0,
                dropped: 0,
                busy,
            };
            series.add(Sample { at, ts: second * 1000, queued: 0, shards: vec![shard] });
        }
        for (span_s, step_ms, count) in
            [(60, 1000, 60), (600, 1000, 600), (3600, 60_000, 60), (86_400, 60_000, 1440)]
        {
            let Series { step_ms: step, points } = series.points(span_s).unwrap();
            assert_eq!(
                (step, points.len(), points[count - 1].ts.0),
                (step_ms, count, 2 * 86_400_000)
            );
            assert!(
                points.iter().all(|point| point.received == 7.0 && point.shards[0].load == 0.25)
            );
        }
        assert!(series.points(86_401).is_none());
    }
}
