//! The webhook, against an endpoint that the test answers for.

use crate::common::*;
use crate::support::{Client, Connect, PATIENCE, wait_for};
use serde_json::Value;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;

const PATIENT: &str = "timeout = '60s'";

pub struct Endpoint {
    pub address: SocketAddr,
    listener: TcpListener,
}

/// A request that waits for its answer. Dropping it closes its connection.
pub struct Post {
    head: String,
    events: Vec<Value>,
    stream: TcpStream,
}

impl Endpoint {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { address: listener.local_addr().unwrap(), listener }
    }

    pub fn config(&self, more: &str) -> String {
        format!("[[webhook]]\nurl = 'http://{}/events?key=1'\n{more}", self.address)
    }

    pub fn next(&self) -> Post {
        let (stream, _) = wait_for("a post", || self.listener.accept().ok());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (mut reader, mut head) = (BufReader::new(&stream), String::new());
        while reader.read_line(&mut head).unwrap() > 2 {}
        let head = head.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let mut body = vec![0; length.parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        Post { head, events: serde_json::from_slice(&body).unwrap(), stream }
    }

    /// Takes posts up to the event that `last` picks.
    pub fn take_until(&self, last: impl Fn(&Value) -> bool) -> Vec<Value> {
        let mut events = Vec::new();
        while !events.last().is_some_and(&last) {
            events.extend(self.next().answer(204));
        }
        events
    }
}

impl Post {
    pub fn answer(mut self, status: u16) -> Vec<Value> {
        let answer =
            format!("HTTP/1.1 {status} X\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
        self.stream.write_all(answer.as_bytes()).unwrap();
        self.events
    }
}

fn column<'a>(events: &'a [Value], field: &str) -> Vec<&'a str> {
    events.iter().map(|event| event[field].as_str().unwrap_or("-")).collect()
}

#[test]
fn a_post_has_the_headers_and_the_fields() {
    let endpoint = Endpoint::start();
    let config = endpoint.config(&format!("{PATIENT}\nheaders = {{ Authorization = 'Bearer x' }}"));
    let broker = builder(&format!("node = 'north'\n{config}")).start().unwrap();
    let a = Client::connect(broker.addresses()[0], &Connect::new(5, "a").login("ann", "secret"));
    let post = endpoint.next();
    for line in ["post /events?key=1 ", "authorization: bearer x", "content-type: application/json"]
    {
        assert!(post.head.contains(line), "{}", post.head);
    }
    let events = post.answer(200);
    let fields = ["event", "node", "clientid", "username", "ipaddress"];
    let values = fields.map(|field| column(&events, field)[0]);
    assert_eq!(values, ["connected", "north", "a", "ann", "127.0.0.1"]);
    assert!(events[0]["ts"].is_u64() && events[0]["epoch"].is_u64());
    a.disconnect();
    endpoint.next().answer(200);
}

#[test]
fn a_failed_post_is_repeated_before_later_events_go_out() {
    let endpoint = Endpoint::start();
    let broker = builder(&endpoint.config(PATIENT)).start().unwrap();
    let _old = client(&broker, "a");
    let first = endpoint.next().answer(500);
    client(&broker, "a").disconnect();
    assert_eq!(endpoint.next().events, first);
    assert_eq!(endpoint.next().answer(302), first);
    let events = endpoint.take_until(|event| event["graceful"] == true);
    assert_eq!(column(&events, "event"), ["connected", "disconnected"].repeat(2));
    assert_eq!(column(&events, "reason"), ["-", "discarded", "-", "normal"]);
    assert!(events.iter().map(|event| event["epoch"].as_u64()).is_sorted());
}

#[test]
fn a_full_queue_loses_its_oldest_events_and_keeps_no_client_waiting() {
    let endpoint = Endpoint::start();
    let config = endpoint.config(&format!("{PATIENT}\nqueue_bytes = 1024"));
    // So small a bound lets a client in only when the webhook has queued all earlier events.
    let broker = builder(&format!("[hooks]\nobserver_bytes = 1\n{config}")).threads(1);
    let broker = broker.start().unwrap();
    client(&broker, "00").disconnect();
    let stuck = endpoint.next();
    (1..=50).for_each(|number| client(&broker, &format!("{number:02}")).disconnect());
    stuck.answer(200);
    let events = endpoint.take_until(|last| last["clientid"] == "50" && last["graceful"] == true);
    let ids = column(&events, "clientid");
    assert!(ids.is_sorted() && ids[0] > "40", "{ids:?}");
}

#[test]
fn shutdown_posts_the_last_events() {
    let endpoint = Endpoint::start();
    let broker = builder(&endpoint.config(PATIENT)).start().unwrap();
    let mut a = client(&broker, "a");
    let stopping = thread::spawn(move || broker.shutdown());
    a.await_close();
    drop(a);
    let events = endpoint.take_until(|event| event["event"] == "disconnected");
    assert_eq!(column(&events, "reason"), ["-", "server_shutting_down"]);
    in_time(move || stopping.join().unwrap()).unwrap();
}

#[test]
fn shutdown_gives_up_on_an_endpoint_that_never_answers() {
    let endpoint = Endpoint::start();
    let broker = builder(&endpoint.config("timeout = '100ms'")).start().unwrap();
    client(&broker, "a").disconnect();
    in_time(move || broker.shutdown()).unwrap();
}

#[test]
fn bad_settings_are_errors_that_quote_no_secret() {
    for (settings, key) in [
        ("url = 'ftp://me:hush@127.0.0.1/'", "webhook.url"),
        ("url = 'http://me:hush@/hush'", "webhook.url"),
        ("url = 'http://127.0.0.1:1/hush hush'", "webhook.url"),
        ("url = 'http://127.0.0.1:1'\nheaders = { key = \"hush\\n\" }", "webhook.headers"),
        ("url = 'http://127.0.0.1:1'\ntimeout = '0s'", "webhook.timeout"),
    ] {
        let error = builder(&format!("[[webhook]]\n{settings}")).start().unwrap_err().to_string();
        assert!(error.contains(key) && !error.contains("hush"), "{error}");
    }
}
