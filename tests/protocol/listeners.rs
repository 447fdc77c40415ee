use super::common::*;
use std::net::TcpListener;

fn listener(url: &str) -> String {
    format!("[[listener]]\nurl = \"{url}\"\n")
}

/// What a broker says that cannot start.
#[track_caller]
fn startup_error(config: &str) -> String {
    let mut daemon = Daemon::prepare();
    assert_eq!(daemon.try_launch(batonmq(), config).unwrap_err().code(), Some(1));
    daemon.log()
}

#[test]
fn second_broker_on_a_port_fails_and_takes_no_clients_from_the_first() {
    for threads in ["threads = 1\n", "threads = 3\n"] {
        let first = Daemon::start(threads);
        let url = format!("mqtt://{}", first.address());
        let log = startup_error(&[threads, &listener(&url)].concat());
        assert!(log.contains(&url) && log.contains("is another broker running"), "{log}");
        first.assert_serves();
    }
}

#[test]
fn clients_on_ipv4_and_ipv6_share_the_broker() {
    let daemon = Daemon::start(&["mqtt://127.0.0.1:0", "mqtt://[::1]:0"].map(listener).concat());
    let mut observer = daemon.observer();
    let mut client = Client::connect(daemon.addresses[1], &Connect::new(5, "device"));
    assert_eq!(observer.receive().json()["ipaddress"], "::1");
    client.publish_to("status", "over IPv6", 1);
    assert_eq!(observer.texts(1), ["over IPv6"]);
}

/// The port is taken, so a broker that tried to bind it would complain of that instead.
#[test]
fn listener_off_loopback_is_refused_before_it_is_bound() {
    for (loopback, any) in [("127.0.0.1", "0.0.0.0"), ("::1", "[::]")] {
        let taken = TcpListener::bind((loopback, 0)).unwrap();
        let url = format!("mqtt://{any}:{}", taken.local_addr().unwrap().port());
        let log = startup_error(&listener(&url));
        assert!(log.contains(&url) && log.contains("--allow-anonymous"), "{log}");
    }
}

#[test]
fn every_listener_is_checked_before_any_is_bound() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let config = ["127.0.0.1", "0.0.0.0"].map(|host| listener(&format!("mqtt://{host}:{port}")));
    let log = startup_error(&config.concat());
    assert!(log.contains("--allow-anonymous"), "{log}");
}

/// The port is taken, so that the test opens nothing to other machines.
#[test]
fn allow_anonymous_lets_a_listener_off_loopback_go_on_to_bind() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("mqtt://0.0.0.0:{}", taken.local_addr().unwrap().port());
    let mut daemon = Daemon::prepare();
    let mut command = batonmq();
    command.arg("--allow-anonymous");
    daemon.try_launch(command, &listener(&url)).unwrap_err();
    assert!(daemon.log().contains("is another broker running"));
}

/// The seconds until the kernel probes the broker's end of this connection, if it ever will.
fn seconds_until_tcp_probe(client: &Client) -> Option<u64> {
    let port = |address: std::io::Result<std::net::SocketAddr>| {
        format!("0100007F:{:04X}", address.unwrap().port())
    };
    let ends = [port(client.stream.peer_addr()), port(client.stream.local_addr())];
    wait_for("an idle socket", || {
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let row = rows.into_iter().find(|row| row[1..3] == ends)?;
        match row[5].split_once(':').unwrap() {
            ("00", _) => Some(None),
            ("02", ticks) => Some(Some(u64::from_str_radix(ticks, 16).unwrap() / 100)),
            _ => None,
        }
    })
}

#[test]
fn a_client_without_keep_alive_is_probed_by_tcp_within_the_timeout() {
    let probe_s = |config| {
        let daemon = Daemon::start(config);
        seconds_until_tcp_probe(&daemon.connect(&Connect { keep_alive: 0, ..Connect::new(4, "c") }))
    };
    assert!((41..=80).contains(&probe_s("").unwrap()));
    assert!((1001..=2400).contains(&probe_s("mqtt.tcp_timeout = '1h'").unwrap()));
    assert_eq!(probe_s("mqtt.tcp_timeout = '0s'"), None);
}
