//! The real shard logic, without sockets or a log: fan-out, the hop between shards, and takeover.

#[path = "../tests/counts/harness/mod.rs"]
mod harness;
#[path = "../tests/support/wire.rs"]
mod wire;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use harness::{Harness, Traffic, message};
use std::iter::repeat_n;

const BURST: usize = 64;

/// Bursts from the first shard to so many subscribers on the last.
fn bursts(shards: usize, subscribers: u64) -> Traffic {
    let mut harness = Harness::new(shards);
    for number in 0..subscribers {
        harness.connect(&harness.client_on(shards - 1, &format!("s{number}")), &["plant/+/state"]);
    }
    let publisher = harness.client_on(0, "publisher");
    let publish = message("plant/line7/state", 0);
    let mut traffic = Traffic::new(harness).publisher(&publisher, BURST, repeat_n(publish, BURST));
    traffic.copies = subscribers;
    traffic
}

fn fan_out(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("fan-out");
    for subscribers in [1, 100, 10_000] {
        let mut traffic = bursts(1, subscribers);
        group.throughput(Throughput::Elements(BURST as u64 * subscribers));
        group.bench_function(BenchmarkId::from_parameter(subscribers), |b| {
            b.iter(|| traffic.step())
        });
    }
}

fn cross_shard_hop(criterion: &mut Criterion) {
    let mut traffic = bursts(2, 1);
    let mut group = criterion.benchmark_group("cross-shard");
    group
        .throughput(Throughput::Elements(BURST as u64))
        .bench_function("hop", |b| b.iter(|| traffic.step()));
}

fn takeover(criterion: &mut Criterion) {
    let mut harness = Harness::new(1);
    harness.connect(&wire::Connect::new(4, "observer"), &["status/+"]);
    let will = wire::Publish::new("status/twin", "offline", 0).retained();
    let twin = wire::Connect::new(4, "twin").will(will);
    let packet = twin.encode();
    harness.connect(&twin, &[]);
    criterion.bench_function("takeover", |b| {
        b.iter(|| {
            harness.dial(&twin.client_id, &packet);
            harness.settle();
            harness.accepted.clear();
        })
    });
    assert_eq!(harness.shared.stats().connections, 2);
}

criterion_group!(benches, fan_out, cross_shard_hop, takeover);
criterion_main!(benches);
