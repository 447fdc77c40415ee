//! Pages in a browser, on listeners that list no origins.

use super::common::*;
use crate::support::{Signal, run};

const LOOPBACK: &str = "[[listener]]\nurl = 'ws://127.0.0.1:0'\n";
const PASSWORDS: &str = "auth.link = [{ type = 'password_file', path = 'passwords' }]\n";
const FOREIGN: &str = "https://other.example";

fn status(mut stream: impl Stream, origin: &str) -> u16 {
    let request = request("/mqtt", &format!("{OFFER_MQTT}Origin: {origin}\r\n"));
    send_request(&mut stream, request)[9..12].parse().unwrap()
}

fn page(
    daemon: &Daemon,
    origin: &str,
    connect: &Connect,
) -> Result<Client<WebSocket<TcpStream>>, u8> {
    let request = request("/mqtt", &format!("{OFFER_MQTT}Origin: {origin}\r\n"));
    let socket = WebSocket::open_with(Client::dial(daemon.address()), request.as_bytes());
    Client::over(socket, 5).handshake(connect)
}

fn with_password(config: &str) -> Daemon {
    let mut daemon = Daemon::prepare();
    run(&daemon, "passwd -c -b passwords ann sesame");
    daemon.launch(&format!("{PASSWORDS}{config}"));
    daemon
}

#[test]
fn a_loopback_listener_without_an_authenticator_takes_only_loopback_origins() {
    let broker = TransportBroker::start("allow_anonymous = true");
    let accepted = [
        "http://localhost",
        "http://localhost:3000",
        "HTTPS://LocalHost:8443",
        "http://127.0.0.1:8080",
        "http://127.8.9.10",
        "http://[::1]",
        "https://[::1]:8080",
        "http://[::ffff:7f00:1]:8080",
        "http://::1:8080",
    ];
    let refused = [
        FOREIGN,
        "null",
        "",
        "file://",
        "localhost",
        "chrome-extension://localhost",
        "http://localhost.other.example",
        "http://127.0.0.1.other.example",
        "http://other-localhost",
        "http://localhost@other.example",
        "http://localhost:80@other.example",
        "http://other.example/localhost",
        "http://other.example#127.0.0.1",
        "http://0.0.0.0",
        "http://192.168.1.2",
        "http://[::1:8080]",
        "http://[2001:db8::1]:80",
    ];
    let tls = trusting(&broker.authority, &TLS13, None);
    for (origins, expected) in [(&accepted[..], 101), (&refused[..], 403)] {
        for origin in origins {
            assert_eq!(status(broker.dial("ws"), origin), expected, "{origin}");
            assert_eq!(status(secure(broker.dial("wss"), &tls), origin), expected, "{origin}");
        }
    }
    broker.daemon.await_log("list it in `origins`");
}

#[test]
fn a_star_takes_every_origin_and_a_reload_ends_the_pages_that_are_no_longer_taken() {
    let daemon = Daemon::start(&format!("{LOOPBACK}origins = ['*']"));
    let mut foreign = page(&daemon, FOREIGN, &Connect::new(5, "foreign")).unwrap();
    let mut own = page(&daemon, "http://localhost", &Connect::new(5, "own")).unwrap();

    daemon.configure(LOOPBACK);
    daemon.signal(Signal::HUP);
    assert_eq!(foreign.await_close(), Some(0x87));
    own.assert_echoes();
}

#[test]
fn with_an_authenticator_a_foreign_page_has_to_log_in() {
    let daemon = with_password(&format!("{LOOPBACK}allow_anonymous = true"));
    let anonymous = Connect::new(5, "page");
    assert_eq!(page(&daemon, FOREIGN, &anonymous).err(), Some(0x87));
    page(&daemon, "http://localhost", &anonymous).unwrap().assert_echoes();
    page(&daemon, FOREIGN, &anonymous.login("ann", "sesame")).unwrap().assert_echoes();
}

#[test]
fn a_foreign_page_does_not_read_presence_events_as_a_client_on_this_machine() {
    let daemon = with_password(LOOPBACK);
    let ann = |id| Connect::new(5, id).login("ann", "sesame");
    let mut pages = [(FOREIGN, "foreign"), ("http://localhost", "own")]
        .map(|(origin, id)| page(&daemon, origin, &ann(id)).unwrap());
    for page in &mut pages {
        page.subscribe("$SYS/brokers/+/clients/device/connected", 0);
        page.subscribe("done", 0);
    }
    daemon.signal(Signal::HUP);
    daemon.await_log("reloaded");

    page(&daemon, FOREIGN, &ann("device")).unwrap().publish(Publish::new("done", "", 1));
    let [foreign, own] = pages.map(|mut page| page.receive().topic);
    assert_eq!(foreign, "done");
    assert!(own.starts_with("$SYS/"));
}
