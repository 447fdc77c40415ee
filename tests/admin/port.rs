//! The token, TLS, errors and bounds of the admin port.

use super::common::*;
use crate::support::pki::Authority;
use crate::support::{Signal, raise_file_limit};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;

pub fn over_tls(
    address: SocketAddr,
    authority: &Authority,
) -> StreamOwned<ClientConnection, TcpStream> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.pem().as_bytes()).unwrap()).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = ClientConfig::builder_with_provider(provider.into());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_root_certificates(roots).with_no_client_auth();
    let connection = ClientConnection::new(config.into(), "localhost".try_into().unwrap());
    StreamOwned::new(connection.unwrap(), Client::dial(address))
}

/// The whole answer, or as much as came.
fn exchange(mut stream: impl Read + Write, line: &str, headers: &str) -> String {
    let request =
        format!("{line} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{headers}\r\n");
    let mut answer = Vec::new();
    let _ = stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_end(&mut answer));
    String::from_utf8_lossy(&answer).into_owned()
}

#[test]
fn the_api_needs_the_token_and_health_and_metrics_do_not() {
    let (daemon, api) = start("");
    let token = &api.token;
    let wrong = [String::new(), format!("Bearer {}", &token[1..]), format!("Basic {token}")];
    for value in wrong.into_iter().chain(["Bearer ".into(), token.clone()]) {
        for line in ["GET /api/v1/status", "POST /api/v1/reload", "GET /api/v1/absent"] {
            let header = format!("Authorization: {value}\r\n");
            let answer = exchange(Client::dial(api.address()), line, &header);
            assert!(answer.starts_with("HTTP/1.1 401") && answer.contains(r#""unauthorized""#));
        }
    }
    assert_eq!(api.get_public("/api/v1/status").0, 401);
    assert_has(&api.get("/status"), json!({"shards": 3, "problems": []}));
    assert_eq!(
        ["/healthz", "/metrics", "/openapi.json"].map(|path| api.get_public(path).0),
        [200; 3]
    );
    let mode = fs::metadata(daemon.data_dir().join("admin-token")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    assert!(!daemon.log().contains(token));
}

#[test]
fn the_token_outlasts_a_restart_and_a_reload_takes_a_new_one() {
    let (mut daemon, first) = start("");
    daemon.kill();
    let mut api = daemon.launch_with_admin(batonmq(), "");
    assert_eq!(api.token, first.token);

    daemon.install("batonmq-data/admin-token", "short\n");
    assert_says(&api.expect(422, "POST /reload", "")["error"]["message"], &["admin-token", "16"]);
    daemon.install("batonmq-data/admin-token", "\u{feff}saved-on-windows-0123 \r\n\r\n");
    api.reload();
    api.expect(401, "GET /status", "");
    api.token = "saved-on-windows-0123".into();
    api.get("/status");
}

#[test]
fn replacing_the_token_ends_what_was_begun_with_it() {
    let (daemon, api) = start("");
    let streams =
        ["/subscribe?filter=t", "/events", "/clients/device/trace", "/subscribe?filter=u"];
    let mut streams = streams.map(|path| api.stream(path));
    api.reload();
    daemon.client("earlier").publish(Publish::new("t", "", 1));
    assert_eq!(streams[0].next().unwrap().0, "message");
    let ban = json!({"kind": "client_id", "value": "device"}).to_string();
    let mut slow = Client::dial(api.address());
    let head = format!(
        "POST /api/v1/bans HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n\
         Connection: close\r\nContent-Length: {}\r\nExpect: 100-continue\r\n\r\n",
        api.token,
        ban.len()
    );
    slow.write_all(head.as_bytes()).unwrap();
    slow.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();

    daemon.install("batonmq-data/admin-token", "another-token-0123456789");
    api.reload();
    slow.write_all(ban.as_bytes()).unwrap();
    let mut answer = String::new();
    slow.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 4"), "{answer}");
    daemon.client("device").publish(Publish::new("t", "device", 1));
    for stream in streams {
        let rest: Vec<_> = stream.map(|(_, data)| data.to_string()).collect();
        assert!(rest.iter().all(|data| !data.contains("device")), "{rest:?}");
    }
}

#[test]
fn tls_serves_the_port_and_a_reload_changes_its_certificate() {
    let mut daemon = Daemon::prepare();
    let old = daemon.install_certificate();
    let api = daemon
        .launch_with_admin(batonmq(), "admin.tls = { cert = 'server.pem', key = 'server.key' }");
    assert!(api.url.starts_with("https://127.0.0.1:"));
    let header = format!("Authorization: Bearer {}\r\n", api.token);
    let answers = |authority, line| {
        exchange(over_tls(api.address(), authority), line, &header).starts_with("HTTP/1.1 200")
    };
    assert!(answers(&old, "GET /api/v1/status"));
    assert!(!exchange(Client::dial(api.address()), "GET /healthz", "").contains("HTTP"));

    let new = daemon.install_certificate();
    daemon.signal(Signal::HUP);
    daemon.await_log("reloaded");
    assert_eq!([answers(&old, "GET /healthz"), answers(&new, "GET /healthz")], [false, true]);
}

#[test]
fn mistakes_are_answered_in_json_that_names_them() {
    let (daemon, api) = start("");
    let mut client = daemon.client("c");
    let deep = json!({"topic": "/".repeat(200)}).to_string();
    let cases = [
        ("POST /publish", &*deep, 422, "invalid", "limits.topic_levels"),
        ("POST /publish", r#"{"topic": "$SYS/x"}"#, 422, "invalid", "$SYS"),
        ("GET /absent", "", 404, "not_found", "route"),
        ("PUT /status", "{}", 405, "method_not_allowed", "method"),
        ("GET /clients/nobody", "", 404, "not_found", "nobody"),
        ("GET /clients/%FF", "", 400, "bad_request", "UTF-8"),
        ("GET /clients?limit=1001", "", 400, "bad_request", "1000"),
        ("GET /clients?limit=many", "", 400, "bad_request", "limit"),
        ("GET /clients?after=x", "", 400, "bad_request", "after"),
        ("GET /clients?serach=x", "", 400, "bad_request", "serach"),
        ("GET /clients?filter=x", "", 400, "bad_request", "filter"),
        ("GET /status?verbose=1", "", 400, "bad_request", "verbose"),
        ("DELETE /clients/c?ids=d", "", 400, "bad_request", "ids"),
        ("DELETE /clients/x?id=c&id=d", "", 400, "bad_request", "id"),
        ("GET /clients/c/trace?seconds=3601", "", 400, "bad_request", "3600"),
        ("GET /series?span=25h", "", 400, "bad_request", "24h"),
        ("GET /retained?filter=a%23", "", 422, "invalid", "#"),
        ("GET /subscribe?filter=a%23", "", 422, "invalid", "#"),
        ("POST /publish", "{", 400, "bad_request", "JSON"),
        ("POST /publish", "{}", 422, "invalid", "topic"),
        ("POST /publish?retain=true", r#"{"topic": "t"}"#, 400, "bad_request", "retain"),
        ("POST /publish", r#"{"topic": "t", "qos": 3}"#, 422, "invalid", "qos"),
        ("POST /publish", r#"{"topic": "t", "retian": true}"#, 422, "invalid", "retian"),
        ("POST /publish", r#"{"topic": "a/+"}"#, 422, "invalid", "wildcard"),
        ("POST /bans", r#"{"kind": "address", "value": "pump"}"#, 422, "invalid", "pump"),
        ("POST /bans", r#"{"kind": "ip", "value": "x"}"#, 422, "invalid", "client_id"),
    ];
    let is_wrong = |&(line, body, status, code, word): &(&str, &str, u16, &str, &str)| {
        let (answered, Value::Object(answer)) = api.call(line, body) else { panic!("{line}") };
        let error = &answer["error"];
        let is_named = error["message"].as_str().unwrap().contains(word);
        (answered != status || error["code"] != code || !is_named)
            .then(|| format!("{line}: {error}"))
    };
    assert_eq!(cases.iter().filter_map(is_wrong).collect::<Vec<_>>(), [""; 0]);
    let answer = exchange(Client::dial(api.address()), "POST /healthz", "");
    assert!(answer.contains(r#""method_not_allowed""#), "{answer}");
    client.ping();
}

#[test]
fn streams_are_limited_and_a_reader_that_goes_frees_its_place() {
    let (_daemon, api) = start("");
    let paths = ["/events", "/subscribe?filter=t", "/clients/c/trace"];
    let mut open: Vec<_> = paths.iter().cycle().take(64).map(|path| api.stream(path)).collect();
    assert_says(&api.expect(503, "GET /events", "")["error"]["message"], &["64"]);
    open.drain(..3);
    let header = format!("Authorization: Bearer {}", api.token);
    let take_a_place = || {
        let mut stream = Client::dial(api.address());
        let mut status = [0; 12];
        write!(stream, "GET /api/v1/events HTTP/1.1\r\n{header}\r\n\r\n").unwrap();
        stream.read_exact(&mut status).unwrap();
        status.ends_with(b"200").then_some(stream)
    };
    let _held = paths.map(|_| wait_for("a free place", take_a_place));
}

#[test]
fn open_streams_do_not_hold_up_a_shutdown() {
    let (mut daemon, api) = start("shutdown.drain_timeout = '1h'");
    let client = daemon.client("c");
    let mut events = api.stream("/events");
    let _messages = api.stream("/subscribe?filter=t");
    let _trace = api.stream("/clients/c/trace?seconds=3600");
    api.expect(204, "POST /publish", json!({"topic": "t"}));
    daemon.signal(Signal::TERM);
    assert_eq!(events.next().unwrap().1["reason"], "server_shutting_down");
    drop(client);
    assert!(daemon.await_exit().success());
}

#[test]
fn at_the_limit_of_open_files_the_port_answers_and_leaves_the_store_its_share() {
    let mut daemon = Daemon::prepare();
    let config = "mqtt.connect_timeout = '1h'\nstore.segment_bytes = 4096";
    let api = daemon.launch_with_admin(after_shell("ulimit -n 96"), config);
    let mut client = daemon.client("resident");
    let admit = |number: usize| {
        let mut client = Client::open(daemon.address(), 5);
        let _ = client.stream.write_all(&Connect::new(5, &number.to_string()).encode());
        client.try_next().map(|_| client)
    };
    let crowd: Vec<_> = (0..100).map_while(admit).collect();
    daemon.await_log("cannot take new connections");
    assert_eq!(api.get("/status")["connections"], 1 + crowd.len());
    let refusal = api.expect(503, "GET /subscribe?filter=t", "");
    assert_says(&refusal["error"]["message"], &["open files"]);

    let _idlers: Vec<_> = (0..40).map(|_| Client::dial(api.address())).collect();
    assert_eq!(api.get_public("/healthz").0, 200);
    let _streams: Vec<_> = (0..10).map(|_| ask_for_events(&api)).collect();
    daemon.await_log("the admin port cannot take new connections");
    // Each of these needs a new file.
    for _ in 0..10 {
        client.publish(Publish::new("t", [0; 8192], 1).retained());
    }
    assert!(!daemon.log().contains("Too many open files"));
}

fn ask_for_events(api: &Api) -> TcpStream {
    let mut stream = Client::dial(api.address());
    let header = format!("Authorization: Bearer {}", api.token);
    let _ = stream.write_all(format!("GET /api/v1/events HTTP/1.1\r\n{header}\r\n\r\n").as_bytes());
    stream
}

#[test]
fn silent_mqtt_sockets_leave_descriptors_for_streams_and_the_store() {
    let mut daemon = Daemon::prepare();
    let config = "mqtt.connect_timeout = '1h'\nstore.segment_bytes = 4096";
    let api = daemon.launch_with_admin(after_shell("ulimit -n 96"), config);
    let _crowd: Vec<_> = (0..200).map(|_| Client::dial(daemon.address())).collect();
    let mut client = daemon.client("newcomer");
    let mut messages = api.stream("/subscribe?filter=t");
    for _ in 0..10 {
        client.publish(Publish::new("t", [0; 8192], 1).retained());
        assert_eq!(messages.next().unwrap().0, "message");
    }
    assert!(!daemon.log().contains("Too many open files"));
}

#[test]
fn idle_connections_make_way_and_streams_and_requests_stay() {
    raise_file_limit();
    for sent in ["", "GET /healthz HTT", "GET /healthz HTTP/1.1\r\n\r\n"] {
        let (_daemon, api) = start("");
        let mut messages = api.stream("/subscribe?filter=t");
        let body = r#"{"topic": "t"}"#;
        let mut slow = Client::dial(api.address());
        let headers =
            format!("Authorization: Bearer {}\r\nContent-Length: {}", api.token, body.len());
        write!(slow, "POST /api/v1/publish HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();

        let open = |_| {
            let mut stream = Client::dial(api.address());
            stream.write_all(sent.as_bytes()).unwrap();
            stream
        };
        let mut idle: Vec<_> = (0..600).map(open).collect();
        assert_eq!(api.get_public("/healthz").0, 200);
        // Had the first ones timed out, all that were accepted with them would be gone too.
        let mut latest = idle.swap_remove(450);
        let rest = "GET /healthz HTTP/1.1\r\n\r\n".strip_prefix(sent).unwrap();
        latest.write_all(rest.as_bytes()).unwrap();
        assert!(exchange(latest, "GET /openapi.json", "").contains("getHealth"), "{sent:?}");

        slow.write_all(body.as_bytes()).unwrap();
        let mut status = [0; 12];
        slow.read_exact(&mut status).unwrap();
        assert!(status.ends_with(b"204"));
        assert_eq!(messages.next().unwrap().0, "message");
    }
}
