//! The `[queue]` table.

use super::common::*;

const DROPS: &str = "$SYS/brokers/+/drops/#";
const DROP_OLDEST: &str = "[queue]\noverflow = 'drop_oldest'\n";

/// Waits until events have announced `count` drops, all for this client and reason.
#[track_caller]
fn await_drops(observer: &mut Client, client_id: &str, reason: &str, mut count: u64) {
    while count > 0 {
        let event = observer.receive().json();
        assert!(event["clientid"] == client_id && event["reason"] == reason, "{event}");
        count = count.checked_sub(event["count"].as_u64().unwrap()).expect("too many drops");
    }
}

/// What is left of ten messages of 1,000 bytes for a session that was away.
fn survivors(config: &str, client_id: &str, dropped: u64) -> Vec<String> {
    let daemon = Daemon::start(config);
    let mut observer = daemon.subscriber("observer", DROPS, 0);
    let away = Connect::new(5, client_id).persistent();
    daemon.create_offline_session(&away, "t", 1);
    let mut publisher = daemon.client("publisher");
    for number in 0..10 {
        publisher.publish_to("t", format!("{number:1000}"), 1);
    }
    await_drops(&mut observer, client_id, "queue_full", dropped);
    if dropped > 0 {
        daemon.await_log(&format!("messages for client {client_id:?}: queue_full"));
    }
    // A marker would be one message more than the queue holds.
    let texts = daemon.connect(&away).texts(10 - dropped as usize);
    texts.iter().map(|text| text.trim().into()).collect()
}

#[test]
fn queue_at_its_limit_of_messages_drops_the_oldest_and_says_so() {
    assert_eq!(survivors(&[DROP_OLDEST, "messages = 3"].concat(), "away", 7), numbers(7..10));
}

#[test]
fn queue_can_drop_the_newest_instead() {
    let config = "[queue]\nmessages = 3\noverflow = \"drop_newest\"";
    assert_eq!(survivors(config, "away", 7), numbers(0..3));
}

#[test]
fn queue_is_bounded_in_bytes() {
    assert_eq!(survivors(&[DROP_OLDEST, "bytes = 2600"].concat(), "away", 8), numbers(8..10));
}

#[test]
fn application_is_free_of_the_limits_for_devices() {
    let limits = "messages = 3\nbytes = 5000\napplication.client_ids = [\"app-?-*\"]";
    let config = &[DROP_OLDEST, limits].concat();
    assert_eq!(survivors(config, "app-1-east", 0), numbers(0..10));
    assert_eq!(survivors(config, "app-10-east", 7), numbers(7..10));
}

#[test]
fn application_has_its_own_limit_of_bytes_and_its_own_overflow() {
    let config =
        "[queue.application]\nclient_ids = [\"app\"]\nbytes = 2600\noverflow = \"drop_newest\"";
    assert_eq!(survivors(config, "app", 8), numbers(0..2));
}

#[test]
fn applications_queue_drops_what_has_waited_too_long() {
    let daemon = Daemon::start("[queue.application]\nclient_ids = [\"app\"]\nage = \"1s\"");
    let mut observer = daemon.subscriber("observer", DROPS, 0);
    let [app, device] = ["app", "device"].map(|id| Connect::new(5, id).persistent());
    daemon.create_offline_session(&app, "t", 1);
    daemon.create_offline_session(&device, "t", 1);
    daemon.client("publisher").publish_range("t", 0..3, 1);
    await_drops(&mut observer, "app", "too_old", 3);
    daemon.await_log("client \"app\": too_old");
    daemon.connect(&app).assert_served();
    assert_eq!(daemon.connect(&device).texts(3), numbers(0..3));
}

/// A subscriber that takes one message and then leaves the rest in its queue.
fn slow_subscriber(daemon: &Daemon, client_id: &str) -> Client {
    let mut client = daemon.connect(&Connect::new(5, client_id).with(RECEIVE_MAXIMUM, 1));
    client.subscribe(client_id, 1);
    client
}

#[test]
fn at_total_bytes_the_furthest_behind_loses_first() {
    let daemon = Daemon::start(&[DROP_OLDEST, "total_bytes = \"1MiB\""].concat());
    let mut near = slow_subscriber(&daemon, "near");
    let mut far = slow_subscriber(&daemon, "far");
    let mut publisher = daemon.client("publisher");
    publisher.publish_range("near", 0..10, 1);
    for number in 0..200 {
        publisher.publish_to("far", format!("{number:10000}"), 1);
    }
    daemon.await_log("client \"far\": memory_full");
    assert_eq!(near.texts_from(&mut publisher), numbers(0..10));
    let left = far.texts_from(&mut publisher);
    assert!(left.len() < 200 && left.is_sorted() && left.last().unwrap().trim() == "199");
}

#[test]
fn subscriber_that_never_reads_hurts_only_itself() {
    let daemon = Daemon::start("queue.bytes = \"1MiB\"");
    let stuck = daemon.subscriber("stuck", "t", 0);
    socket2::SockRef::from(&stuck.stream).set_recv_buffer_size(1 << 16).unwrap();
    let mut healthy = daemon.subscriber("healthy", "t", 0);
    let mut publisher = daemon.client("publisher");
    wait_for("the socket and the queue to fill", || {
        publisher.publish_to("t", vec![7; 1 << 18], 1);
        assert_eq!(healthy.receive().payload.len(), 1 << 18);
        daemon.log().contains("client \"stuck\": queue_full").then_some(())
    });
    daemon.client("stuck").assert_served();
}

#[test]
fn qos_0_never_pushes_a_higher_qos_out_of_a_full_queue() {
    let daemon = Daemon::start(&[DROP_OLDEST, "messages = 3"].concat());
    let mut observer = daemon.subscriber("observer", DROPS, 0);
    let mut slow = slow_subscriber(&daemon, "slow");
    let mut publisher = daemon.client("publisher");
    publisher.publish_range("slow", 0..4, 1);
    publisher.publish_range("slow", 4..9, 0);
    await_drops(&mut observer, "slow", "queue_full", 5);
    assert_eq!(slow.texts(4), numbers(0..4));
}

#[test]
fn groups_backlog_has_the_limit_of_a_queue() {
    let daemon = Daemon::start(&[DROP_OLDEST, "messages = 3"].concat());
    let mut observer = daemon.subscriber("observer", DROPS, 0);
    let away = Connect::new(5, "away").persistent();
    daemon.create_offline_session(&away, "$share/g/t", 1);
    daemon.client("publisher").publish_range("t", 0..4, 1);
    assert_eq!(observer.receive().json()["group"], "$share/g/t");
    daemon.await_log("group \"$share/g/t\": queue_full");
    assert_eq!(daemon.connect(&away).texts(3), numbers(1..4));
}
