//! The scenarios are in `paho_scenarios.py`.

use crate::support::Daemon;
use crate::support::tools::{self, Tool};

fn run(scenario: &str, versions: &[&str]) {
    for version in versions {
        let daemon = Daemon::start("");
        let script = tools::repository("tests/clients/paho_scenarios.py");
        let port = daemon.address().port().to_string();
        Tool::spawn(tools::python().arg(script).args([scenario, version, &port])).finish();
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
