//! Each load does what it says, as other clients of the broker see it.

use super::{BRIEF, figures, number, url};
use crate::support::{Connect, Daemon, batonmq};

#[test]
fn a_fixed_rate_delivers_exactly_its_messages_in_every_shape_version_and_qos() {
    let daemon = Daemon::start("mqtt.receive_maximum = 5");
    let shapes = [("pairs", 1), ("fan-out", 4), ("fan-in", 1), ("shared --groups 2", 2)];
    let ways = [("3.1", 1), ("3.1.1", 0), ("3.1.1", 2), ("5", 0), ("5", 1), ("5", 2)];
    for (at, (version, qos)) in ways.into_iter().cycle().take(12).enumerate() {
        let (shape, copies) = shapes[at / 3];
        let load = format!("--shape {shape} --clients 4 --mqtt {version} --qos {qos}");
        let found = figures(&url(&daemon), &format!("flow {load} --rate 5000 --no-spin {BRIEF}"));
        assert_eq!(found["checked"], 500 * copies, "{load}");
        assert!(number(&found, "latency_p50_us") <= number(&found, "latency_max_us"));
    }
}

#[test]
fn the_top_rate_takes_large_payloads_and_reports_the_brokers_cost() {
    let daemon = Daemon::start("");
    let load = format!("flow --clients 2 --window 8 --payload 300000 --pid {}", daemon.pid());
    let found = figures(&url(&daemon), &format!("{load} --qos 1 --persistent {BRIEF}"));
    assert!(number(&found, "checked") >= 2.0);
    assert!(number(&found, "broker_cores") > 0.0);
    assert!(number(&found, "broker_resident_bytes") > 1e6);
}

#[test]
fn a_flow_is_checked_amid_filters_churn_a_storm_and_retained_reads() {
    let daemon = Daemon::start("");
    let sides = "--topics 500 --filters 5100 --churn 5000 --storm 200 --retained 300";
    let load = format!("flow --clients 5 --rate 1000 --no-spin --warmup 0 --seconds 0.5 {sides}");
    let found = figures(&url(&daemon), &load);
    assert_eq!([&found["checked"], &found["filters"], &found["retained"]], [500, 5100, 300]);
    assert!(number(&found, "filter_changes_per_s") > 0.0);
    assert!(number(&found, "retained_reads") >= 1.0);
}

#[test]
fn a_backlog_is_queued_and_drained() {
    let daemon = Daemon::start("");
    let found = figures(&url(&daemon), "backlog --clients 3 --messages 3000 --qos 2");
    assert_eq!([&found["queued"], &found["deliveries"]], [3000, 3000]);
}

#[test]
fn idle_clients_come_from_every_source_and_leave() {
    let daemon =
        Daemon::start("[[listener]]\nurl = 'mqtt://127.0.0.1:0'\nconnections_per_address = 51");
    let load = "idle --clients 150 --seconds 0 --one-filter";
    let found = figures(&url(&daemon), &format!("{load} --source 127.0.0.2,127.0.1.0/30"));
    assert_eq!([&found["connections"], &found["departures"]], [150, 150]);
    super::assert_fails(&url(&daemon), load, "refused the connection");
}

#[test]
fn a_storm_sees_every_will_ahead_of_its_successor() {
    let daemon = Daemon::start("");
    let found = figures(&url(&daemon), "storm --clients 4 --seconds 1 --mqtt 5");
    assert!(number(&found, "wills") >= number(&found, "takeovers").max(1.0));
    assert_eq!(found["wills_after_successor"], 0);
}

#[test]
fn retained_messages_are_cleared_unless_kept() {
    let daemon = Daemon::start("");
    let found = figures(&url(&daemon), "retained --topics 5000 --prefix a");
    assert_eq!([&found["retained"], &found["deliveries"]], [5000, 5000]);
    figures(&url(&daemon), "retained --topics 1 --prefix b --keep");
    let mut reader = daemon.connect(&Connect::new(5, "reader"));
    reader.subscribe("+/r/#", 0);
    assert_eq!(reader.next_publish().topic, "b/r/00/00/00");
}

#[test]
fn text_has_a_figure_on_each_line() {
    let daemon = Daemon::start("");
    let output =
        batonmq().args(["bench", "retained", "--topics", "7", "--url", &url(&daemon)]).output();
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(text.lines().any(|line| line.split_whitespace().eq(["deliveries", "7"])), "{text}");
}
