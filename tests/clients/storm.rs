use crate::support::Daemon;
use crate::support::tools::{self, Tool};

/// Every scenario, kept short.
fn survives(version: &str) {
    let mut daemon = Daemon::start("");
    let port = daemon.address().port().to_string();
    let mut storm = tools::python();
    storm.arg(tools::repository("scripts/storm.py"));
    storm.args(["--host", "127.0.0.1", "--port", &port, "--mqtt", version, "--presence"]);
    Tool::spawn(storm.args(["--takeovers", "200", "--seconds", "3", "--patience", "30"])).finish();
    daemon.stop();
}

#[test]
fn storms_of_mqtt_311_clients_find_no_violation() {
    survives("3.1.1");
}

#[test]
fn storms_of_mqtt_5_clients_find_no_violation() {
    survives("5");
}
