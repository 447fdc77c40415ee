use crate::support::pki::{Authority, SERVER_TLS};
use crate::support::{Daemon, TIMEOUT};
use batonmq::client::{Client, Options};
use batonmq::{Message, QoS, Version};
use std::net::SocketAddr;
use std::time::Duration;

pub const VERSIONS: [Version; 3] = [Version::V31, Version::V311, Version::V5];
pub const LEVELS: [QoS; 3] = [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce];
pub const SCHEMES: [&str; 4] = ["mqtt", "mqtts", "ws", "wss"];

/// Starts a broker with a listener for each of `SCHEMES`.
pub fn start_with_tls(config: &str) -> (Daemon, Authority) {
    let mut daemon = Daemon::prepare();
    let authority = daemon.install_certificate();
    let listeners = SCHEMES.map(|scheme| format!("[[listener]]\nurl = '{scheme}://127.0.0.1:0'\n"));
    daemon.launch(&format!("{SERVER_TLS}{config}\n{}", listeners.concat()));
    (daemon, authority)
}

pub fn options(address: SocketAddr) -> Options {
    let min = Duration::from_millis(10);
    let max = Duration::from_millis(40);
    Options::new(&format!("mqtt://{address}")).reconnect(min, max).timeout(TIMEOUT)
}

pub fn message(topic: &str, payload: impl AsRef<[u8]>, qos: QoS) -> Message {
    Message::new(topic, payload).unwrap().with_qos(qos)
}

#[track_caller]
pub fn next(client: &Client) -> Message {
    client.receive_timeout(TIMEOUT).unwrap().expect("no message came")
}

#[track_caller]
pub fn next_text(client: &Client) -> String {
    String::from_utf8(next(client).payload().into()).unwrap()
}
