use super::common::*;
use super::jwt::now_s;
use crate::support::{Client, Connect, Daemon, Publish, TIMEOUT};
use crossbeam_channel::{Receiver, unbounded};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::thread;

/// A login service that answers with the password it is sent, so each test scripts its answers.
pub struct Service {
    pub address: SocketAddr,
    /// The head and the body of each.
    requests: Receiver<(String, Value)>,
}

impl Service {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (note, requests) = unbounded();
        let address = listener.local_addr().unwrap();
        thread::spawn(move || {
            for stream in listener.incoming() {
                let mut reader = BufReader::new(stream.unwrap());
                let lines = reader.by_ref().lines().map(|line| line.unwrap().to_lowercase());
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
                let mut body = vec![0; length.unwrap().parse().unwrap()];
                reader.read_exact(&mut body).unwrap();
                let body: Value = serde_json::from_slice(&body).unwrap();
                let answer = body["password"].as_str().unwrap_or_default().to_owned();
                let _ = note.send((head.join("\n"), body));
                let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length:";
                let _ = write!(reader.get_mut(), "{head} {}\r\n\r\n{answer}", answer.len());
            }
        });
        Self { address, requests }
    }

    fn link(&self) -> String {
        format!("[[auth.link]]\ntype = 'http'\nurl = 'http://{}/'\ntimeout = '1m'\n", self.address)
    }
}

fn answered(client_id: &str, answer: Value) -> Connect {
    Connect::new(5, client_id).login("ann", &answer.to_string())
}

#[test]
fn the_service_is_told_who_asks_and_only_its_allows_are_cached() {
    let service = Service::start();
    let daemon = Daemon::start(&format!("{}headers.X-Key = 'k1'", service.link()));
    let twice = |result| {
        [0, 1].map(|_| connack_code(daemon.address(), &answered("c", json!({ "result": result }))))
    };

    assert_eq!(twice("allow"), [0, 0]);
    let (head, body) = service.requests.recv_timeout(TIMEOUT).unwrap();
    assert!(head.contains("x-key: k1"), "{head}");
    assert_eq!(
        [&body["client_id"], &body["username"], &body["address"]],
        ["c", "ann", "127.0.0.1"]
    );
    assert!(service.requests.is_empty());

    assert_eq!(twice("deny"), [BAD_LOGIN; 2]);
    assert_eq!(service.requests.len(), 2);
}

#[test]
fn anything_but_a_clear_allow_refuses() {
    let daemon = Daemon::start(&Service::start().link());
    for (answer, code) in [
        (json!({"result": "deny", "reason": "banned"}), BANNED),
        (json!({"result": "abstain"}), BAD_LOGIN),
        (json!({"result": "allow", "expires_at": 1}), NOT_AUTHORIZED),
        (json!({"result": "allow", "pubish": []}), UNAVAILABLE),
        (json!({"result": "allow", "publish": null}), UNAVAILABLE),
        (json!("allow"), UNAVAILABLE),
    ] {
        assert_eq!(
            connack_code(daemon.address(), &answered("c", answer.clone())),
            code,
            "{answer}"
        );
    }
}

#[test]
fn a_silent_service_refuses_even_where_anonymous_clients_are_allowed() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let daemon = Daemon::start(&format!(
        "allow_anonymous = true\nauth.timeout = '1m'\n\
         auth.link = [{{ type = 'http', url = 'http://{}/', timeout = '100ms' }}]",
        silent.local_addr().unwrap()
    ));
    assert_eq!(connack_code(daemon.address(), &Connect::new(5, "c")), UNAVAILABLE);
}

#[test]
fn the_answers_lists_and_limits_hold() {
    let daemon = Daemon::start(&Service::start().link());
    let answer = json!({
        "result": "allow", "publish": ["up/#"], "subscribe": ["down/+"],
        "limits": {"packet_bytes": 500}, "expires_at": now_s() + 3600,
    });
    let mut client = daemon.connect(&answered("c", answer));

    assert_eq!(client.properties.number(0x27), Some(500));
    assert_eq!(["up/1", "down/1"].map(|topic| may_publish(&mut client, topic)), [true, false]);
    assert_eq!(["down/1", "down/#"].map(|f| client.subscribe(f, 0)), [0, NOT_AUTHORIZED]);
}

#[test]
fn only_a_rule_on_reading_opens_presence_events_to_a_remote_client() {
    let link = Service::start().link();
    let daemon = Daemon::start(&format!("{link}{LISTENER}proxy_protocol = true"));
    let connect = |id: &str, answer| -> Client {
        remote(daemon.address(), "192.0.2.7", &answered(id, answer)).unwrap()
    };
    let mut watchers = [
        connect("plain", json!({"result": "allow"})),
        connect("writer", json!({"result": "allow", "publish": ["up/#"]})),
        connect("reader", json!({"result": "allow", "subscribe": ["$SYS/#", "fence"]})),
    ];
    for watcher in &mut watchers {
        watcher.subscribe("$SYS/brokers/+/clients/device/connected", 1);
        watcher.subscribe("fence", 1);
    }

    connect("device", json!({"result": "allow"})).publish(Publish::new("fence", "", 1));
    assert_eq!(watchers.map(|mut each| each.receive().topic != "fence"), [false, false, true]);
}
