//! Matching a topic against 1,000 to 1,000,000 filters, in random order and without the route
//! cache.

use batonmq::internals::{FilterMap, TopicName};
use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};

fn matching(criterion: &mut Criterion) {
    for (kind, last_level) in [("exact", "state"), ("wildcard", "+")] {
        let mut group = criterion.benchmark_group(format!("match/{kind}"));
        for count in [1_000, 10_000, 100_000, 1_000_000] {
            group.bench_function(BenchmarkId::from_parameter(count), {
                let name =
                    |device: usize, last| format!("site/{}/device{device}/{last}", device % 100);
                let mut filters = FilterMap::<usize>::default();
                for device in 0..count {
                    *filters.entry(&name(device, last_level).into()) = 1;
                }
                let mut rng = fastrand::Rng::with_seed(1);
                let topics: Vec<_> =
                    (0..1 << 18).map(|_| name(rng.usize(..count), "state")).collect();
                move |b| {
                    let mut topics = topics.iter().cycle();
                    b.iter(|| {
                        let topic = topics.next().unwrap();
                        let mut found = 0;
                        filters.matches(TopicName::trusted(topic.as_bytes()), |n| found += n);
                        assert_eq!(found, 1);
                    });
                }
            });
        }
    }
}

criterion_group!(benches, matching);
criterion_main!(benches);
