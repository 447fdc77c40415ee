//! `mosquitto.db`. What is accepted has to become a log that the broker can start from, with a body
//! for every queued message that a subscriber can read.

use super::log::{bodies, entries};
use super::memory_disk::MemoryDisk;
use batonmq::internals::{Encoder, Frame, MessageRef, MosquittoState, OutPublish, Publish};
use batonmq::internals::{Seed, StoreSettings, Version, recover};
use std::io::Write;
use std::sync::Arc;
use tempfile::NamedTempFile;

pub fn run(input: &[u8]) -> bool {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(input).unwrap();
    let Ok(mut state) = MosquittoState::scan(file.path().to_str().unwrap(), &|_, _| {}) else {
        return false;
    };
    state.usernames_are_verified = true;
    state.maxima();
    let disk = Arc::new(MemoryDisk::default());
    let mut seed = Seed::new(&*disk);
    state.write(&mut seed, &|_, _| {}).unwrap();
    seed.finish().unwrap();
    state.summary();

    let (recovered, writer) = recover(disk, &StoreSettings::default()).unwrap();
    let queued: Vec<_> = recovered.sessions.iter().flat_map(|(_, it)| entries(it)).collect();
    for (entry, body) in queued.iter().zip(bodies(&recovered, &writer, &queued)) {
        let body = body.expect("a queued message has a body");
        assert_eq!(body.bytes().len(), entry.bytes as usize);
        check_delivery(body.view());
    }
    for body in recovered.bodies.values() {
        check_delivery(body.view());
    }
    true
}

fn check_delivery(message: MessageRef) {
    let topic = message.topic.as_bytes();
    let head = OutPublish { topic, properties: message.properties, ..OutPublish::default() };
    let mut out = Vec::new();
    Encoder::new(Version::V5).publish(&mut out, &head);
    let frame = Frame::split(&out, u32::MAX).unwrap().unwrap();
    Publish::decode::<true>(frame, Version::V5).unwrap();
}

pub fn seeds() -> Vec<Vec<u8>> {
    let format_5 = include_bytes!("../../fixtures/import/1.6.9.db");
    let format_6 = include_bytes!("../../fixtures/import/2.1.2.db");
    vec![format_5.into(), format_6.into(), first_chunks_of_each_kind(format_6)]
}

/// Returns a small database, in which a mutation is more likely to hit a field that matters.
fn first_chunks_of_each_kind(file: &[u8]) -> Vec<u8> {
    const HEADER_BYTES: usize = 23;
    let (header, mut rest) = file.split_at(HEADER_BYTES);
    let mut small = header.to_vec();
    let mut counts = [0; 7];
    while let Some(&[_, _, _, kind, a, b, c, d]) = rest.first_chunk() {
        let chunk = rest.split_off(..8 + u32::from_be_bytes([a, b, c, d]) as usize).unwrap();
        let longer = [&small, chunk].concat();
        // A chunk may refer to one that was left out.
        if counts[usize::from(kind)] < 3 && chunk.len() < 200 && run(&longer) {
            counts[usize::from(kind)] += 1;
            small = longer;
        }
    }
    small
}
