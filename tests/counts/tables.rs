//! Tables grow and shrink a little at a time, however many clients or filters come and go.

use crate::assert_at_most;
use crate::harness::{Harness, device, subscribe};
use crate::wire::Connect;
use allocation_counter::measure;

const CLIENTS: usize = 200_000;
const WAVE: usize = 250;
const MB: f64 = 1e6;

/// The heap's traffic in a series of steps. A table that is copied or rehashed frees its old memory.
#[derive(Default)]
struct Heap {
    most_allocated: u64,
    most_freed: u64,
    held: i64,
}

impl Heap {
    fn step(&mut self, step: impl FnOnce()) {
        let counted = measure(step);
        let freed = counted.bytes_total.saturating_add_signed(-counted.bytes_current);
        self.most_allocated = self.most_allocated.max(counted.bytes_total);
        self.most_freed = self.most_freed.max(freed);
        self.held += counted.bytes_current;
    }

    /// Lets the tables shrink, which takes the harness a second for each step.
    fn rest(&mut self, harness: &mut Harness) {
        for _ in 0..120 {
            self.step(|| harness.pass(1));
        }
    }

    #[track_caller]
    fn assert_steps_are_small(&self, harness: &Harness, step_mb: f64) {
        assert_at_most("MB allocated in one step", self.most_allocated as f64 / MB, step_mb);
        assert_at_most("MB freed in one step", self.most_freed as f64 / MB, step_mb);
        let history = harness.shared.counters[0].history_bytes.get() as i64;
        assert_at_most("MB kept, beside the history", (self.held - history) as f64 / MB, 1.0);
    }
}

#[test]
fn many_clients_come_and_go() {
    let mut harness = Harness::new(1);
    harness.accepted.reserve(CLIENTS);
    let mut heap = Heap::default();
    for first in (0..CLIENTS).step_by(WAVE) {
        for (client_id, opening_packets) in (first..first + WAVE).map(device) {
            harness.dial(&client_id, &opening_packets);
        }
        heap.step(|| harness.settle());
    }
    assert_eq!(harness.shared.stats().sessions, CLIENTS as u64);

    let mut clients = harness.accepted.clone();
    fastrand::Rng::with_seed(1).shuffle(&mut clients);
    for wave in clients.chunks(WAVE) {
        for &client in wave {
            harness.hang_up(client);
        }
        heap.step(|| harness.settle());
    }
    assert_eq!(harness.shared.stats().sessions, 0);
    heap.rest(&mut harness);
    heap.assert_steps_are_small(&harness, 10.0);
}

/// No stem tells these apart, so they are all in one partition of the interest index.
#[test]
fn many_filters_with_a_leading_wildcard_come_and_go() {
    let mut harness = Harness::new(1);
    let mut heap = Heap::default();
    let connect = |number| harness.connect(&Connect::new(4, &format!("c{number}")), &[]);
    let clients: Vec<_> = (0..CLIENTS / WAVE).map(connect).collect();
    for (number, &client) in clients.iter().enumerate() {
        let filters: Vec<_> = (0..WAVE).map(|at| format!("+/{number}-{at}/#")).collect();
        let filters: Vec<_> = filters.iter().map(String::as_str).collect();
        harness.send(client, &subscribe(4, &filters));
        heap.step(|| harness.settle());
    }
    assert_eq!(harness.shared.counters[0].subscriptions.get(), CLIENTS as u64);

    for client in clients {
        harness.hang_up(client);
        heap.step(|| harness.settle());
    }
    heap.rest(&mut harness);
    heap.assert_steps_are_small(&harness, 4.0);
}
