//! Decoding and encoding of the packets that carry the traffic.

#[path = "../tests/support/wire.rs"]
mod wire;

use batonmq::internals::{Connect, Encoder, Frame, OutPublish, Packet, PacketId, QoS, Version};
use criterion::{Criterion, criterion_group, criterion_main};
use std::hint::black_box;

const TOPIC: &str = "plant/line7/device1234/state";

fn frame(bytes: &[u8]) -> Frame<'_> {
    Frame::split(black_box(bytes), u32::MAX).unwrap().unwrap()
}

fn decode(criterion: &mut Criterion) {
    let plain = wire::Publish::new(TOPIC, [0; 64], 1);
    let properties =
        wire::Properties::default().with_number(0x02, 60).with_user("trace", "0123456789abcdef");
    let rich = wire::Publish { properties, ..plain.clone() };
    for (name, publish, version) in [
        ("3.1.1", &plain, Version::V311),
        ("5", &plain, Version::V5),
        ("5 with properties", &rich, Version::V5),
    ] {
        let bytes = publish.encode(version as u8);
        criterion.bench_function(&format!("decode/publish {name}"), |b| {
            b.iter(|| Packet::decode(frame(&bytes), version).unwrap())
        });
    }
    let bytes = wire::Connect::new(5, "device-0001").login("user", "secret").will(plain).encode();
    criterion
        .bench_function("decode/connect", |b| b.iter(|| Connect::decode(frame(&bytes)).unwrap()));
}

fn encode(criterion: &mut Criterion) {
    let topic = TOPIC.as_bytes();
    let id = PacketId::new(7);
    let publish =
        OutPublish { topic, qos: QoS::AtLeastOnce, id, payload_bytes: 64, ..OutPublish::default() };
    for (name, version) in [("3.1.1", Version::V311), ("5", Version::V5)] {
        let mut out = Vec::new();
        criterion.bench_function(&format!("encode/publish {name}"), |b| {
            b.iter(|| {
                out.clear();
                Encoder::new(version).publish(black_box(&mut out), black_box(&publish));
            });
        });
    }
}

criterion_group!(benches, decode, encode);
criterion_main!(benches);
