//! Heavy clients beside a pair. What the broker does to them is counted, and only the pair can fail.

use super::{assert_fails, figures, number, url};
use crate::support::pki::SERVER_TLS;
use crate::support::{Connect, Daemon, Mosquitto, Relay, batonmq, wait_for};
use serde_json::{Value, json};
use std::ops::ControlFlow;

/// One client of each kind, but three with wills, beside a pair that sends 100 messages.
const SMALL: &str = "heavy --scale 0.0015 --seconds 0.1 --no-spin";

#[track_caller]
fn assert_all_served(found: &Value, clients: u32) {
    let counts = [&found["checked"], &found["heavy_clients"], &found["heavy_served"]];
    assert_eq!(counts, [100, clients, clients], "{found}");
    assert!(!found["warnings"].to_string().contains("the broker"), "{found}");
}

fn id_with<'a>(sessions: &'a [Value], ending: &str) -> &'a str {
    let mut ids = sessions.iter().map(|session| session["clientid"].as_str().unwrap());
    ids.find(|id| id.ends_with(ending)).unwrap()
}

#[test]
fn every_kind_is_served_and_leaves_nothing_behind() {
    let mut daemon = Daemon::prepare();
    let api = daemon.launch_with_admin(batonmq(), "");
    let found = figures(&url(&daemon), &format!("{SMALL} --finish --pid {}", daemon.pid()));
    assert_all_served(&found, 10);
    assert_eq!([&found["heavy_retained_served"], &found["heavy_wills_served"]], [1, 3]);
    assert!(number(&found, "heavy_sent_bytes") > 57e6);
    assert!(number(&found, "heavy_deliveries") >= 500.0);
    assert!(number(&found, "broker_peak_resident_bytes") > 16e6);
    assert!(number(&found, "latency_p999_us") > 0.0);
    wait_for("the sessions to end", || api.list("/sessions").is_empty().then_some(()));
    assert_eq!(api.get("/status")["retained"], 0);
}

#[test]
fn kept_sessions_hold_their_messages_and_wills() {
    let mut daemon = Daemon::prepare();
    let api = daemon.launch_with_admin(batonmq(), "");
    let mut watcher = daemon.connect(&Connect::new(5, "watcher"));
    watcher.subscribe("p/h/wills/#", 0);
    let load = format!("{SMALL} --finish --keep --prefix p --kinds wills,absent,retained,wills");
    assert_all_served(&figures(&url(&daemon), &load), 5);
    let absent = wait_for("the clients to leave", || {
        Some(api.list("/sessions?connected=false")).filter(|sessions| sessions.len() == 4)
    });
    assert_eq!(api.get("/status")["retained"], 500);
    assert!(watcher.ping().is_empty(), "a will was not delayed");

    let mut owner = daemon.connect(&Connect::new(4, id_with(&absent, "absent0")).persistent());
    assert_eq!(owner.next_publish().payload.len(), 1_000_000);
}

#[test]
fn a_deep_message_matches_the_deep_filters() {
    let daemon = Daemon::start("");
    let mut watcher = daemon.connect(&Connect::new(5, "watcher"));
    watcher.subscribe("p/h/deep/#", 0);
    let found = figures(&url(&daemon), &format!("{SMALL} --finish --prefix p --kinds deep"));
    assert_all_served(&found, 1);
    assert!(number(&found, "heavy_deliveries") >= 1.0, "{found}");
    assert_eq!(watcher.next_publish().topic, format!("p/h/deep{}/0", "/a".repeat(120)));
}

#[test]
fn groups_have_a_backlog_for_their_absent_member() {
    let mut daemon = Daemon::prepare();
    let api = daemon.launch_with_admin(batonmq(), "");
    let load = format!("{SMALL} --finish --keep --prefix p --kinds groups");
    assert_all_served(&figures(&url(&daemon), &load), 1);
    let sessions = api.list("/sessions?connected=false");
    let mut member = daemon.connect(&Connect::new(4, id_with(&sessions, "groups0")).persistent());
    assert!(member.next_publish().topic.starts_with("p/h/groups/0/"));
}

#[test]
fn refusals_and_disconnects_are_counted() {
    let daemon = Daemon::start("[limits]\nsubscriptions = 10\npacket_bytes = 60000");
    // MQTT 3.x does not tell a client the largest packet.
    let load = format!("{SMALL} --finish --kinds partial,filters");
    let found = figures(&url(&daemon), &format!("{load} --mqtt 3.1.1"));
    let counts = ["checked", "heavy_partial_disconnected", "heavy_filters_refused", "heavy_served"];
    assert_eq!(json!(counts.map(|name| &found[name])), json!([100, 1, 1, 0]), "{found}");

    let found = figures(&url(&daemon), &format!("{load},wills"));
    let counts = ["heavy_partial_served", "heavy_filters_refused", "heavy_served", "heavy_waiting"];
    assert_eq!(json!(counts.map(|name| &found[name])), json!([1, 1, 1, 0]), "{found}");
    assert!(found["warnings"].to_string().contains("a filter: quota exceeded"), "{found}");
}

#[test]
fn a_paused_client_holds_up_neither_the_pair_nor_the_end() {
    let listener = "[[listener]]\nurl = 'mqtt://127.0.0.1:0'";
    let daemon = Daemon::start(&format!("{listener}\nlimits = {{ bytes_per_second = 20000 }}"));
    let found = figures(&url(&daemon), &format!("{SMALL} --kinds filters"));
    assert_eq!([&found["checked"], &found["heavy_filters_waiting"]], [100, 1], "{found}");
}

#[test]
fn the_pairs_lost_connection_fails_the_run() {
    let daemon = Daemon::start("");
    let relay = Relay::to(daemon.address());
    relay.filter_packets(|| {
        Box::new(|packet| match packet[0] >> 4 {
            3 => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        })
    });
    assert_fails(&relay.url(), &format!("{SMALL} --kinds partial --timeout 60"), "sub0 at");
}

#[test]
fn heavy_clients_use_tls_and_websocket() {
    let mut daemon = Daemon::prepare();
    daemon.install_certificate();
    daemon.launch(&format!("{SERVER_TLS}[[listener]]\nurl = 'wss://127.0.0.1:0'"));
    let ca = daemon.path("ca.pem");
    let load = format!("{SMALL} --finish --kinds unread,retained,wills --cafile {}", ca.display());
    assert_all_served(&figures(&format!("wss://{}", daemon.address()), &load), 5);
}

#[test]
fn every_kind_runs_against_mosquitto() {
    let mosquitto = Mosquitto::start("");
    let url = format!("mqtt://{}", mosquitto.address());
    for version in ["5", "3.1.1"] {
        assert_all_served(&figures(&url, &format!("{SMALL} --finish --mqtt {version}")), 10);
    }
}
