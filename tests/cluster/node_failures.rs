//! Nodes that are killed or stopped, and that come back.

use super::common::*;
use crate::support::Signal;

#[test]
fn others_announce_a_dead_nodes_clients_once_and_count_what_they_drop() {
    let cluster = Cluster::on_one_server();
    let [mut a, b, c] = cluster.nodes(["a", "b", "c"]);
    let mut watchers = [b.watcher(), c.watcher()];
    let mut device = a.connect(&device_with_status());
    device.subscribe("news", 0);
    device.retain("status", "online");
    let epochs = watchers.each_mut().map(|watcher| watcher.receive().json()["epoch"].clone());
    expect_events(&mut watchers, &["online"]);
    let mut publisher = b.client("publisher");

    a.kill();
    let dropped = || b.api().metric("messages_dropped_total{reason=\"node_unreachable\"}");
    // More than is kept for a node that is silent.
    for _ in 0..80 {
        publisher.publish_to("news", [0; 100_000], 0);
    }
    expect_events(&mut watchers, &["offline"]);
    for (watcher, epoch) in watchers.iter_mut().zip(&epochs) {
        let event = watcher.receive();
        assert_eq!(event.topic, "$SYS/brokers/a/clients/device/disconnected");
        assert_eq!(event.json()["reason"], "broker_crashed");
        assert_eq!(event.json()["epoch"], *epoch);
    }
    wait_for("the drops to be counted", || (dropped() > 0).then_some(()));
    assert!(dropped() <= 80);
    assert_eq!(retained_texts(c.address(), "status"), ["offline"]);

    let mut device = c.connect(&device_with_status());
    device.retain("status", "online");
    for (watcher, epoch) in watchers.iter_mut().zip(&epochs) {
        assert!(watcher.receive().json()["epoch"].as_u64() > epoch.as_u64());
    }
    a.start();
    a.client("probe").publish_to("status", "a is back", 1);
    expect_events(&mut watchers, &["online", "a is back"]);
    for node in [&a, &b, &c] {
        assert_eq!(retained_texts(node.address(), "status"), ["online"]);
    }
}

#[test]
fn a_failover_has_what_a_node_logged_after_an_earlier_silence() {
    let cluster = Cluster::on_one_server();
    let [mut a, b] = cluster.nodes(["a", "b"]);
    let mut watcher = b.client("watcher");
    watcher.subscribe("status", 1);
    a.freeze();
    b.await_log("its log has been read for a failover");
    a.signal(Signal::CONT);

    let device = persistent("device").will(Publish::new("status", "offline", 1));
    let _device = connect_with_retry(a.address(), &device);
    a.kill();
    assert_eq!(watcher.receive().text(), "offline");
}

#[test]
fn a_failover_reads_a_log_again_that_was_written_to_after_it_was_read_ahead() {
    let cluster = Cluster::on_one_server();
    let [mut a, b] = cluster.nodes(["a", "b"]);
    let mut watcher = b.subscriber("watcher", "status", 1);
    let _device = a.connect(&device_with_status());
    a.kill();
    b.await_log("its log has been read for a failover");

    // A backup writes to each log.
    let folder = tempfile::tempdir().unwrap();
    let mut backup = crate::support::batonmq();
    backup.args(["store", "backup", "--cluster", &cluster.nats.url(0)]).arg(folder.path());
    assert!(backup.output().unwrap().status.success());
    assert_eq!(watcher.receive().text(), "offline");
    assert_eq!(watcher.all_from(&mut b.client("probe")), []);
}

