//! The console in headless Chromium, against a real broker and MQTT.js clients. The steps are in
//! `scenarios/`. With `SCREENSHOTS=FOLDER` they save pictures of the pages.

use crate::support::{Daemon, batonmq, tools};

#[test]
fn only_the_token_opens_it_and_only_its_own_scripts_run() {
    play("sign-in", &start(""));
}

#[test]
fn the_overview_follows_traffic_reloads_and_an_outage() {
    play("overview", &start(""));
}

#[test]
fn a_client_is_found_traced_kicked_banned_and_deleted() {
    play("clients", &start(""));
}

#[test]
fn messages_are_browsed_deleted_published_and_received() {
    play("topics", &start(""));
}

#[test]
fn a_credential_admits_a_client_until_it_is_changed_or_removed() {
    play("credentials", &start(""));
}

#[test]
fn markup_stays_text_on_every_page_and_fits_a_narrow_window() {
    play("markup", &start(""));
}

#[test]
fn a_bridge_shows_its_traffic_and_then_its_outage() {
    let remote = Daemon::start("");
    let local = start(&format!(
        "[[bridge]]\nname = \"cloud\"\nurls = [\"mqtt://{}\"]\n\
         topic = [{{ filter = \"up/#\", direction = \"out\", qos = 1 }}]\n",
        remote.address()
    ));
    play_with("bridges", &local, &[remote.pid().to_string()]);
}

#[test]
fn overview_names_a_queue_that_is_large_and_then_full() {
    play_with("room", &start("queue.messages = 8\n"), &[]);
}

#[cfg(feature = "cluster")]
#[test]
fn one_node_shows_the_clients_and_the_state_of_all() {
    let nats = crate::support::nats::NatsServers::start(1);
    let [east, west] = ["east", "west"]
        .map(|name| start(&format!("node = '{name}'\ncluster.servers = {:?}\n", nats.urls())));
    play_with("cluster", &east, &[west.address().port().to_string(), west.pid().to_string()]);
}

fn start(config: &str) -> Daemon {
    let mut daemon = Daemon::prepare();
    daemon.launch_with_admin(batonmq(), &format!("threads = 2\n{config}"));
    daemon
}

fn play(scenario: &str, daemon: &Daemon) {
    play_with(scenario, daemon, &[]);
}

/// A scenario bounds its own waits, and closes its browser when it fails.
fn play_with(scenario: &str, daemon: &Daemon, arguments: &[String]) {
    let output = tools::node()
        .arg(tools::repository(&format!("tests/console/scenarios/{scenario}.mjs")))
        .args(arguments)
        .env("BROKER_FOLDER", daemon.folder.path())
        .env("BROKER_PORT", daemon.address().port().to_string())
        .env("BROKER_PID", daemon.pid().to_string())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
