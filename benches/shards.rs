//! The real shard logic, without sockets or a log: fan-out, the hop between shards, and takeover.

#[path = "../tests/support/wire.rs"]
mod wire;

use batonmq::internals::*;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use std::net::Ipv4Addr;
use std::sync::Arc;

const BURST: u64 = 64;

/// Shards driven from one thread.
struct Bench {
    commons: Arc<Commons>,
    shards: Vec<Shard>,
}

type Place = (usize, ConnectionKey);

impl Bench {
    fn new(shards: usize) -> Self {
        let commons = Arc::new(Commons::new(
            Settings::default(),
            Hooks::default(),
            shards,
            ahash::RandomState::new(),
        ));
        Self { shards: boot(&commons, None, Recovered::default(), Now::default()), commons }
    }

    /// A client id that lives on `shard`.
    fn id_on(&self, shard: ShardId, stem: &str) -> String {
        let mut ids = (0..).map(|number| format!("{stem}-{number}"));
        ids.find(|id| self.commons.owner(&ClientId::new(id)) == shard).unwrap()
    }

    fn connect(&mut self, shard: usize, packets: &[u8]) -> Place {
        let peer = Peer {
            address: Ipv4Addr::LOCALHOST.into(),
            port: 1,
            listener: 0,
            listener_port: 1883,
            is_local: true,
        };
        let place = (shard, self.shards[shard].accept(peer));
        self.send(place, packets);
        place
    }

    fn subscriber(&mut self, shard: ShardId, stem: &str, filter: &str) {
        let connect = wire::Connect::new(4, &self.id_on(shard, stem)).encode();
        let subscribe = wire::subscribe(4, 1, &[(filter, 0)], &wire::Properties::default());
        self.connect(shard.into(), &[connect, subscribe].concat());
    }

    /// Runs until all is written, and returns how many bytes that was.
    fn send(&mut self, (shard, key): Place, bytes: &[u8]) -> usize {
        self.shards[shard].handle_bytes(key, bytes);
        let (mut written, mut busy) = (0, true);
        while std::mem::take(&mut busy) {
            for at in 0..self.shards.len() {
                self.shards[at].begin_turn(Now::default());
                self.shards[at].handle_due();
                self.shards[at].end_turn();
                while let Some(effect) = self.shards[at].poll_effect() {
                    self.apply(at, effect);
                    busy = true;
                }
                while let Some((key, output)) = self.shards[at].poll_transmit() {
                    let bytes = output.len();
                    self.shards[at].handle_written(key, bytes);
                    written += bytes;
                }
                busy |= self.shards[at].next_turn_ms() == Some(0);
            }
        }
        written
    }

    fn apply(&mut self, at: usize, effect: Effect) {
        match effect {
            Effect::Login(key, _, attempt) => {
                self.shards[at].handle_login(key, Gate::default().decide(attempt))
            }
            Effect::Claim(key) => self.shards[at].install(key),
            Effect::Send(to, mail) => self.shards[usize::from(to)].handle_mail(mail),
            _ => {}
        }
    }

    /// Times bursts from a new publisher on shard 0, and checks that each makes `copies` copies.
    fn time_bursts(&mut self, bencher: &mut criterion::Bencher, copies: usize) {
        let publisher =
            self.connect(0, &wire::Connect::new(4, &self.id_on(0, "publisher")).encode());
        let burst =
            wire::Publish::new("plant/line7/state", [0; 64], 0).encode(4).repeat(BURST as usize);
        bencher.iter(|| assert_eq!(self.send(publisher, &burst), burst.len() * copies));
    }
}

fn fan_out(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("fan-out");
    for subscribers in [1, 100, 10_000] {
        let mut bench = Bench::new(1);
        (0..subscribers).for_each(|n| bench.subscriber(0, &format!("s{n}"), "plant/+/state"));
        group.throughput(Throughput::Elements(BURST * subscribers as u64));
        group.bench_function(BenchmarkId::from_parameter(subscribers), |b| {
            bench.time_bursts(b, subscribers)
        });
    }
}

fn cross_shard_hop(criterion: &mut Criterion) {
    let mut bench = Bench::new(2);
    bench.subscriber(1, "subscriber", "plant/+/state");
    let mut group = criterion.benchmark_group("cross-shard");
    group
        .throughput(Throughput::Elements(BURST))
        .bench_function("hop", |b| bench.time_bursts(b, 1));
}

fn takeover(criterion: &mut Criterion) {
    let mut bench = Bench::new(1);
    bench.subscriber(0, "observer", "status/+");
    let will = wire::Publish::new("status/twin", "offline", 0).retained();
    let connect = wire::Connect::new(4, "twin").will(will).encode();
    bench.connect(0, &connect);
    criterion.bench_function("takeover", |b| b.iter(|| bench.connect(0, &connect)));
    assert_eq!(bench.commons.stats().connections, 2);
}

criterion_group!(benches, fan_out, cross_shard_hop, takeover);
criterion_main!(benches);
