use super::common::*;
use super::port::over_tls;
use crate::support::pki::SERVER_TLS;
use crate::support::{Embedded, Signal};
use batonmq::{Authenticator, Broker, Config, Grant, Login, Verdict};
use crossbeam_channel::{Receiver, Sender, unbounded};

fn user(name: &str, password: &str) -> Connect {
    Connect::new(5, name).login(name, password)
}

#[test]
fn sighup_ends_the_connections_whose_password_has_changed_or_gone() {
    let mut daemon = Daemon::prepare();
    daemon.install("passwords", "ann:old\nbob:old\ncat:old\n");
    run(&daemon, "passwd -U passwords");
    daemon.launch_with_admin(batonmq(), PASSWORDS);
    let [mut ann, mut bob, mut cat] =
        ["ann", "bob", "cat"].map(|n| daemon.connect(&user(n, "old")));
    for change in ["-b passwords bob new", "-D passwords cat", "-b passwords dan new"] {
        run(&daemon, &format!("passwd {change}"));
    }
    daemon.signal(Signal::HUP);
    daemon.await_log("reloaded; 2 clients were disconnected");
    assert_eq!([bob.await_close(), cat.await_close()], [Some(NOT_AUTHORIZED); 2]);
    ann.ping();
    let logins = [("bob", "old"), ("bob", "new"), ("cat", "old"), ("dan", "new")];
    assert_eq!(
        logins.map(|(n, p)| connack_code(&daemon, &user(n, p))),
        [BAD_LOGIN, 0, BAD_LOGIN, 0]
    );
}

#[test]
fn new_rules_hold_at_once_for_publishes_deliveries_and_wills() {
    let mut daemon = Daemon::prepare();
    daemon.install("acl", "topic readwrite old\ntopic read will\nuser pump\ntopic write will\n");
    let api = daemon.launch_with_admin(batonmq(), "acl.file = 'acl'");
    let mut pump = daemon.connect(&user("pump", "").will(Publish::new("will", "", 0)));
    let mut client = daemon.client("c");
    client.subscribe("#", 0);
    assert!(may_publish(&mut client, "old"));
    assert_eq!(client.receive().topic, "old");

    daemon.install("acl", "topic readwrite new\ntopic read will\n");
    assert_eq!(api.reload(), json!({"needs_restart": [], "disconnected": 0}));
    assert!(!may_publish(&mut client, "old"));
    api.expect(204, "DELETE /clients/pump", "");
    pump.await_close();
    api.expect(204, "POST /publish", json!({"topic": "old", "qos": 1}));
    api.expect(204, "POST /publish", json!({"topic": "new", "qos": 1}));
    assert_eq!(client.receive().topic, "new");
    assert_says(&api.await_entries("pump", "denied", 1)[0]["text"], &["will is suspended"]);
}

#[test]
fn a_reload_does_not_fill_an_absent_clients_queue_with_what_it_may_not_read() {
    let mut daemon = Daemon::prepare();
    daemon.install("acl", "topic write #\ntopic read own\ntopic read lost\n");
    let api =
        daemon.launch_with_admin(batonmq(), "acl.file = 'acl'\nqueue.messages = 3\nthreads = 1");
    let connect = Connect::new(5, "pump").persistent();
    let mut pump = daemon.connect(&connect);
    pump.subscribe("#", 1);
    pump.disconnect();
    let mut shop = daemon.client("shop");
    assert!(["lost", "own"].iter().all(|topic| may_publish(&mut shop, topic)));

    daemon.install("acl", "topic write #\ntopic read own\n");
    api.reload();
    assert!((0..10).all(|_| may_publish(&mut shop, "foreign")));
    let mut pump = daemon.connect(&connect);
    assert_eq!(pump.receive().topic, "own");
}

#[test]
fn a_reload_gives_new_connections_the_new_certificate_and_leaves_open_ones() {
    let mut daemon = Daemon::prepare();
    let old = daemon.install_certificate();
    let listener = "[[listener]]\nurl = 'mqtts://127.0.0.1:0'";
    let api = daemon.launch_with_admin(batonmq(), &format!("{SERVER_TLS}{listener}"));
    let connect = |authority, id| {
        Client::over(over_tls(daemon.address(), authority), 5).handshake(&Connect::new(5, id))
    };
    let mut first = connect(&old, "first").unwrap();
    let new = crate::support::pki::Authority::new("new");
    daemon.install_identity("new", &new.issue("server"));
    daemon.configure(&format!("tls = {{ cert = 'new.pem', key = 'new.key' }}\n{listener}"));
    api.reload();
    connect(&new, "second").unwrap();
    first.ping();
}

