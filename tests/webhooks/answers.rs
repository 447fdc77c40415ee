//! Endpoints that refuse a post.

use super::common::*;

fn has_poison(events: &[Value]) -> bool {
    events.iter().any(|event| event["clientid"] == "poison")
}

#[test]
fn a_post_that_is_too_large_is_split() {
    let endpoint = Endpoint::start();
    let (daemon, api) = start(&webhook(&endpoint));
    let ids: Vec<_> = (0..700).map(|number| format!("{number:03}")).collect();
    for id in ids.iter() {
        visit(&daemon, id);
    }
    let events = endpoint.take_with(1400, |events| if events.len() > 40 { 413 } else { 200 });
    assert_eq!(by_client(events), visits(&ids.iter().map(String::as_str).collect::<Vec<_>>()));
    let status =
        await_status(&api, json!({"sent": 1400, "queued": 0, "dropped": 0, "error": null}));
    assert!(status["failures"].as_u64() > Some(0));
}

#[test]
fn an_event_that_is_refused_for_its_content_is_dropped_counted_and_logged() {
    for status in [400, 413, 422] {
        let endpoint = Endpoint::start();
        let (daemon, api) = start(&webhook(&endpoint));
        for id in ["poison", "a", "b"] {
            visit(&daemon, id);
        }
        let mut accepted = Vec::new();
        wait_for("both events to be dropped", || {
            match endpoint.try_next() {
                Some(post) if has_poison(&post.events) => drop(post.answer(status)),
                Some(post) => accepted.extend(post.answer(200)),
                None => {}
            }
            let drops = daemon.log().matches("dropped an event").count();
            (drops == 2 && accepted.len() == 4).then_some(())
        });
        assert_eq!(by_client(accepted), visits(&["a", "b"]));
        await_status(&api, json!({"sent": 4, "queued": 0, "dropped": 2}));
        let metric = "batonmq_webhook_events_dropped_total{webhook=\"$webhook/1\"} 2\n";
        assert!(api.get_public("/metrics").1.contains(metric));
    }
}

#[test]
fn an_event_that_gets_500_holds_up_only_its_own_client_and_is_kept() {
    let endpoint = Endpoint::start();
    let (daemon, api) = start(&webhook(&endpoint));
    for id in ["poison", "a"] {
        visit(&daemon, id);
    }
    let others = endpoint.take_with(2, |events| if has_poison(events) { 500 } else { 200 });
    assert_eq!(summaries(&others), visits(&["a"]));
    assert_eq!(summaries(&endpoint.take_with(2, |_| 200)), visits(&["poison"]));
    await_status(&api, json!({"queued": 0, "dropped": 0}));
}

#[test]
fn a_window_full_of_refused_events_does_not_block_those_behind_it() {
    let endpoint = Endpoint::start();
    let daemon = Daemon::start(&format!("mqtt.inflight = 4\n{}", webhook(&endpoint)));
    visit(&daemon, "first");
    endpoint.take_with(2, |_| 200);
    for _ in 0..10 {
        visit(&daemon, "poison");
    }
    visit(&daemon, "a");
    let mut events = Vec::new();
    while events.len() < 2 {
        events.extend(endpoint.take_with(1, |events| if has_poison(events) { 422 } else { 200 }));
        // The last accepted event is posted again, to see whether the endpoint works.
        events.retain(|event| event["clientid"] != "first");
    }
    assert_eq!(summaries(&events), visits(&["a"]));
}

#[test]
fn an_endpoint_that_has_accepted_no_event_loses_none_from_a_full_window() {
    let endpoint = Endpoint::start();
    let (daemon, api) = start(&format!("mqtt.inflight = 2\n{}", webhook(&endpoint)));
    for _ in 0..3 {
        visit(&daemon, "a");
    }
    for _ in 0..6 {
        let post = endpoint.next();
        let status = if post.events.is_empty() { 200 } else { 422 };
        post.answer(status);
    }
    await_status(&api, json!({"queued": 6, "dropped": 0}));
}

#[test]
fn an_endpoint_that_refuses_everything_for_a_while_loses_nothing() {
    for (status, posts) in [(400, 8), (401, 3), (404, 3), (500, 4), (503, 3)] {
        let endpoint = Endpoint::start();
        let (daemon, api) = start(&webhook(&endpoint));
        for id in ["a", "b", "c"] {
            visit(&daemon, id);
        }
        for _ in 0..posts {
            drop(endpoint.next().answer(status));
        }
        let error = await_status(&api, json!({"failures": posts, "queued": 6}))["error"].take();
        assert_says(&error, &[&status.to_string()]);
        assert_eq!(by_client(endpoint.take_with(6, |_| 200)), visits(&["a", "b", "c"]));
    }
}
