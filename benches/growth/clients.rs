use crate::rig::{Rig, device, device_topic, greeting, subscribe};
use crate::wire::{self, Connect};
use crate::{BURST, USUAL, grow, timed, wildcard_filter, with_devices, with_filters};
use criterion::Criterion;
use std::mem;
use std::time::Duration;

pub fn all(criterion: &mut Criterion) {
    grow(criterion, "connection/come-and-go", USUAL, come_and_go);
    grow(criterion, "connection/all-leave-one-filter", USUAL / 10, |clients| {
        move || all_leave(clients, "broadcast/#")
    });
    grow(criterion, "connection/all-leave-one-group", USUAL / 10, |clients| {
        move || all_leave(clients, "$share/workers/jobs/#")
    });
    grow(criterion, "subscription/exact", USUAL, |count| add_and_remove(count, device_topic));
    grow(criterion, "subscription/wildcard", USUAL, |count| add_and_remove(count, wildcard_filter));
}

/// New devices connect, subscribe and hang up, among so many that stay.
fn come_and_go(staying: usize) -> impl FnMut() -> (Duration, u64) {
    let (mut rig, mut numbers) = (with_devices(staying), staying..);
    move || {
        for (client_id, greeting) in numbers.by_ref().take(BURST).map(device) {
            rig.dial(&client_id, &greeting);
        }
        let measured = timed(|| {
            rig.settle();
            hang_up_all(&mut rig)
        });
        assert_eq!(rig.shared.stats().sessions, staying as u64);
        measured
    }
}

fn all_leave(clients: usize, filter: &str) -> (Duration, u64) {
    let mut rig = Rig::new(1);
    for number in 0..clients {
        let connect = Connect { keep_alive: 60, ..Connect::new(4, &format!("client-{number}")) };
        rig.dial(&connect.client_id, &greeting(&connect, &[filter]));
    }
    rig.settle();
    assert_eq!(subscriptions(&rig), clients as u64);
    fastrand::Rng::with_seed(1).shuffle(&mut rig.accepted);
    let measured = timed(|| hang_up_all(&mut rig));
    assert_eq!(subscriptions(&rig), 0);
    measured
}

fn hang_up_all(rig: &mut Rig) -> u64 {
    let places = mem::take(&mut rig.accepted);
    places.iter().for_each(|&place| rig.hang_up(place));
    rig.settle();
    places.len() as u64
}

/// A client subscribes to new filters and unsubscribes, among so many that stay.
fn add_and_remove(staying: usize, filter: fn(usize) -> String) -> impl FnMut() -> (Duration, u64) {
    let (mut rig, mut numbers) = (with_filters(staying, filter), staying..);
    let client = rig.connect(&Connect::new(4, "fickle"), &[]);
    move || {
        let filters: Vec<_> = numbers.by_ref().take(BURST).map(filter).collect();
        let filters: Vec<_> = filters.iter().map(String::as_str).collect();
        let (add, remove) = (subscribe(4, &filters), wire::unsubscribe(4, 2, &filters));
        timed(|| {
            for (packet, count) in [(&add, staying + BURST), (&remove, staying)] {
                rig.send(client, packet);
                rig.settle();
                assert_eq!(subscriptions(&rig), count as u64);
            }
            BURST as u64
        })
    }
}

fn subscriptions(rig: &Rig) -> u64 {
    rig.shared.counters.iter().map(|counters| counters.subscriptions.get()).sum()
}