#[test]
fn new_limits_hold_for_connected_clients() {
    let (daemon, api) = start("");
    let [mut large, mut fast, mut slow] = ["large", "fast", "slow"].map(|id| daemon.client(id));
    slow.subscribe("t", 1);
    for _ in 0..3 {
        assert_eq!(slow.publish(Publish::new("t", "", 1)), 0);
    }
    let unacknowledged = [(); 3].map(|()| slow.next_publish().id);
    daemon.configure(
        "limits = { packet_bytes = 100, connections = 3 }\nmqtt.inflight = 1\n[[listener]]\n\
         url = 'mqtt://127.0.0.1:0'\nlimits = { messages_per_second = 5, over_rate = 'disconnect' }",
    );
    api.reload();
    assert_eq!(connack_code(&daemon, &Connect::new(5, "fourth")), 0x97);
    large.publish(Publish::new("u", [0; 200], 0));
    fast.send(Publish::new("u", "", 0).encode(5).repeat(50));
    assert_eq!([large.await_close(), fast.await_close()], [Some(TOO_LARGE), Some(0x96)]);

    slow.publish(Publish::new("t", "held", 1));
    assert!(slow.ping().is_empty());
    for id in unacknowledged {
        slow.send(wire::ack(wire::PUBACK, id));
    }
    assert_eq!(slow.receive().text(), "held");
}

#[test]
fn a_reload_changes_the_log_level() {
    let (daemon, api) = start("");
    daemon.client("quiet");
    daemon.configure("log.level = 'debug'");
    api.reload();
    daemon.client("loud");
    daemon.await_log("client \"loud\" connected");
    assert!(!daemon.log().contains("\"quiet\" connected"));
}

#[test]
fn a_bad_reload_says_why_and_changes_nothing() {
    let mut daemon = Daemon::prepare();
    daemon.install("acl", "topic readwrite old\n");
    daemon.install("new-acl", "topic readwrite new\n");
    daemon.install("bad-acl", "topic readwrite new\ntopic wrte x\n");
    let api = daemon.launch_with_admin(batonmq(), "acl.file = 'acl'");
    let mut client = daemon.client("c");
    for (config, words) in [
        ("acl.file = 'bad-acl'".into(), ["line 2", "wrte"]),
        (format!("acl.file = 'new-acl'\n{PASSWORDS}"), ["passwords", "cannot be read"]),
        ("acl.file = 'new-acl'\ntreads = 1".into(), ["batonmq.toml", "treads"]),
    ] {
        daemon.configure(&format!("limits.connections = 1\n{config}"));
        assert_says(&api.expect(422, "POST /reload", "")["error"]["message"], &words);
        assert_eq!(["old", "new"].map(|topic| may_publish(&mut client, topic)), [true, false]);
        assert!(may_publish(&mut daemon.client("newcomer"), "old"));
    }
    daemon.configure("by_signal = 1");
    daemon.signal(Signal::HUP);
    assert!(daemon.await_log("by_signal").contains("the old settings stay"));
    client.ping();
}

#[test]
fn what_needs_a_restart_is_named_each_time_and_the_rest_is_taken() {
    let (daemon, api) = start("");
    daemon.configure(
        "threads = 1\nnode = 'other'\nmqtt.receive_maximum = 5\nlimits.connections = 1\n\
         [[listener]]\nurl = 'ws://127.0.0.1:0'",
    );
    let named = json!(["node", "threads", "mqtt.receive_maximum", "listener.url"]);
    for _ in 0..2 {
        assert_eq!(api.reload()["needs_restart"], named);
    }
    assert!(daemon.await_log("need a restart").contains("node, threads"));
    assert_has(&api.get("/status"), json!({"node": "batonmq", "shards": 3}));
    let client = daemon.client("c");
    assert_eq!(client.properties.number(0x21), Some(1024));
    assert_eq!(connack_code(&daemon, &Connect::new(5, "second")), 0x97);
}

/// It says that it has been asked, and allows the client once the second channel is closed.
struct Slow(Sender<()>, Receiver<()>);

impl Authenticator for Slow {
    fn authenticate(&self, _: &Login<'_>) -> Verdict {
        let _ = (self.0.send(()), self.1.recv());
        Verdict::Allow(Grant::for_user("ann"))
    }
}

