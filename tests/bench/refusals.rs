//! What cannot be measured gets its cause.

use super::{assert_fails, url};
use crate::support::Daemon;
use std::net::TcpListener;

#[test]
fn bad_flags_are_named() {
    let daemon = Daemon::start("");
    for (arguments, cause) in [
        ("flow --payload 23", "23 is not in 24.."),
        ("flow --clients 0", "--clients"),
        ("flow --seconds 0", "above 0"),
        ("flow --seconds nan", "give seconds from 0"),
        ("flow --rate 5 --window 5", "cannot be used with"),
        ("flow --members 3", "need --shape shared"),
        ("flow --shape shared --groups 100000 --members 100000", "is above 16777216"),
        ("flow --prefix a/#", "--prefix"),
        ("flow --mqtt 4", "use 3.1, 3.1.1 or 5"),
        ("flow --password x", "needs --user"),
        ("flow --source ::1", "same family"),
        ("flow --pid 4294967295", "--pid names a running process"),
        ("flow --subscribe-url 127.0.0.1", "has no scheme"),
        ("heavy --kinds deep,wide", "use partial, unread, absent"),
        ("heavy --scale 0", "above 0 and up to 100"),
        ("heavy --scale nan", "above 0 and up to 100"),
        ("backlog --qos 0", "use --qos 1 or 2"),
    ] {
        assert_fails(&url(&daemon), arguments, cause);
    }
}

#[test]
fn a_refused_filter_or_message_is_named() {
    let daemon = Daemon::start("[limits]\nsubscriptions = 10\npacket_bytes = 9000");
    assert_fails(
        &url(&daemon),
        "flow --clients 1 --filters 11 --mqtt 5",
        "a filter: quota exceeded",
    );
    assert_fails(&url(&daemon), "retained --topics 1 --payload 9000 --mqtt 5", "packet too large");
}

#[test]
fn a_silent_or_absent_broker_is_named() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("mqtt://{}", listener.local_addr().unwrap());
    assert_fails(&url, "flow --clients 1 --timeout 0.1", "while we waited for CONNACK");
    // Bound, so that the port stays ours, and not listening.
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let url = format!("mqtt://{}", socket.local_addr().unwrap().as_socket().unwrap());
    assert_fails(&url, "flow --clients 1", "Connection refused");
}
