//! A broker with an admin port, and a client for that port.

pub use crate::support::{
    Client, Connect, Daemon, PATIENCE, Packet, Properties, Publish, batonmq, run, wait_for, wire,
};
pub use serde_json::{Value, json};

use batonmq::{Broker, Builder, Config};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use socket2::{Domain, Socket, Type};
use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;
use ureq::http::{Request, Response};
use ureq::{Agent, Body, BodyReader};

pub const BAD_LOGIN: u8 = 0x86;
pub const NOT_AUTHORIZED: u8 = 0x87;
pub const BANNED: u8 = 0x8a;
pub const TAKEN_OVER: u8 = 0x8e;
pub const TOO_LARGE: u8 = 0x95;
pub const KICKED: u8 = 0x98;

pub const PASSWORDS: &str = "auth.link = [{ type = 'password_file', path = 'passwords' }]\n";

pub struct Api {
    pub url: String,
    pub token: String,
    agent: Agent,
}

/// Server-sent events, as their names and data.
pub struct Events(Lines<BufReader<BodyReader<'static>>>);

pub fn start(config: &str) -> (Daemon, Api) {
    let mut daemon = Daemon::prepare();
    let api = launch(&mut daemon, config);
    (daemon, api)
}

pub fn launch(daemon: &mut Daemon, config: &str) -> Api {
    launch_with(daemon, batonmq(), config)
}

pub fn launch_with(daemon: &mut Daemon, mut command: Command, config: &str) -> Api {
    command.args(["--admin", "127.0.0.1:0"]);
    daemon.launch_with(command, config);
    Api::of(&daemon.data_dir())
}

/// The binary, run by a shell after `prelude`.
pub fn after_shell(prelude: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.env_remove("RUST_LOG").args(["-c", &format!("{prelude}; exec \"$0\" \"$@\"")]);
    shell.arg(batonmq().get_program());
    shell
}

/// A broker in this process.
pub fn embed(builder: Builder, config: &str) -> (TempDir, Broker, Api) {
    let (folder, config) = (TempDir::new().unwrap(), Config::from_toml(config).unwrap());
    let builder = builder.config(config).listen("mqtt://127.0.0.1:0").admin("127.0.0.1:0");
    let broker = builder.threads(2).data_dir(folder.path()).start().unwrap();
    let api = Api::of(folder.path());
    (folder, broker, api)
}

/// Connects from 127.0.0.`host`.
#[track_caller]
pub fn connect_from(daemon: &Daemon, host: u8, connect: &Connect) -> Result<Client, u8> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, host], 0)).into()).unwrap();
    socket.connect(&daemon.address().into()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    Client::over(TcpStream::from(socket), connect.version).handshake(connect)
}

/// CONNACK's code.
#[track_caller]
pub fn verdict(daemon: &Daemon, connect: &Connect) -> u8 {
    Client::try_connect(daemon.address(), connect).err().unwrap_or(0)
}

#[track_caller]
pub fn may_publish(client: &mut Client, topic: &str) -> bool {
    client.publish(Publish::new(topic, "", 1)) != NOT_AUTHORIZED
}

pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// One text field of each.
#[track_caller]
pub fn texts<'a>(items: impl IntoIterator<Item = &'a Value>, field: &str) -> Vec<&'a str> {
    items.into_iter().map(|item| item[field].as_str().unwrap()).collect()
}

#[track_caller]
pub fn assert_says(text: &Value, words: &[&str]) {
    let text = text.as_str().unwrap();
    assert!(words.iter().all(|word| text.contains(word)), "{text:?} lacks one of {words:?}");
}

/// It may have more fields.
#[track_caller]
pub fn assert_has(object: &Value, fields: Value) {
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(object.get(name), Some(value), "`{name}` of {object}");
    }
}

impl Api {
    pub fn of(data_dir: &Path) -> Self {
        let read = |name| fs::read_to_string(data_dir.join(name)).unwrap().trim().into();
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.max_idle_connections(0).timeout_global(Some(PATIENCE)).build().into();
        Self { url: read("admin-url"), token: read("admin-token"), agent }
    }

    pub fn address(&self) -> SocketAddr {
        self.url.rsplit('/').next().unwrap().parse().unwrap()
    }

    /// A route that needs no token.
    #[track_caller]
    pub fn open(&self, path: &str) -> (u16, String) {
        let mut response = self.agent.get(format!("{}{path}", self.url)).call().unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    /// `line` is such as `GET /status`.
    #[track_caller]
    fn request(&self, line: &str, body: &str) -> Response<Body> {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(format!("{}/api/v1{path}", self.url));
        let request = request.header("Authorization", format!("Bearer {}", self.token));
        match body {
            "" => self.agent.run(request.body(()).unwrap()),
            _ => self.agent.run(request.body(body).unwrap()),
        }
        .unwrap()
    }

    #[track_caller]
    pub fn call(&self, line: &str, body: impl ToString) -> (u16, Value) {
        let mut response = self.request(line, &body.to_string());
        let text = response.body_mut().read_to_string().unwrap();
        let json = if text.is_empty() { Value::Null } else { text.parse().expect(&text) };
        (response.status().as_u16(), json)
    }

    #[track_caller]
    pub fn expect(&self, status: u16, line: &str, body: impl ToString) -> Value {
        let (answered, json) = self.call(line, body);
        assert_eq!(answered, status, "{line}: {json}");
        json
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.expect(200, &format!("GET {path}"), "")
    }

    /// The items of all pages.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        let (mut items, mut page) = (Vec::new(), self.get(path));
        loop {
            items.append(page["items"].as_array_mut().unwrap());
            let Some(next) = page["next"].as_str() else { return items };
            let joint = if path.contains('?') { '&' } else { '?' };
            page = self.get(&format!("{path}{joint}after={next}"));
        }
    }

    /// The entries of one kind in a client id's timeline, once there are `count`.
    #[track_caller]
    pub fn await_entries(&self, client_id: &str, kind: &str, count: usize) -> Vec<Value> {
        wait_for(&format!("{count} of {kind} for {client_id:?}"), || {
            let (_, client) = self.call(&format!("GET /clients/{}", encoded(client_id)), "");
            let entries = client["timeline"].as_array()?.iter().filter(|one| one["kind"] == kind);
            Some(entries.cloned().collect::<Vec<_>>()).filter(|found| found.len() >= count)
        })
    }

    /// Returns after `ready`.
    #[track_caller]
    pub fn stream(&self, path: &str) -> Events {
        let response = self.request(&format!("GET {path}"), "");
        assert_eq!(response.status(), 200);
        let mut events = Events(BufReader::new(response.into_body().into_reader()).lines());
        assert_eq!(events.next().unwrap().0, "ready");
        events
    }

    #[track_caller]
    pub fn reload(&self) -> Value {
        self.expect(200, "POST /reload", "")
    }
}

impl Iterator for Events {
    type Item = (String, Value);

    fn next(&mut self) -> Option<Self::Item> {
        let mut field = |name| self.0.find_map(|l| l.unwrap().strip_prefix(name).map(String::from));
        Some((field("event: ")?, field("data: ")?.parse().unwrap()))
    }
}
