//! The scenarios are in `paho_scenarios.py`.

use crate::support::tools::{self, Tool};

fn run(scenario: &str, versions: &[&str]) {
    run_over("mqtt", scenario, versions);
}

fn run_over(scheme: &str, scenario: &str, versions: &[&str]) {
    for version in versions {
        let daemon = super::listening_on(scheme, "");
        let script = tools::repository("tests/clients/paho_scenarios.py");
        let port = daemon.address().port().to_string();
        let mut python = tools::python();
        python.arg(script).args([scenario, version, scheme, &port]).arg(daemon.path("ca.pem"));
        Tool::spawn(&mut python).finish();
    }
}

#[test]
fn messages_arrive_in_order_at_every_qos() {
    run("order", &["3", "4", "5"]);
}

#[test]
fn session_keeps_messages_while_its_client_is_away() {
    run("session", &["3", "4", "5"]);
}

#[test]
fn request_gets_its_response() {
    run("request", &["5"]);
}

#[test]
fn evicted_client_is_disconnected_and_leaves_its_will() {
    run("takeover", &["3", "4", "5"]);
}

#[test]
fn order_and_takeover_hold_over_ws_and_wss() {
    for scheme in ["ws", "wss"] {
        run_over(scheme, "order", &["3", "4", "5"]);
        run_over(scheme, "takeover", &["5"]);
    }
}
