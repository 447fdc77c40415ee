//! How a command finds the broker and its token.

use super::common::{Broker, assert_says, fail, succeed};
use crate::support::Daemon;
use crate::support::pki::Authority;
use std::fs;

#[test]
fn data_folder_names_the_broker_and_admin_wins_over_it() {
    let [north, south] = ["node = 'north'", "node = 'south'"].map(Broker::start);
    assert_says(&succeed(&mut north.bare_command(&["status"])), &["node north"]);
    let address = south.url.strip_prefix("http://").unwrap();
    for words in [["status", "--admin", address], ["--admin", address, "status"]] {
        let mut status = north.bare_command(&words);
        assert_says(&succeed(status.env("BATONMQ_TOKEN", south.token())), &["node south"]);
    }
}

#[test]
fn token_file_wins_over_the_environment_which_wins_over_the_folder() {
    let broker = Broker::start("");
    let status = |words: &[&str]| {
        let mut command = broker.command(&[&["status"], words].concat());
        command.current_dir(broker.folder.path()).env("BATONMQ_TOKEN", "stale-secret");
        command
    };
    let error = fail(&mut status(&[]));
    assert_says(&error, &[&broker.url, "refuses the token in BATONMQ_TOKEN"]);
    assert!(!error.contains("stale-secret"));

    let with_file = || status(&["--token-file", "token"]);
    assert_says(&fail(&mut with_file()), &["token cannot be read: No such file"]);
    fs::write(broker.path("token"), format!("\u{feff}{} \r\n\r\n", broker.token())).unwrap();
    succeed(&mut with_file());
    fs::write(broker.path("token"), "two\nlines").unwrap();
    assert_says(&fail(&mut with_file()), &["token must hold the token"]);
    fs::write(broker.path("token"), "x".repeat(5000)).unwrap();
    assert_says(&fail(&mut with_file()), &["more than 4096 bytes"]);
}

#[test]
fn proxy_in_the_environment_is_ignored() {
    let broker = Broker::start("");
    let mut status = broker.command(&["status"]);
    // The MQTT port, which would serve nothing.
    for name in ["ALL_PROXY", "HTTP_PROXY", "http_proxy"] {
        status.env(name, format!("http://{}", broker.address()));
    }
    succeed(status.env_remove("NO_PROXY").env_remove("no_proxy"));
}

#[test]
fn closed_port_and_wrong_port_are_named() {
    use socket2::{Domain, Socket, Type};
    let broker = Broker::start("");
    // Bound, so that it stays ours, and not listening.
    let closed = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    closed.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let closed = closed.local_addr().unwrap().as_socket().unwrap().to_string();
    for (address, advice) in
        [(closed, "is the broker running"), (broker.address().to_string(), "must name the admin")]
    {
        let error = fail(&mut broker.bare_command(&["status", "--admin", &address]));
        assert_says(&error, &["no answer from", &address, advice]);
    }
}

#[test]
fn tls_needs_the_right_authority() {
    let daemon = Daemon::prepare();
    daemon.install_certificate();
    daemon.install("other.pem", &Authority::new("other").pem());
    let broker = Broker::launch(daemon, "[admin.tls]\ncert = 'server.pem'\nkey = 'server.key'");
    assert!(broker.url.starts_with("https://"));
    let trusting =
        |file| broker.command(&["status", "--admin-ca", broker.path(file).to_str().unwrap()]);
    assert_says(&succeed(&mut trusting("ca.pem")), &["healthy yes"]);
    assert_says(&fail(&mut trusting("other.pem")), &["certificate", "--admin-ca"]);
    assert_says(&broker.refuse(&["status"]), &["certificate", "--admin-ca"]);
}
