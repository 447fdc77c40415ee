//! A broker that was stopped for a while calls nobody silent who was not.

use super::common::*;
use crate::support::codes::KEEP_ALIVE_TIMEOUT;
use crate::support::{Signal, raise_file_limit, run_in_own_process};
use std::time::{Duration, Instant};

fn device(client_id: &str, keep_alive: u16) -> Connect {
    let will = Publish::new("wills", client_id, 0);
    Connect { keep_alive, ..Connect::new(5, client_id) }.will(will)
}

/// Calls `act` every 200 ms while the broker is stopped.
fn stall(daemon: &Daemon, length: Duration, mut act: impl FnMut()) {
    daemon.signal(Signal::STOP);
    let stopped_at = Instant::now();
    while stopped_at.elapsed() < length {
        act();
        std::thread::sleep(Duration::from_millis(200));
    }
    daemon.signal(Signal::CONT);
}

#[test]
fn client_that_came_back_during_a_stall_keeps_its_session_and_has_no_will_published() {
    let daemon = Daemon::start("");
    let mut observer = daemon.client("observer");
    observer.subscribe("wills", 0);
    observer.subscribe("$SYS/brokers/+/clients/pump/disconnected", 0);
    let will = Publish::new("wills", "gone", 0).with(0x18, 3);
    let connect = Connect { clean: false, ..Connect::new(5, "pump") }.with(0x11, 3).will(will);
    drop(daemon.connect(&connect));
    observer.receive();
    let mut back = None;
    stall(&daemon, Duration::from_secs(4), || {
        back.get_or_insert_with(|| {
            let mut client = Client::open(daemon.address(), 5);
            client.send(connect.encode());
            client
        });
    });
    let mut back = back.unwrap();
    assert!(matches!(back.next(), Packet::ConnAck { session_present: true, .. }));
    assert!(observer.ping().is_empty());
}

#[test]
fn clients_that_pinged_through_a_stall_stay_and_a_silent_one_times_out() {
    let broker = TransportBroker::start("");
    let mut observer = broker.daemon.client("observer");
    observer.subscribe("wills", 0);
    let join = |scheme, client_id: &str| {
        let client = Client::over(broker.layer(scheme, broker.dial(scheme)), 5);
        client.handshake(&device(client_id, 3)).unwrap()
    };
    let mut pinging = SCHEMES.map(|scheme| join(scheme, scheme));
    let mut silent = join("wss", "silent");
    stall(&broker.daemon, Duration::from_secs(6), || {
        for client in pinging.iter_mut() {
            client.send(wire::PINGREQ);
        }
    });
    // The silent one has its whole keep-alive again if the stall began in the turn of its CONNECT.
    crate::support::wait_for("a will", || {
        for client in pinging.iter_mut() {
            client.send(wire::PINGREQ);
        }
        (!observer.ping().is_empty()).then_some(())
    });
    assert_eq!(silent.await_close(), Some(KEEP_ALIVE_TIMEOUT));
    for client in &mut pinging {
        client.assert_served_after_pings();
    }
    assert_eq!(observer.receive().text(), "silent");
    assert!(observer.ping().is_empty());
}

#[test]
fn more_waiting_clients_than_one_poll_reports_all_stay() {
    const CLIENTS: usize = 2500;
    run_in_own_process(|| {
        raise_file_limit();
        let daemon = Daemon::start("threads = 1\nstorage = 'memory'");
        let mut clients: Vec<_> = (0..CLIENTS).map(|_| Client::open(daemon.address(), 5)).collect();
        for (number, client) in clients.iter_mut().enumerate() {
            client.send(device(&number.to_string(), 4).encode());
        }
        for client in &mut clients {
            assert!(matches!(client.next(), Packet::ConnAck { code: 0, .. }));
        }
        stall(&daemon, Duration::from_secs(7), || {
            for client in clients.iter_mut() {
                client.send(wire::PINGREQ);
            }
        });
        for client in clients.iter_mut() {
            client.assert_served_after_pings();
        }
    });
}

#[test]
fn connect_and_handshakes_that_waited_through_a_stall_are_taken() {
    let broker = TransportBroker::start("mqtt.connect_timeout = '2s'");
    let sockets = SCHEMES.map(|scheme| broker.dial(scheme));
    let silent = broker.dial("mqtt");
    // Connections are accepted in their order.
    for scheme in SCHEMES {
        broker.client(scheme, "later").disconnect();
    }
    broker.daemon.signal(Signal::STOP);
    std::thread::scope(|scope| {
        for (scheme, socket) in SCHEMES.into_iter().zip(sockets) {
            let broker = &broker;
            scope.spawn(move || join(broker.layer(scheme, socket), scheme).assert_echoes());
        }
        stall(&broker.daemon, Duration::from_secs(3), || {});
    });
    assert!(rest_of(silent).is_empty());
    broker.daemon.await_log("did not get through CONNECT in time");
    assert_eq!(broker.daemon.log().matches("did not get through CONNECT in time").count(), 1);
}

/// The broker stops reading a client that does not read its answers, so its pings wait unread.
#[test]
fn client_whose_bytes_the_broker_does_not_read_is_not_called_silent() {
    let daemon = Daemon::start("");
    let mut client = daemon.connect(&device("busy", 2));
    socket2::SockRef::from(&client.stream).set_recv_buffer_size(64 << 10).unwrap();
    client.stream.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
    // Each is answered with a reason string.
    let refused = Publish::new("$SYS/x", "", 1).encode(5).repeat(1000);
    while client.stream.write_all(&refused).is_ok() {}
    let mut silent = daemon.connect(&device("silent", 3));
    assert_eq!(silent.await_close(), Some(KEEP_ALIVE_TIMEOUT));
    daemon.await_log("client \"silent\"");
    assert_eq!(daemon.log().matches("it was silent").count(), 1);
}

impl<S: Read + Write> Client<S> {
    /// It passes over the answers to earlier pings.
    #[track_caller]
    fn assert_served_after_pings(&mut self) {
        assert_eq!(self.unsubscribe(&["none"]), [0x11]);
    }
}