#[test]
fn a_login_in_progress_gets_the_new_rules() {
    let (ask, asked) = unbounded();
    let (release, released) = unbounded();
    let Embedded { folder, handle: broker, .. } =
        embed(Broker::builder().authenticator(Slow(ask, released)));
    let mut clients = [0, 1, 2, 3].map(|n| {
        let mut client = Client::open(broker.addresses()[0], 5);
        client.send(Connect::new(5, &format!("c{n}")).encode());
        asked.recv_timeout(TIMEOUT).unwrap();
        client
    });
    let acl = folder.path().join("acl");
    std::fs::write(&acl, "user ann\ntopic write new\n").unwrap();
    let reloaded =
        broker.reload(Config::from_toml(&format!("acl.file = {acl:?}")).unwrap()).unwrap();
    assert!(reloaded.needs_restart.is_empty(), "the builder's settings still win");
    drop(release);
    for client in &mut clients {
        assert!(matches!(client.next(), Packet::ConnAck { code: 0, .. }));
        assert_eq!(["old", "new"].map(|topic| may_publish(client, topic)), [false, true]);
    }
}

#[test]
fn after_a_restart_forbidden_topics_do_not_push_out_an_absent_sessions_messages() {
    let mut daemon = Daemon::prepare();
    daemon.install("passwords", "ann:secret\n");
    run(&daemon, "passwd -U passwords");
    daemon.install("acl", "user ann\ntopic read own\n");
    let config = format!("acl.file = 'acl'\nqueue.messages = 3\n{PASSWORDS}");
    let api = daemon.launch_with_admin(batonmq(), &config);
    let connect = user("ann", "secret").persistent();
    let mut ann = daemon.connect(&connect);
    ann.subscribe("#", 1);
    ann.disconnect();
    api.expect(204, "POST /publish", json!({"topic": "own", "qos": 1}));
    daemon.kill();

    let api = daemon.launch_with_admin(batonmq(), &config);
    for _ in 0..10 {
        api.expect(204, "POST /publish", json!({"topic": "forbidden", "qos": 1}));
    }
    assert_eq!(daemon.connect(&connect).receive().topic, "own");
}

#[test]
fn a_bridge_whose_state_topic_the_rules_lack_is_admitted_without_its_will() {
    let mut daemon = Daemon::prepare();
    daemon.install(
        "acl",
        "topic read $SYS/#\nuser listed\ntopic write $SYS/broker/connection/+/state\n",
    );
    let api = daemon.launch_with_admin(batonmq(), "acl.file = 'acl'");
    let mut watcher = daemon.client("watcher");
    watcher.subscribe("$SYS/broker/connection/#", 0);
    for name in ["unlisted", "listed"] {
        let will = Publish::new(&format!("$SYS/broker/connection/{name}/state"), "0", 1);
        let _bridge = daemon.connect(&user(name, "").will(will));
        api.expect(204, &format!("DELETE /clients/{name}"), "");
    }
    assert_eq!(watcher.receive().topic, "$SYS/broker/connection/listed/state");
}

#[test]
fn with_drop_forbidden_wills_a_client_comes_in_without_its_will() {
    let mut daemon = Daemon::prepare();
    daemon.install("acl", "topic read #\n");
    let api =
        daemon.launch_with_admin(batonmq(), "acl.file = 'acl'\nmqtt.drop_forbidden_wills = true");
    let _pump = daemon.connect(&Connect::new(4, "pump").will(Publish::new("will", "off", 1)));
    assert_eq!(api.get("/clients/pump")["has_will"], false);
    assert_says(&api.await_entries("pump", "denied", 1)[0]["text"], &["will was dropped"]);
}

#[test]
fn a_subscription_is_suspended_with_its_rule_also_while_its_client_is_away() {
    let roles = |filter: &str| {
        let rule = json!({"acltype": "subscribePattern", "topic": filter, "allow": true});
        json!({
            "defaultACLAccess": {"publishClientSend": true, "publishClientReceive": true},
            "roles": [{"rolename": "reader", "acls": [rule]}],
            "groups": [{"groupname": "all", "roles": [{"rolename": "reader"}]}],
            "anonymousGroup": "all",
        })
        .to_string()
    };
    let mut daemon = Daemon::prepare();
    daemon.install("roles", &roles("t/#"));
    let api = daemon
        .launch_with_admin(batonmq(), "acl = { file = 'roles', dialect = 'dynamic_security' }");
    let connect = Connect::new(5, "away").persistent();
    let mut here = daemon.client("here");
    let mut away = daemon.connect(&connect);
    for client in [&mut here, &mut away] {
        assert_eq!(["t/lost", "t/kept"].map(|filter| client.subscribe(filter, 1)), [1, 1]);
    }
    away.disconnect();
    daemon.install("roles", &roles("t/kept"));
    api.reload();
    let mut away = daemon.connect(&connect);
    let mut shop = daemon.client("shop");
    assert!(["t/lost", "t/kept"].iter().all(|topic| may_publish(&mut shop, topic)));
    assert_eq!([here.receive().topic, away.receive().topic], ["t/kept"; 2]);
    assert_says(&api.await_entries("away", "denied", 1)[0]["text"], &["is suspended"]);
}
