//! What a message, a connection, a subscription and a retained topic cost in a broker of 1, 10 and
//! 100 times the usual size. The real shards run on one thread, without sockets or a log.
//!
//! Each time is for one of what its group is named after, so the three should be alike.

#[path = "../../tests/counts/harness/mod.rs"]
mod harness;
#[path = "../../tests/support/wire.rs"]
mod wire;

mod clients;
mod messages;
mod retained;

use criterion::{BenchmarkId, Criterion, SamplingMode};
use harness::{Harness, device};
use std::time::{Duration, Instant};

const USUAL: usize = 10_000;
const BURST: usize = 64;

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(250))
        .measurement_time(Duration::from_millis(600))
        .sample_size(10)
        .nresamples(2000)
        .configure_from_args();
    messages::all(&mut criterion);
    clients::all(&mut criterion);
    retained::all(&mut criterion);
    criterion.final_summary();
}

/// Measures at `usual`, 10 and 100 times that. `build` runs only if the filter picks its size, and
/// returns a step, which says how long it took over how many things.
fn grow<Step: FnMut() -> (Duration, u64)>(
    criterion: &mut Criterion,
    name: &str,
    usual: usize,
    build: impl Fn(usize) -> Step,
) {
    // `cargo test` only tries each one.
    let is_timed = std::env::args().any(|argument| argument == "--bench");
    let usual = if is_timed { usual } else { usual.min(10) };
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat);
    for size in [usual, 10 * usual, 100 * usual] {
        let mut step = None;
        group.bench_function(BenchmarkId::from_parameter(size), |bencher| {
            let step = step.get_or_insert_with(|| build(size));
            bencher.iter_custom(|wanted| {
                let mut total = Duration::ZERO;
                let mut done = 0;
                while done < wanted {
                    let (took, things) = step();
                    total += took;
                    done += things;
                }
                total.mul_f64(wanted as f64 / done as f64)
            });
        });
    }
}

fn timed(work: impl FnOnce() -> u64) -> (Duration, u64) {
    let began = Instant::now();
    let things = work();
    (began.elapsed(), things)
}

fn shuffled(count: usize) -> Vec<usize> {
    let mut numbers: Vec<_> = (0..count).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut numbers);
    numbers
}

/// One shard with so many connected devices.
fn with_devices(count: usize) -> Harness {
    let mut harness = Harness::new(1);
    for (client_id, opening_packets) in (0..count).map(device) {
        harness.dial(&client_id, &opening_packets);
    }
    harness.settle();
    harness.accepted.clear();
    harness
}

/// One shard with so many filters, a thousand to a client.
fn with_filters(count: usize, filter: impl Fn(usize) -> String) -> Harness {
    let mut harness = Harness::new(1);
    for first in (0..count).step_by(1000) {
        let filters: Vec<_> = (first..count.min(first + 1000)).map(&filter).collect();
        let filters: Vec<_> = filters.iter().map(String::as_str).collect();
        harness.connect(&wire::Connect::new(4, &format!("holder-{first}")), &filters);
    }
    harness
}

/// Matches `device_topic(number)` and no other device's.
fn wildcard_filter(number: usize) -> String {
    format!("site/+/device-{number:07}/#")
}
