//! The presence snapshot and the stream behind it.

use super::common::*;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

/// The epoch of each client id that is connected.
#[derive(Default)]
struct Table(BTreeMap<String, u64>);

impl Table {
    fn follow(&mut self, events: &mut Events, is_last: impl Fn(&str, &Value) -> bool) {
        for (name, event) in events {
            if is_last(&name, &event) {
                return;
            }
            let id = event["clientid"].as_str().unwrap();
            let epoch = event["epoch"].as_u64();
            match &*name {
                "disconnected" => assert_eq!(self.0.remove(id), epoch, "a gap before {event}"),
                _ => assert_eq!(self.0.insert(id.into(), epoch.unwrap()), None, "{name} {event}"),
            }
        }
        panic!("the stream ended");
    }
}

#[test]
fn snapshot_and_events_join_without_gap_or_repeat_in_a_storm_of_takeovers() {
    let (daemon, api) = start("threads = 2\nstorage = 'memory'\nmqtt.presence_events = false");
    // Sessions without a connection spread the others over several pages of each shard.
    let mut clients = Vec::new();
    for n in 0..2400 {
        let client = daemon.connect(&Connect::new(5, &format!("c{n}")).persistent());
        if n % 40 == 0 { clients.push((n, client)) } else { client.disconnect() }
    }
    let calm = AtomicBool::new(false);
    let storm = |(seed, part): (usize, &mut [(i32, Client)])| {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        for _ in (0..5000).take_while(|_| !calm.load(Relaxed)) {
            let (n, client) = &mut part[random.usize(..part.len())];
            let connect = Connect::new(5, &format!("c{n}"));
            *client = daemon.connect(&if random.bool() { connect.persistent() } else { connect });
        }
    };
    let mut watchers = thread::scope(|scope| {
        for part in clients.chunks_mut(20).enumerate() {
            scope.spawn(|| storm(part));
        }
        let watchers = [(); 12].map(|()| {
            let mut table = Table::default();
            let mut events = api.stream("/events?snapshot=true");
            table.follow(&mut events, |name, _| name == "synced");
            (table, events)
        });
        calm.store(true, Relaxed);
        watchers
    });
    assert!(api.get("/status")["takeovers"].as_u64().unwrap() > 0);

    let entry =
        |event: &Value| (texts([event], "clientid")[0].into(), event["epoch"].as_u64().unwrap());
    let truth: BTreeMap<String, u64> = api.list("/presence").iter().map(entry).collect();
    assert_eq!(truth.len(), 60);
    // Each id's last event, whichever shard it is on.
    for (n, _) in clients.iter() {
        api.expect(204, &format!("DELETE /clients/c{n}"), "");
    }
    for (table, events) in &mut watchers {
        for _ in 0..60 {
            table.follow(events, |_, event| event["reason"] == "kicked");
        }
        assert_eq!(table.0, truth);
    }
}

#[test]
fn a_reader_that_falls_behind_gets_all_up_to_overflow_and_holds_up_no_client() {
    let (daemon, api) = start("storage = 'memory'");
    let events = api.stream("/events");
    let connect = Connect::new(5, "pump").login(&"u".repeat(65_000), "");
    for _ in 0..300 {
        daemon.connect(&connect).disconnect();
    }
    let names: Vec<_> = events.map(|(name, _)| name).collect();
    let (last, before) = names.split_last().unwrap();
    assert_eq!(last, "overflow");
    assert!(before.iter().zip(["connected", "disconnected"].iter().cycle()).all(|(a, b)| a == b));
}
