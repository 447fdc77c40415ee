//! Connections that have not sent CONNECT make way when descriptors or `limits.lobby_bytes` run out.

use super::common::*;
use crate::support::{Signal, after_shell, raise_file_limit};
use std::io::ErrorKind;

/// No silent socket times out, so only an eviction makes room.
const NO_TIMEOUT: &str = "mqtt.connect_timeout = '1h'\n";

fn with_descriptors(limit: u32) -> TransportBroker {
    raise_file_limit();
    let mut broker = TransportBroker::prepare();
    broker.launch_with(after_shell(&format!("ulimit -n {limit}")), NO_TIMEOUT);
    broker
}

fn is_open(socket: &TcpStream) -> bool {
    socket.set_nonblocking(true).unwrap();
    let peeked = socket.peek(&mut [0]);
    socket.set_nonblocking(false).unwrap();
    peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// Returns a TLS client that has sent its hello.
fn say_hello(broker: &TransportBroker) -> Tls {
    let mut stream = secure(broker.dial("mqtts"), &trusting(&broker.authority, &TLS13, None));
    stream.conn.write_tls(&mut stream.sock).unwrap();
    stream
}

#[test]
fn silent_sockets_of_every_kind_make_way_for_real_clients() {
    let broker = with_descriptors(200);
    let mut residents = SCHEMES.map(|scheme| broker.client(scheme, &format!("resident-{scheme}")));
    let mut silent = Vec::new();
    for scheme in SCHEMES.repeat(50) {
        silent.extend([broker.dial(scheme), broker.dial_proxied(scheme)]);
    }
    let mut newcomers = Vec::new();
    for scheme in SCHEMES {
        newcomers.push(broker.client(scheme, scheme));
        newcomers.push(broker.proxied(scheme, PROXY_LINE, &format!("proxied-{scheme}")));
    }
    wait_for("the oldest to go", || (!is_open(&silent[0])).then_some(()));
    for client in residents.iter_mut().chain(&mut newcomers) {
        client.ping();
    }
    assert!(!broker.daemon.log().contains("cannot take new connections"));
}

#[test]
fn sockets_that_stop_halfway_or_were_refused_make_way_too() {
    let broker = with_descriptors(200);
    let send = |scheme, bytes: &[u8]| {
        let mut socket = broker.dial(scheme);
        socket.write_all(bytes).unwrap();
        socket
    };
    let connect = Connect::new(5, "halfway").encode();
    let kinds: [&dyn Fn() -> TcpStream; 4] = [
        &|| send("mqtt", &connect[..5]),
        &|| send("ws", b"GET /mqtt HTTP/1.1\r\n"),
        &|| say_hello(&broker).sock,
        &|| send("mqtt", &Connect::new(5, "$bridge/reserved").encode()),
    ];
    for open in kinds {
        let _crowd: Vec<_> = (0..300).map(|_| open()).collect();
        for scheme in SCHEMES {
            broker.client(scheme, scheme).ping();
        }
    }
}

#[test]
fn one_silent_socket_makes_way_whichever_shard_has_it() {
    let broker = with_descriptors(100);
    let admit = |number: usize| {
        let mut client = Client::over(broker.dial("mqtt"), 5);
        let _ = client.stream.write_all(&Connect::new(5, &number.to_string()).encode());
        client.try_next().map(|_| client)
    };
    let mut residents: Vec<_> = (0..100).map_while(admit).collect();
    broker.daemon.await_log("the limit of 100 open files is reached");
    let count_open =
        || std::fs::read_dir(format!("/proc/{}/fd", broker.daemon.pid())).unwrap().count();
    for number in 100..110 {
        let full = count_open();
        residents.remove(0).disconnect();
        wait_for("a free descriptor", || (count_open() < full).then_some(()));
        let silent = broker.dial("mqtt");
        wait_for("the silent socket to take it", || (count_open() == full).then_some(()));
        residents.push(admit(number).expect("the client is admitted"));
        assert!(rest_of(silent).is_empty());
    }
    for client in &mut residents {
        client.ping();
    }
}

#[test]
fn clients_whose_connect_waits_unread_are_not_evicted() {
    let broker = with_descriptors(200);
    let mut burst: Vec<_> = (0..100).map(|_| Client::over(broker.dial("mqtt"), 5)).collect();
    broker.daemon.signal(Signal::STOP);
    let _silent: Vec<_> = (0..300).map(|_| broker.dial("mqtt")).collect();
    for (number, client) in burst.iter_mut().enumerate() {
        client.send(Connect::new(5, &number.to_string()).encode());
    }
    broker.daemon.signal(Signal::CONT);
    for client in &mut burst {
        assert!(matches!(client.next(), Packet::ConnAck { code: 0, .. }));
    }
}

#[test]
fn lobby_bytes_bounds_unfinished_handshakes_and_the_heaviest_go_first() {
    let limits = "threads = 1\nlimits = { lobby_bytes = '1MiB', connect_bytes = '64KiB' }";
    let broker = TransportBroker::start(&format!("{NO_TIMEOUT}{limits}"));
    // Three full records of a ClientHello that is to have 60,000 bytes.
    let mut record = [vec![22, 3, 1, 0x40, 0], vec![0; 0x4000]].concat();
    let rest = record.repeat(2);
    record[5..9].copy_from_slice(&[1, 0, 0xea, 0x60]);
    let hello = [record, rest].concat();
    let request = format!("GET /mqtt HTTP/1.1\r\nX: {}", "x".repeat(15_000)).into_bytes();
    for (scheme, bytes) in [("mqtts", hello), ("ws", request)] {
        let light = broker.dial("ws");
        let mut heavy = Vec::new();
        for _ in 0..200 {
            let mut socket = broker.dial(scheme);
            let _ = socket.write_all(&bytes);
            heavy.push(socket);
        }
        let held_bytes = || heavy.iter().filter(|socket| is_open(socket)).count() * bytes.len();
        wait_for("evictions", || (held_bytes() <= 1 << 20).then_some(()));
        join(broker.layer("ws", light), "light").ping();
        broker.client("mqtts", "newcomer").ping();
    }
}

#[test]
fn a_storm_of_tls_clients_that_exceeds_lobby_bytes_waits_in_the_backlog() {
    let limits = "threads = 1\nlimits = { lobby_bytes = '256KiB', connect_bytes = '64KiB' }";
    let broker = TransportBroker::start(limits);
    let storm: Vec<_> = (0..100).map(|_| say_hello(&broker)).collect();
    for (number, stream) in storm.into_iter().enumerate() {
        join(stream, &number.to_string());
    }
}

#[test]
fn silent_tls_sockets_that_fill_lobby_bytes_make_way() {
    let limits = "threads = 1\nlimits = { lobby_bytes = '256KiB', connect_bytes = '64KiB' }";
    let broker = TransportBroker::start(&format!("{NO_TIMEOUT}{limits}"));
    let plain = broker.dial("mqtt");
    let silent: Vec<_> = (0..100).map(|_| broker.dial("mqtts")).collect();
    broker.client("mqtts", "newcomer").ping();
    join(plain, "takes-no-room").ping();
    assert!(silent.iter().filter(|socket| is_open(socket)).count() <= 16);
}
