use super::common::*;

type Framed = Client<WebSocket<Box<dyn Stream>>>;

/// A client over ws and one over wss, each subscribed to its own `t`, one after the other.
fn each_scheme(scenario: impl Fn(Framed)) {
    let broker = TransportBroker::start("");
    for (scheme, beneath) in [("ws", "mqtt"), ("wss", "mqtts")] {
        let mut client =
            join(WebSocket::open(broker.layer(beneath, broker.dial(scheme))), "device");
        client.subscribe("t", 0);
        scenario(client);
    }
}

fn message(text: &str) -> Vec<u8> {
    Publish::new("t", text, 0).encode(5)
}

#[test]
fn packets_span_frames_and_share_them() {
    each_scheme(|mut client| {
        let texts = ["one".into(), "two".repeat(50), "three".into()];
        let bytes = texts.each_ref().map(|text| message(text)).concat();
        for size in [1, 2, 3, 5, 125, 126, 127, bytes.len()] {
            let frames: Vec<_> = bytes.chunks(size).map(|part| frame(FIN | BINARY, part)).collect();
            client.stream.send(&frames);
            for text in texts.iter() {
                assert_eq!(client.receive().text(), text);
            }
        }
    });
}

#[test]
fn ping_between_fragments_is_answered_and_leaves_them_whole() {
    each_scheme(|mut client| {
        let bytes = message("fragmented");
        client.stream.send(&[
            frame(BINARY, &bytes[..3]),
            frame(FIN | PING, &[7; 125]),
            frame(CONTINUATION, b""),
            frame(FIN | PONG, b"unasked"),
            frame(FIN | PING, b""),
        ]);
        assert_eq!(client.stream.next_frame().unwrap(), (FIN | PONG, vec![7; 125]));
        assert_eq!(client.stream.next_frame().unwrap(), (FIN | PONG, vec![]));
        client.stream.send(&[frame(FIN | CONTINUATION, &bytes[3..])]);
        assert_eq!(client.receive().text(), "fragmented");
    });
}

/// Over TLS each byte has a record of its own, so it is certain to be handled alone.
#[test]
fn request_and_frames_may_come_a_byte_at_a_time_or_all_at_once() {
    let broker = TransportBroker::start("");
    let text = "x".repeat(200);
    let subscribe = wire::subscribe(5, 1, &[("t", 0)], &Default::default());
    let packets = [Connect::new(5, "device").encode(), subscribe, message(&text)];
    let frames = packets.map(|packet| frame(FIN | BINARY, &packet)).concat();
    let bytes = [request("/mqtt", OFFER_MQTT).into_bytes(), frames].concat();
    for (scheme, beneath) in [("ws", "mqtt"), ("wss", "mqtts")] {
        for size in [1, bytes.len()] {
            let mut stream = broker.layer(beneath, broker.dial(scheme));
            for part in bytes.chunks(size) {
                stream.write_all(part).unwrap();
            }
            assert_eq!(Client::over(WebSocket::open_with(stream, b""), 5).receive().text(), text);
        }
    }
}

#[test]
fn close_is_answered_after_what_was_owed() {
    each_scheme(|mut client| {
        let publish = Publish::new("elsewhere", "", 1).encode(5);
        let close = 1000_u16.to_be_bytes();
        client.stream.send(&[frame(FIN | BINARY, &publish), frame(FIN | CLOSE, &close)]);
        client.await_ack(wire::PUBACK, 1);
        client.stream.assert_closed(1000);
    });
}

#[test]
fn disconnect_is_followed_by_close() {
    each_scheme(|mut client| {
        client.send(wire::DISCONNECT);
        client.stream.assert_closed(1000);
    });
}

#[test]
fn bad_frame_closes_with_its_code_and_leaves_the_will() {
    let broker = TransportBroker::start("");
    let mut observer = broker.daemon.client("observer");
    observer.subscribe("wills", 0);
    for (bytes, code, cause) in [
        (frame(FIN | TEXT, b"hello"), 1003, "a text frame"),
        (vec![FIN | BINARY, 2, 0xc0, 0], 1002, "not masked"),
        (frame(FIN | 0x40 | BINARY, b""), 1002, "reserved bit"),
        (frame(FIN | 3, b""), 1002, "opcode"),
        (frame(PING, b""), 1002, "fragmented or too long"),
        (frame(FIN | PING, &[0; 126]), 1002, "fragmented or too long"),
        (frame(FIN | CONTINUATION, b""), 1002, "out of place"),
        (frame(BINARY, b"").repeat(2), 1002, "out of place"),
        (frame(FIN | CLOSE, &[3]), 1002, "half a status code"),
        (frame_of_length(FIN | BINARY, 1 << 63, b""), 1002, "top bit"),
    ] {
        let connect = Connect::new(5, "device").will(Publish::new("wills", cause, 0));
        let client = Client::over(WebSocket::open(broker.dial("ws")), 5).handshake(&connect);
        let mut stream = client.unwrap().stream;
        stream.send(&[bytes]);
        stream.assert_closed(code);
        broker.assert_logged(&stream.inner, cause);
        assert_eq!(observer.receive().text(), cause);
    }
}

#[test]
fn frame_of_huge_declared_length_is_read_as_it_comes() {
    each_scheme(|mut client| {
        client.stream.send(&[frame_of_length(FIN | BINARY, 1 << 62, &message("early"))]);
        assert_eq!(client.receive().text(), "early");
    });
}

#[test]
fn client_that_pings_and_never_reads_is_closed() {
    let broker = TransportBroker::start("");
    let mut socket = join(WebSocket::open(broker.dial("ws")), "device").stream.inner;
    let pings = frame(FIN | PING, &[0; 125]).repeat(8192);
    assert!((0..128).any(|_| socket.write_all(&pings).is_err()));
    broker.assert_logged(&socket, "does not read the answers");
}
