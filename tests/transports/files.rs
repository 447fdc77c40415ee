//! TLS files at start, and when they change.

use super::common::*;
use crate::support::tools::{self, Tool};
use std::fs;

/// What a broker says as it refuses to start.
#[track_caller]
fn startup_error(daemon: &mut Daemon, settings: &str) -> String {
    let config = format!("{settings}\n[[listener]]\nurl = 'mqtts://127.0.0.1:0'");
    assert!(!daemon.try_launch(batonmq(), &config).unwrap_err().success());
    daemon.log()
}

fn await_renewal(broker: &TransportBroker) {
    wait_for("all four TLS listeners to renew", || {
        (broker.daemon.log().matches("renewed").count() == 4).then_some(())
    });
}

#[test]
fn bad_file_is_named_at_start() {
    let TransportBroker { mut daemon, authority } = TransportBroker::prepare();
    let other = authority.issue("other");
    let armoured = |label| format!("-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n");
    daemon.install("crl.pem", &authority.revoke(&[]));
    let all = format!("{SERVER_TLS}tls.client_ca = 'ca.pem'\ntls.crl = 'crl.pem'");
    for (name, label) in [
        ("server.pem", "CERTIFICATE"),
        ("server.key", "PRIVATE KEY"),
        ("ca.pem", "CERTIFICATE"),
        ("crl.pem", "X509 CRL"),
    ] {
        daemon.install("empty", "");
        daemon.install("garbled", &armoured(label));
        daemon.install("cut", &other.key[..other.key.len() - 40]);
        for bad in ["missing", "empty", "garbled", "cut"] {
            let log = startup_error(&mut daemon, &all.replace(name, bad));
            assert!(log.contains(&format!(": {bad}: ")), "{bad} as {name}: {log}");
            assert!(!log.contains(other.key.lines().nth(1).unwrap()));
        }
    }
    daemon.install("server.key", &other.key);
    assert!(
        startup_error(&mut daemon, &all).contains("server.key: it does not go with server.pem")
    );
}

#[test]
fn incomplete_settings_say_what_is_missing() {
    let mut daemon = TransportBroker::prepare().daemon;
    assert!(startup_error(&mut daemon, "").contains("--tls-cert"));
    let list_alone = format!("{SERVER_TLS}tls.crl = 'crl.pem'");
    assert!(startup_error(&mut daemon, &list_alone).contains("need tls.client_ca"));
}

#[test]
fn one_file_from_windows_may_hold_certificate_and_key() {
    let mut broker = TransportBroker::prepare();
    let Identity { cert, key, .. } = broker.authority.issue("server");
    let both = format!("\u{feff}{cert}a comment\n{key}").replace('\n', "\r\n");
    broker.daemon.install("server.pem", &both);
    broker.daemon.install("server.key", &both);
    broker.launch("");
    broker.client("mqtts", "device").assert_echoes();
}

/// OpenSSL before 3.2 makes these when it is given no extensions, as in Mosquitto's manual.
#[test]
fn server_certificate_of_version_1_is_served() {
    let mut broker = TransportBroker::prepare();
    let run = |program: &str, arguments: &str, daemon: &Daemon| {
        let mut command = tools::program(program);
        command.current_dir(daemon.folder.path()).env("XDG_CONFIG_HOME", daemon.folder.path());
        Tool::spawn(command.args(arguments.split(' '))).finish()
    };
    run("openssl", "req -new -key server.key -subj /CN=127.0.0.1 -out request", &broker.daemon);
    run("openssl", "x509 -req -in request -signkey server.key -out server.pem", &broker.daemon);
    broker.launch("");
    let port = broker.daemon.addresses[1].port();
    let arguments = format!("-h 127.0.0.1 -p {port} --cafile server.pem -q 1 -t t -m hello");
    run("mosquitto_pub", &arguments, &broker.daemon);

    broker.daemon.stop();
    broker.daemon.install("server.key", &broker.authority.issue("other").key);
    assert!(startup_error(&mut broker.daemon, SERVER_TLS).contains("does not go with"));
}

#[test]
fn renewal_reaches_new_clients_and_drops_nobody() {
    let mut broker = TransportBroker::start("");
    let mut clients = ["mqtts", "wss"].map(|scheme| broker.client(scheme, scheme));
    broker.authority = broker.daemon.install_certificate();
    await_renewal(&broker);
    for scheme in ["mqtts", "wss"] {
        broker.client(scheme, "newcomer").assert_echoes();
    }
    for client in clients.iter_mut() {
        client.assert_echoes();
    }
}

#[test]
fn broken_renewal_keeps_the_old_certificate_until_it_is_fixed() {
    let mut broker = TransportBroker::start("");
    let successor = Authority::new("successor");
    let renewed = successor.issue("server");
    broker.daemon.install("server.pem", &renewed.cert);
    broker.daemon.await_log("stay in use: server.key: it does not go with server.pem");
    broker.client("mqtts", "device").assert_echoes();

    fs::remove_file(broker.daemon.path("server.key")).unwrap();
    broker.daemon.await_log("stay in use: server.key: No such file");
    broker.client("mqtts", "device").assert_echoes();

    broker.daemon.install("server.key", &renewed.key);
    broker.authority = successor;
    await_renewal(&broker);
    broker.client("mqtts", "device").assert_echoes();
}
