//! What holds whichever transport a client comes by.

use super::common::*;
use crate::support::Signal;

fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise
}

#[test]
fn message_of_megabytes_goes_there_and_back() {
    let broker = TransportBroker::start("");
    let payload = noise(3_000_001);
    for scheme in SCHEMES {
        for mut client in
            [broker.client(scheme, "direct"), broker.proxied(scheme, PROXY_LINE, "far")]
        {
            client.subscribe("large", 1);
            client.publish(Publish::new("large", &payload, 1));
            assert!(client.receive().payload == payload, "{scheme}");
            client.disconnect();
        }
    }
}

#[test]
fn slow_reader_gets_everything_in_order_and_holds_up_nobody() {
    let broker = TransportBroker::start("queue.bytes = '256MiB'");
    let noise = noise(200_000);
    let mut readers = SCHEMES.map(|scheme| broker.client(scheme, scheme));
    for reader in readers.iter_mut() {
        assert_eq!(reader.subscribe("bulk", 1), 1);
    }
    // Small and large in turn, and together more than a socket's buffers hold.
    let payloads = (0..240).map(|n| &noise[n..if n % 2 == 0 { n + 50 } else { 100_000 + n * 400 }]);
    let mut publisher = broker.client("mqtt", "publisher");
    for payload in payloads.clone() {
        publisher.publish(Publish::new("bulk", payload, 1));
    }
    publisher.assert_echoes();
    for (mut reader, scheme) in readers.into_iter().zip(SCHEMES) {
        assert!(payloads.clone().all(|payload| reader.receive().payload == payload), "{scheme}");
    }
}

#[test]
fn takeover_across_transports_tells_the_old_connection_why() {
    let broker = TransportBroker::start("");
    for old_scheme in SCHEMES {
        for new_scheme in SCHEMES {
            let client_id = format!("{old_scheme}-{new_scheme}");
            let mut old = broker.client(old_scheme, &client_id);
            let mut new = broker.proxied(new_scheme, PROXY_LINE, &client_id);
            assert_eq!(old.await_close(), Some(0x8e), "{client_id}");
            new.assert_echoes();
        }
    }
}

#[test]
fn packets_behind_connect_move_with_the_connection() {
    let broker = TransportBroker::start("");
    let payload = noise(300_000);
    let mut observer = broker.daemon.client("observer");
    observer.subscribe("t", 0);
    for (number, scheme) in SCHEMES.repeat(5).into_iter().enumerate() {
        let connect =
            Connect::new(5, &format!("device{number}")).will(Publish::new("t", "will", 0));
        let publish =
            Publish::new("t", &payload[..if number < 12 { 10 } else { payload.len() }], 0);
        let mut client = Client::over(broker.layer(scheme, broker.dial(scheme)), 5);
        client.send([connect.encode(), publish.encode(5), wire::DISCONNECT.into()].concat());
        assert!(observer.receive() == publish, "{scheme}");
        assert_eq!(client.await_close(), None);
    }
}

#[test]
fn refusal_reaches_the_client() {
    let broker = TransportBroker::start("");
    let forger = Connect::new(5, "forger").will(Publish::new("$SYS/forged", "", 0));
    for scheme in SCHEMES {
        let client = Client::over(broker.layer(scheme, broker.dial(scheme)), 5);
        assert_eq!(client.handshake(&forger).err(), Some(0x87), "{scheme}");
    }
}

#[test]
fn shutdown_reaches_every_client() {
    let mut broker = TransportBroker::start("");
    let clients = SCHEMES.map(|scheme| broker.client(scheme, scheme));
    broker.daemon.signal(Signal::TERM);
    for mut client in clients {
        assert_eq!(client.await_close(), Some(0x8b));
    }
    assert!(broker.daemon.await_exit().success());
}

#[test]
fn stalled_opening_is_closed_at_the_connect_timeout() {
    let broker = TransportBroker::start("mqtt.connect_timeout = '1s'");
    let stalled = [
        (broker.dial("mqtts"), &[0x16, 3, 1][..]),
        (broker.dial("ws"), b"GET /mq"),
        (broker.dial_proxied("wss"), b"PROXY TC"),
    ];
    for (socket, bytes) in &stalled {
        // On a slow machine it may be closed already.
        let _ = (&*socket).write_all(bytes);
    }
    for (socket, _) in &stalled {
        rest_of(socket);
        broker.assert_logged(socket, "in time");
    }
}