#[test]
fn device_that_outruns_the_news_of_its_nodes_death_comes_after_its_will() {
    let cluster = Cluster::on_one_server();
    let [mut a, b, c] = cluster.nodes(["a", "b", "c"]);
    let mut watchers = [b.watcher(), c.watcher()];
    let mut old = a.connect(&device_with_status());
    old.retain("status", "online");
    expect_events(&mut watchers, &["connected", "online"]);

    a.kill();
    let mut new = connect_with_retry(b.address(), &device_with_status());
    new.publish(Publish::new("status", "online", 0).retained());
    expect_events(
        &mut watchers,
        &["offline", "disconnected broker_crashed", "connected", "online"],
    );
    for node in [&b, &c] {
        assert_eq!(retained_texts(node.address(), "status"), ["online"]);
    }
}

/// Three sessions lose their node. One resumes elsewhere while it is away, and two after its
/// return.
fn outlive_the_node(stop_mode: StopMode) {
    let cluster = Cluster::on_one_server();
    let [mut a, b, c] = cluster.nodes(["a", "b", "c"]);
    let names = ["early", "late", "loyal"];
    let [early, late, loyal] = names.map(|name| BusySession::build(name, &a, &b));
    a.create_offline_session(&persistent("moved"), "moved/orders", 1);
    let mut shop = c.client("shop");
    shop.publish_to("moved/orders", "taken", 1);
    let mut order = |text| names.map(|name| shop.publish_to(&format!("{name}/orders"), text, 1));

    stop_mode.end(&mut a);
    order("at once");
    early.0.expect_on(&b, &["at once"]);
    order("while away");
    let mut moved = resume(c.address(), "moved");
    assert_eq!(moved.texts(1), ["taken"]);
    moved.disconnect();

    a.start();
    order("after");
    late.0.expect_on(&c, &["at once", "while away", "after"]);
    loyal.0.expect_on(&a, &["at once", "while away", "after"]);
    shop.publish_to("moved/orders", "new", 1);
    assert_eq!(resume(a.address(), "moved").texts_from(&mut shop), ["new"]);
}

#[test]
fn sessions_outlive_a_node_that_is_killed() {
    outlive_the_node(StopMode::Kill);
}

#[test]
fn sessions_outlive_a_node_that_is_stopped() {
    outlive_the_node(StopMode::Term);
}

#[test]
fn what_a_node_acknowledged_just_before_its_death_is_delivered_once() {
    let cluster = Cluster::on_one_server();
    let [mut a, b] = cluster.nodes(["a", "b"]);
    let mut subscriber = b.connect(&persistent("subscriber"));
    subscriber.subscribe("orders", 2);
    let order = |id: u16| Publish { id, ..Publish::new("orders", (id - 1).to_string(), 2) };
    let mut shop = a.connect(&persistent("shop"));
    shop.send((1..=500).flat_map(|id| order(id).encode(5)).collect::<Vec<_>>());
    for id in 1..=100 {
        assert_eq!(shop.await_ack(PUBREC, id), 0);
    }
    a.kill();

    let mut shop = connect_with_retry(b.address(), &persistent("shop"));
    for id in 101..=501 {
        shop.send(Publish { dup: id <= 500, ..order(id) }.encode(5));
    }
    assert!(Consumer::default().read(&mut subscriber, 501));
}

#[test]
fn node_that_is_back_at_once_on_an_empty_folder_has_its_sessions_and_announces_its_clients() {
    let cluster = Cluster::on_one_server();
    let [mut a, b] = cluster.nodes(["a", "b"]);
    let mut watchers = [b.watcher()];
    let _device = a.connect(&device_with_status());
    let (session, _old) = BusySession::build("busy", &a, &b);
    a.kill();

    let a = cluster.node("a");
    expect_events(&mut watchers, &["connected", "offline", "disconnected broker_crashed"]);
    session.expect_on(&a, &[]);
}

#[test]
fn sessions_outlive_the_node_that_stood_in_for_theirs() {
    let cluster = Cluster::on_one_server();
    let [mut a, mut b] = cluster.nodes(["a", "b"]);
    let (session, _old) = BusySession::build("busy", &a, &b);
    a.stop();
    let c = cluster.node("c");
    b.client("shop").publish_to("busy/orders", "meanwhile", 1);
    b.kill();
    session.expect_on(&c, &["meanwhile"]);
}

