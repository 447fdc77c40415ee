pub use crate::support::codes::*;
pub use crate::support::{Embedded, run};

use crate::support::{Client, Connect, Daemon, Publish, batonmq};
use batonmq::{Authenticator, Login, Verdict};
use std::fs;
use std::net::SocketAddr;

pub const LISTENER: &str = "[[listener]]\nurl = 'mqtt://127.0.0.1:0'\n";
pub const PASSWORDS: &str = "[[auth.link]]\ntype = 'password_file'\npath = 'passwords'\n";
pub const ACL: &str = "[acl]\nfile = 'acl'\n";

pub fn password_of(user: &str) -> String {
    format!("{user}-opens-sesame")
}

/// Returns an MQTT 5 CONNECT with the user's right password.
pub fn user(name: &str, client_id: &str) -> Connect {
    Connect::new(5, client_id).login(name, &password_of(name))
}

/// Connects, and returns CONNACK's code.
#[track_caller]
pub fn connack_code(address: SocketAddr, connect: &Connect) -> u8 {
    Client::try_connect(address, connect).err().unwrap_or(0)
}

/// Stores a credential for [`user`].
#[track_caller]
pub fn add_credential(daemon: &Daemon, name: &str, flags: &str) {
    let login = format!("--username {name} --password {}", password_of(name));
    run(daemon, &format!("credentials add {name} {login} {flags}"));
}

/// Prepares a folder with a password file for ann, bob and root.
pub fn with_users() -> Daemon {
    let daemon = Daemon::prepare();
    let lines = ["ann", "bob", "root"].map(|name| format!("{name}:{}\n", password_of(name)));
    fs::write(daemon.path("passwords"), lines.concat()).unwrap();
    run(&daemon, "passwd -U passwords");
    daemon
}

/// Expects the broker not to start, and returns its log.
#[track_caller]
pub fn refusal_to_start(daemon: &mut Daemon, config: &str) -> String {
    assert!(daemon.try_launch(batonmq(), config).is_err(), "it started with:\n{config}");
    daemon.log()
}

/// Publishes an empty QoS 1 message, and says whether that was allowed.
#[track_caller]
pub fn may_publish(client: &mut Client, topic: &str) -> bool {
    match client.publish(Publish::new(topic, "", 1)) {
        0 | NO_SUBSCRIBERS => true,
        NOT_AUTHORIZED => false,
        other => panic!("PUBACK has the code {other:#04x}"),
    }
}

/// Connects a client that a PROXY header places on another machine.
#[track_caller]
pub fn remote(address: SocketAddr, source: &str, connect: &Connect) -> Result<Client, u8> {
    let mut client = Client::open(address, connect.version);
    client.send(format!("PROXY TCP4 {source} 127.0.0.1 40000 1883\r\n"));
    client.handshake(connect)
}

/// An authenticator that calls a closure.
pub struct ClosureAuthenticator<F>(F);

pub fn link<F: Fn(&Login) -> Verdict>(decide: F) -> ClosureAuthenticator<F> {
    ClosureAuthenticator(decide)
}

impl<F: Fn(&Login) -> Verdict + Send + Sync + 'static> Authenticator for ClosureAuthenticator<F> {
    fn authenticate(&self, login: &Login<'_>) -> Verdict {
        self.0(login)
    }
}
