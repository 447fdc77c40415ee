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
    let (site, payload) = (Site::start(""), noise(3_000_001));
    for scheme in SCHEMES {
        for mut client in [site.client(scheme, "direct"), site.proxied(scheme, PROXY_LINE, "far")] {
            client.subscribe("large", 1);
            client.publish(Publish::new("large", &payload, 1));
            assert!(client.receive().payload == payload, "{scheme}");
            client.disconnect();
        }
    }
}

#[test]
fn slow_reader_gets_everything_in_order_and_holds_up_nobody() {
    let (site, noise) = (Site::start("queue.bytes = '256MiB'"), noise(200_000));
    let mut readers = SCHEMES.map(|scheme| site.client(scheme, scheme));
    readers.iter_mut().for_each(|reader| assert_eq!(reader.subscribe("bulk", 1), 1));
    // Small and large in turn, and together more than a socket's buffers hold.
    let payloads = (0..240).map(|n| &noise[n..if n % 2 == 0 { n + 50 } else { 100_000 + n * 400 }]);
    let mut publisher = site.client("mqtt", "publisher");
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
    let site = Site::start("");
    for old_scheme in SCHEMES {
        for new_scheme in SCHEMES {
            let client_id = format!("{old_scheme}-{new_scheme}");
            let mut old = site.client(old_scheme, &client_id);
            let mut new = site.proxied(new_scheme, PROXY_LINE, &client_id);
            assert_eq!(old.await_close(), Some(0x8e), "{client_id}");
            new.assert_echoes();
        }
    }
}

#[test]
fn packets_behind_connect_move_with_the_connection() {
    let (site, payload) = (Site::start(""), noise(300_000));
    let mut observer = site.daemon.client("observer");
    observer.subscribe("t", 0);
    for (number, scheme) in SCHEMES.repeat(5).into_iter().enumerate() {
        let connect =
            Connect::new(5, &format!("device{number}")).will(Publish::new("t", "will", 0));
        let publish =
            Publish::new("t", &payload[..if number < 12 { 10 } else { payload.len() }], 0);
        let mut client = Client::over(site.layer(scheme, site.dial(scheme)), 5);
        client.send([connect.encode(), publish.encode(5), wire::DISCONNECT.into()].concat());
        assert!(observer.receive() == publish, "{scheme}");
        assert_eq!(client.await_close(), None);
    }
}

#[test]
fn refusal_reaches_the_client() {
    let site = Site::start("");
    let forger = Connect::new(5, "forger").will(Publish::new("$SYS/forged", "", 0));
    for scheme in SCHEMES {
        let client = Client::over(site.layer(scheme, site.dial(scheme)), 5);
        assert_eq!(client.handshake(&forger).err(), Some(0x87), "{scheme}");
    }
}

#[test]
fn shutdown_reaches_every_client() {
    let mut site = Site::start("");
    let clients = SCHEMES.map(|scheme| site.client(scheme, scheme));
    site.daemon.signal(Signal::TERM);
    for mut client in clients {
        assert_eq!(client.await_close(), Some(0x8b));
    }
    assert!(site.daemon.await_exit().success());
}

#[test]
fn stalled_opening_is_closed_at_the_connect_timeout() {
    let site = Site::start("mqtt.connect_timeout = '1s'");
    let stalled = [
        (site.dial("mqtts"), &[0x16, 3, 1][..]),
        (site.dial("ws"), b"GET /mq"),
        (site.dial_proxied("wss"), b"PROXY TC"),
    ];
    for (socket, bytes) in &stalled {
        // On a slow machine it may be closed already.
        let _ = (&*socket).write_all(bytes);
    }
    for (socket, _) in &stalled {
        rest_of(socket);
        site.assert_logged(socket, "in time");
    }
}
