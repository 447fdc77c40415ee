//! A client id that connects to one node while another has it.

use super::common::*;
use std::fs;

#[test]
fn every_node_sees_the_will_and_disconnected_before_the_successor() {
    let cluster = Cluster::on_one_server();
    let nodes = cluster.nodes(["a", "b", "c"]);
    let mut watchers = nodes.each_ref().map(Node::watcher);
    let ends = [(false, "disconnected discarded"), (true, "disconnected takenover")];
    for (from, to) in [(0, 1), (1, 2), (2, 0), (1, 0), (1, 1)] {
        for (version, (resumes, end)) in VERSIONS.into_iter().flat_map(|v| ends.map(|e| (v, e))) {
            let mut old = nodes[from].connect(&device(version, "offline").persistent());
            old.publish_to("status", "last words", 0);
            let clean = Connect::new(version, "device");
            let mut new = nodes[to].connect(&if resumes { clean.persistent() } else { clean });
            new.publish_to("status", "online", 0);
            assert_eq!(old.await_close(), disconnect_code(version, TAKEN_OVER));
            new.disconnect();
            let events = ["connected", "last words", "offline", end, "connected", "online"];
            expect_events(&mut watchers, &events);
            expect_events(&mut watchers, &["disconnected normal"]);
        }
    }
}

#[test]
fn disconnect_already_sent_counts_before_the_takeover() {
    let cluster = Cluster::on_one_server();
    let nodes = cluster.nodes(["a", "b", "c"]);
    let mut watchers = nodes.each_ref().map(Node::watcher);
    let mut current = nodes[2].connect(&device(4, "will"));
    expect_events(&mut watchers, &["connected"]);
    for node in nodes.iter().cycle().take(45) {
        let next = Client::open(node.address(), 4);
        current.send([&Publish::new("status", "bye", 0).encode(4)[..], &wire::DISCONNECT].concat());
        current = next.handshake(&device(4, "will")).unwrap();
        expect_events(&mut watchers, &["bye", "disconnected normal", "connected"]);
    }
}

#[test]
fn will_of_a_connection_that_just_broke_precedes_its_return_elsewhere() {
    let cluster = Cluster::on_one_server();
    let nodes = cluster.nodes(["a", "b", "c"]);
    let mut watchers = nodes.each_ref().map(Node::watcher);
    for node in nodes.iter().cycle().take(45) {
        node.connect(&device(5, "offline")).publish_to("status", "online", 0);
    }
    for _ in 0..45 {
        expect_events(
            &mut watchers,
            &["connected", "online", "offline", "disconnected tcp_closed"],
        );
    }
}

#[test]
fn delayed_will_is_cancelled_by_a_resume_elsewhere_and_not_by_a_clean_start() {
    let cluster = Cluster::on_one_server();
    let [a, b] = cluster.nodes(["a", "b"]);
    let mut watchers = [a.watcher(), b.watcher()];
    let cases: [(bool, bool, &[&str]); 4] = [
        (true, false, &["disconnected takenover", "connected"]),
        (true, true, &["will", "disconnected discarded", "connected"]),
        (false, false, &["connected"]),
        (false, true, &["will", "connected"]),
    ];
    for (is_connected, clean, events) in cases {
        let old = a.connect(&device_with_will_delay("will", AN_HOUR).with(SESSION_EXPIRY, AN_HOUR));
        expect_events(&mut watchers, &["connected"]);
        if !is_connected {
            drop(old);
            expect_events(&mut watchers, &["disconnected tcp_closed"]);
        }
        let new = b.connect(&Connect { clean, ..Connect::new(5, "device") });
        assert_eq!(new.session_present, !clean);
        expect_events(&mut watchers, events);
        // This ends the session, which would publish a will that had been left waiting.
        new.disconnect();
        expect_events(&mut watchers, &["disconnected normal"]);
    }
}

