use super::*;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

/// For each client id: its last epoch, and whether that connection is open.
#[derive(Default)]
struct Table(BTreeMap<String, (u64, bool)>);

impl Table {
    fn follow(&mut self, events: &mut Events, is_last: impl Fn(&str, &Value) -> bool) {
        for (name, event) in events {
            if let Some(epoch) = event["epoch"].as_u64() {
                let id = texts([&event], "clientid")[0];
                let is_open = name != "disconnected";
                let (last, was_open) =
                    self.0.insert(id.into(), (epoch, is_open)).unwrap_or_default();
                let follows = if is_open { epoch > last } else { epoch == last };
                assert!(follows && is_open != was_open, "{name} {event} after {last}");
            }
            if is_last(&name, &event) {
                return;
            }
        }
        panic!("the stream ended");
    }
}

#[test]
fn snapshot_and_events_join_in_order_in_a_storm_across_nodes_and_through_a_crash() {
    let nats = servers();
    let [(a, api), (mut b, _), (c, _)] = nodes(&nats, ["a", "b", "c"]);
    let all = [&a, &b, &c];
    let calm = AtomicBool::new(false);
    let mut clients: Vec<_> = (0..12).map(|n| (n, all[n % 3].client(&format!("c{n}")))).collect();
    let storm = |(seed, part): (usize, &mut [(usize, Client)])| {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        for _ in (0..2000).take_while(|&round| round < 30 || !calm.load(Relaxed)) {
            let (n, client) = &mut part[random.usize(..part.len())];
            *client = all[random.usize(..3)].client(&format!("c{n}"));
        }
    };
    let mut watchers = thread::scope(|scope| {
        for part in clients.chunks_mut(4).enumerate() {
            scope.spawn(|| storm(part));
        }
        let watchers = [(); 6].map(|()| {
            let mut table = Table::default();
            let mut events = api.stream("/events?snapshot=true");
            table.follow(&mut events, |name, _| name == "synced");
            (table, events)
        });
        calm.store(true, Relaxed);
        watchers
    });
    let _last = b.connect(&Connect::new(5, "last").persistent());
    let truth = api.list("/presence");
    assert_eq!(truth.len(), 13);
    for n in 0..12 {
        api.expect(204, &format!("DELETE /clients/c{n}"), "");
    }
    for (table, events) in &mut watchers {
        for _ in 0..12 {
            table.follow(events, |_, event| event["reason"] == "kicked");
        }
    }
    b.kill();
    for (table, events) in &mut watchers {
        table
            .follow(events, |_, event| event["reason"] == "broker_crashed" && event["node"] == "b");
        for event in &truth {
            let ended = (event["epoch"].as_u64().unwrap(), false);
            assert_eq!(table.0[texts([event], "clientid")[0]], ended);
        }
    }
}

#[test]
fn an_event_that_the_subscription_loses_ends_the_stream_with_overflow() {
    let nats = servers();
    let (_a, api) = start(&(settings(&nats, "a") + "queue.messages = 1\nmqtt.inflight = 1"));
    let mut b = Daemon::start(&settings(&nats, "b"));
    await_states(&api, &["serving"; 2]);
    let _clients: Vec<_> = (0..50).map(|n| b.client(&format!("c{n}"))).collect();
    let events = api.stream("/events");
    // It announces all their ends at once.
    b.stop();
    assert_eq!(events.last().unwrap().0, "overflow");
}

#[test]
fn events_are_refused_while_a_node_publishes_none() {
    let nats = servers();
    let (_a, api) = start(&settings(&nats, "a"));
    let _b = Daemon::start(&(settings(&nats, "b") + "mqtt.presence_events = false"));
    await_states(&api, &["serving"; 2]);
    let refusal = api.expect(409, "GET /events", "");
    assert_says(&refusal["error"]["message"], &["node b", "mqtt.presence_events"]);
}

#[test]
fn a_trace_follows_its_client_to_any_node_and_names_one_that_drops_out() {
    let nats = servers();
    let [(a, api), (mut b, _)] = nodes(&nats, ["a", "b"]);
    let mut trace = api.stream("/clients/pump/trace?seconds=600&payloads=true");
    let mut next = |part: &str| {
        let has_it = |(_, data): &(String, Value)| texts([data], "text")[0].contains(part);
        trace.find(has_it).unwrap().1["node"].clone()
    };
    a.client("pump").publish(Publish::new("t", "first", 1));
    assert_eq!(next("first"), "a");
    b.client("pump").publish(Publish::new("t", "second", 1));
    assert_eq!(next("second"), "b");
    b.kill();
    assert_eq!(next("may be missing from node b"), "b");
    b.launch_with_admin(batonmq(), &settings(&nats, "b"));
    assert_eq!(next("traced again"), "b");

    let names: Vec<_> =
        api.stream("/clients/nobody/trace?seconds=1").map(|event| event.0).collect();
    assert_eq!(names.last().unwrap(), "end");
}
