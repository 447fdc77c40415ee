//! Helpers for the tests of the admin port.

pub use crate::support::api::{Events, encoded};
pub use crate::support::codes::*;
pub use crate::support::{
    Api, Client, Connect, Daemon, Packet, Properties, Publish, TIMEOUT, after_shell, batonmq, run,
    wait_for, wire,
};
pub use serde_json::{Value, json};

use crate::support::Embedded;
use batonmq::Builder;
use socket2::{Domain, Socket, Type};
use std::net::{SocketAddr, TcpStream};

pub const PASSWORDS: &str = "auth.link = [{ type = 'password_file', path = 'passwords' }]\n";

pub fn start(config: &str) -> (Daemon, Api) {
    let mut daemon = Daemon::prepare();
    let api = daemon.launch_with_admin(batonmq(), config);
    (daemon, api)
}

/// Starts a broker with two shards and an admin port in this process.
pub fn embed(builder: Builder) -> Embedded {
    Embedded::launch(Embedded::configure(builder, "").admin("127.0.0.1:0").threads(2))
}

/// Connects from 127.0.0.`host`.
#[track_caller]
pub fn connect_from(daemon: &Daemon, host: u8, connect: &Connect) -> Result<Client, u8> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, host], 0)).into()).unwrap();
    socket.connect(&daemon.address().into()).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    Client::over(TcpStream::from(socket), connect.version).handshake(connect)
}

/// Connects, and returns CONNACK's code.
#[track_caller]
pub fn connack_code(daemon: &Daemon, connect: &Connect) -> u8 {
    Client::try_connect(daemon.address(), connect).err().unwrap_or(0)
}

#[track_caller]
pub fn may_publish(client: &mut Client, topic: &str) -> bool {
    client.publish(Publish::new(topic, "", 1)) != NOT_AUTHORIZED
}

/// Returns one text field of each item.
#[track_caller]
pub fn texts<'a>(items: impl IntoIterator<Item = &'a Value>, field: &str) -> Vec<&'a str> {
    items.into_iter().map(|item| item[field].as_str().unwrap()).collect()
}

#[track_caller]
pub fn assert_says(text: &Value, words: &[&str]) {
    let text = text.as_str().unwrap();
    assert!(words.iter().all(|word| text.contains(word)), "{text:?} lacks one of {words:?}");
}

/// Asserts that `object` has these fields. It may have more.
#[track_caller]
pub fn assert_has(object: &Value, fields: Value) {
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(object.get(name), Some(value), "`{name}` of {object}");
    }
}
