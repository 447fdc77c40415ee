use crate::support::tools::{self, Tool};

/// Every scenario, kept short.
fn survives(scheme: &str, version: &str) {
    let mut daemon = super::listening_on(scheme, "");
    let port = daemon.address().port().to_string();
    let mut storm = tools::python();
    storm.arg(tools::repository("scripts/storm.py"));
    storm.args(["--host", "127.0.0.1", "--port", &port, "--mqtt", version, "--presence"]);
    if scheme == "mqtts" {
        storm.args(["--ids", "20", "--tls", "--cafile"]).arg(daemon.path("ca.pem"));
    }
    Tool::spawn(storm.args(["--takeovers", "200", "--seconds", "3", "--patience", "30"])).finish();
    daemon.stop();
}

#[test]
fn storms_of_mqtt_311_clients_find_no_violation() {
    survives("mqtt", "3.1.1");
}

#[test]
fn storms_of_mqtt_5_clients_find_no_violation() {
    survives("mqtt", "5");
}

#[test]
fn storms_over_tls_find_no_violation() {
    survives("mqtts", "5");
}