#[test]
fn of_rivals_on_all_nodes_one_stays_and_events_alternate_with_growing_epochs() {
    let cluster = Cluster::on_one_server();
    let nodes = cluster.nodes(["a", "b", "c"]);
    let watchers = nodes.each_ref().map(Node::watcher);
    let mut admitted = 0;
    for _ in 0..5 {
        let open = |node: &Node| Client::open(node.address(), 5);
        let mut rivals: Vec<_> = nodes.iter().cycle().take(9).map(open).collect();
        for rival in rivals.iter_mut() {
            rival.send(persistent("device").encode());
        }
        rivals.retain_mut(|rival| match rival.next() {
            Packet::ConnAck { code: 0, .. } => true,
            Packet::ConnAck { code: 0x89, .. } => false,
            other => panic!("{other:?}"),
        });
        assert!(!rivals.is_empty(), "all were refused");
        resume(nodes[0].address(), "device").disconnect();
        for rival in rivals.iter_mut() {
            assert_eq!(rival.await_close(), Some(TAKEN_OVER));
        }
        admitted += rivals.len() + 1;
    }
    for mut watcher in watchers {
        let mut previous = 0;
        for _ in 0..admitted {
            let began = watcher.receive().json();
            let ended = watcher.receive().json();
            assert!(began["reason"].is_null() && ended["reason"].is_string(), "{began} {ended}");
            assert_eq!(began["epoch"], ended["epoch"]);
            let epoch = began["epoch"].as_u64().unwrap();
            assert!(epoch > std::mem::replace(&mut previous, epoch) && epoch < 1 << 53);
        }
    }
}

#[test]
fn retained_status_ends_true_everywhere_after_a_chain_of_takeovers() {
    let cluster = Cluster::on_one_server();
    let nodes = cluster.nodes(["a", "b", "c"]);
    let mut watchers = nodes.each_ref().map(|node| node.subscriber("", "status", 1));
    let online = Publish::new("status", "online", 0).retained();
    let admit = |node: &Node| {
        let mut client = Client::open(node.address(), 5);
        client.send([device_with_status().encode(), online.encode(5)].concat());
        assert!(matches!(client.next(), Packet::ConnAck { code: 0, .. }));
        client
    };
    let _chain: Vec<_> = nodes.iter().cycle().take(30).map(admit).collect();
    expect_events(&mut watchers, &["online", "offline"].repeat(30)[..59]);
    for node in nodes.iter() {
        assert_eq!(retained_texts(node.address(), "status"), ["online"]);
    }
}

#[test]
fn another_user_is_refused_on_any_node_and_evicts_nobody() {
    let config = "allow_anonymous = true\nauth.link = [{ type = 'password_file', path = 'users' }]";
    let cluster = Cluster::on_one_server().with(config);
    let [a, b] = ["a", "b"].map(|name| {
        let node = cluster.prepare(name);
        fs::write(node.path("users"), "ann:sesame\nbob:sesame\n").unwrap();
        crate::support::run(&node, "passwd -U users");
        node.started()
    });
    let user = |name| device(5, "will").login(name, "sesame");
    let expect_refusals = |node: &Node| {
        for other in [user("bob"), user("bob").persistent(), device(5, "will")] {
            assert_eq!(node.refusal(&other), Some(0x87));
        }
    };
    let mut watchers = [a.watcher(), b.watcher()];
    let mut ann = a.connect(&user("ann").persistent());
    expect_refusals(&b);
    assert_eq!(b.refusal(&user("ann").login("ann", "wrong")), Some(0x86));
    ann.publish_to("status", "still here", 1);
    ann.disconnect();
    expect_events(&mut watchers, &["connected", "still here", "disconnected normal"]);

    expect_refusals(&b);
    assert!(b.connect(&user("ann").persistent()).session_present);
    expect_refusals(&a);
    expect_refusals(&b);
}

#[test]
fn listener_that_refuses_takeovers_spares_a_connection_on_another_node() {
    let cluster = Cluster::on_one_server();
    let strict = "[[listener]]\nurl = 'mqtt://127.0.0.1:0'\nrefuse_takeover = true";
    let a = cluster.node("a");
    let b = cluster.prepare("b").with(strict).started();
    let mut watchers = [a.watcher(), b.watcher()];
    let mut incumbent = a.connect(&device(5, "will").persistent());
    assert_eq!(b.refusal(&device(5, "rival's will")), Some(0x85));
    assert_eq!(b.refusal(&persistent("device")), Some(0x85));
    incumbent.publish_to("status", "still here", 1);
    incumbent.disconnect();
    resume(b.address(), "device").disconnect();
    expect_events(&mut watchers, &["connected", "still here", "disconnected normal", "connected"]);
}
