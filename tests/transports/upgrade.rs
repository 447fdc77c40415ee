//! The HTTP request that opens a WebSocket.

use super::common::*;

fn status(daemon: &Daemon, request: &str) -> u16 {
    send_request(&mut Client::dial(daemon.address()), request)[9..12].parse().unwrap()
}

#[test]
fn either_subprotocol_is_chosen_from_an_offer() {
    let broker = TransportBroker::start("");
    for (offer, chosen) in [("mqtt", "mqtt"), ("mqttv3.1", "mqttv3.1"), ("chat, mqtt", "mqtt")] {
        let offer = format!("Sec-WebSocket-Protocol: {offer}\r\n");
        let head = send_request(&mut broker.dial("ws"), request("/mqtt", &offer));
        assert!(head.contains(": s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n"), "{head}");
        assert!(head.to_lowercase().contains(&format!("protocol: {chosen}\r\n")), "{head}");
    }
}

#[test]
fn request_as_a_browser_writes_it_is_accepted_without_compression() {
    let broker = TransportBroker::start("");
    let headers = format!("{OFFER_MQTT}Sec-WebSocket-Extensions: permessage-deflate\r\n");
    let request = request("/mqtt", &headers).replace(": Upgrade", ": keep-alive, Upgrade");
    let head = send_request(&mut broker.dial("ws"), request);
    assert!(head.starts_with("HTTP/1.1 101 ") && !head.contains("deflate"), "{head}");
}

#[test]
fn only_the_listeners_path_is_served() {
    let daemon = Daemon::start("[[listener]]\nurl = 'ws://127.0.0.1:0/in'");
    for (path, expected) in [("/in", 101), ("/in?token=1", 101), ("/mqtt", 404), ("/in/", 404)] {
        assert_eq!(status(&daemon, &request(path, OFFER_MQTT)), expected, "{path}");
    }
}

#[test]
fn origin_must_be_listed_if_one_is_sent() {
    let daemon =
        Daemon::start("[[listener]]\nurl = 'ws://127.0.0.1:0'\norigins = ['https://a.test']");
    for (origin, expected) in [
        ("Origin: https://a.test\r\n", 101),
        ("origin: https://A.test\r\n", 101),
        ("", 101),
        ("Origin: https://a.test.b.test\r\n", 403),
        ("Origin: http://a.test\r\n", 403),
        ("Origin: null\r\n", 403),
    ] {
        let request = request("/mqtt", &format!("{OFFER_MQTT}{origin}"));
        assert_eq!(status(&daemon, &request), expected, "{origin}");
    }
}

#[test]
fn bad_request_is_answered_closed_and_logged() {
    let broker = TransportBroker::start("");
    let good = request("/mqtt", OFFER_MQTT);
    let oversized = request("/mqtt", &format!("{OFFER_MQTT}Cookie: {}\r\n", "x".repeat(16 << 10)));
    for (bytes, status, cause) in [
        (request("/mqtt", "").into_bytes(), 400, "subprotocol"),
        (good.replace("mqtt\r\n", "chat\r\n").into(), 400, "subprotocol"),
        (good.replace("GET", "POST").into(), 400, "GET"),
        (good.replace("Version: 13", "Version: 8").into(), 400, "Version: 13"),
        (b"GET /mqtt HTTP/1.1\r\n\r\n".into(), 400, "WebSocket: "),
        (Connect::new(4, "device").encode(), 400, "WebSocket: "),
        (oversized.into(), 431, "exceeds"),
    ] {
        let mut socket = broker.dial("ws");
        let head = send_request(&mut socket, bytes);
        assert!(head.starts_with(&format!("HTTP/1.1 {status} ")), "{cause}: {head}");
        assert_eq!(rest_of(&socket), b"");
        broker.assert_logged(&socket, cause);
    }
}

#[test]
fn the_path_star_takes_any_path() {
    let daemon = Daemon::start("[[listener]]\nurl = 'ws://127.0.0.1:0/*'");
    for path in ["/", "/mqtt", "/a/b"] {
        assert_eq!(status(&daemon, &request(path, OFFER_MQTT)), 101, "{path}");
    }
}