#[test]
fn a_reload_applies_to_the_sessions_of_a_node_that_has_failed_over() {
    let settings = "queue.overflow = 'drop_oldest'\nqueue.messages = 1\n";
    let cluster = Cluster::on_one_server().with(settings);
    let [mut a, b] = cluster.nodes(["a", "b"]);
    a.create_offline_session(&persistent("device"), "orders", 1);
    a.stop();
    b.await_log("has failed over to this process");
    wait_for("the session", || (b.api().call("GET /clients/device", "").0 == 200).then_some(()));

    let file = b.path("batonmq.toml");
    let raised =
        std::fs::read_to_string(&file).unwrap().replace("messages = 1\n", "messages = 9\n");
    std::fs::write(&file, raised).unwrap();
    b.api().reload();
    b.client("shop").publish_range("orders", 0..5, 1);
    assert_eq!(receive_backlog_texts(&mut resume(b.address(), "device")), numbers(0..5));
}

#[test]
fn delayed_wills_and_expiry_run_on_after_their_nodes_death() {
    let cluster = Cluster::on_one_server();
    let [mut a, b] = cluster.nodes(["a", "b"]);
    let mut watcher = b.subscriber("watcher", "wills", 1);
    let _clients = [("due", 1, AN_HOUR), ("back", AN_HOUR, AN_HOUR), ("expired", AN_HOUR, 2)].map(
        |(id, delay_s, expiry_s)| {
            let will = Publish::new("wills", id, 1).with(WILL_DELAY, delay_s);
            let mut client =
                a.connect(&Connect::new(5, id).will(will).with(SESSION_EXPIRY, expiry_s));
            await_logged(&mut client);
            client
        },
    );
    a.kill();

    // Its session ends with this connection, which would publish a will that was left waiting.
    let back = b.connect(&Connect { clean: false, ..Connect::new(5, "back") });
    assert!(back.session_present);
    back.disconnect();
    let mut wills = watcher.texts(2);
    wills.sort();
    assert_eq!(wills, ["due", "expired"]);
    assert!(!b.connect(&persistent("expired")).session_present);
    a.start();
    assert_eq!(watcher.all_from(&mut a.client("probe")), []);
}

#[test]
fn rolling_restart_loses_and_repeats_nothing() {
    let cluster = Cluster::on_one_server().with("shutdown.drain_timeout = '200ms'");
    let mut nodes = cluster.nodes(["a", "b", "c"]);
    let mut shop = ReconnectingPublisher::on(nodes[0].address());
    let mut office = ReconnectingSubscriber::on(nodes[1].address());
    for at in [0, 1, 2, 0, 2, 1] {
        shop.send(40);
        nodes[at].stop();
        shop.move_to(nodes[(at + 1) % 3].address());
        shop.send(40);
        nodes[at].start();
        office.move_to(nodes[(at + 2 * (at % 2)) % 3].address());
        office.expect_all_from(&mut shop);
        for node in &nodes {
            assert!(!node.log().contains("a sync failed"), "{}", node.log());
        }
    }
}

#[test]
fn nodes_that_are_all_stopped_at_once_leave_everything_to_the_first_that_is_back() {
    let cluster = Cluster::on_one_server().with("shutdown.drain_timeout = '200ms'");
    let mut nodes = cluster.nodes(["a", "b", "c"]);
    let (session, _old) = BusySession::build("busy", &nodes[0], &nodes[1]);
    let mut device = nodes[1].connect(&device_with_status());
    device.retain("status", "online");
    for node in nodes.iter() {
        node.signal(Signal::TERM);
    }
    for node in nodes.iter_mut() {
        assert!(node.await_exit().success());
    }

    nodes[2].start();
    assert_eq!(retained_texts(nodes[2].address(), "status"), ["offline"]);
    session.expect_on(&nodes[2], &[]);
}
