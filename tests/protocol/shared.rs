use super::common::*;

fn member(daemon: &Daemon, connect: &Connect, qos: u8) -> Client {
    let mut client = daemon.connect(connect);
    assert_eq!(client.subscribe("$share/workers/jobs/+", qos), qos);
    client
}

#[test]
fn members_of_any_version_each_get_a_part_in_order() {
    let daemon = Daemon::start("");
    let mut members = VERSIONS.map(|v| member(&daemon, &Connect::new(v, &format!("m{v}")), 1));
    let mut publisher = daemon.client("publisher");
    publisher.publish_range("jobs/a", 0..150, 1);
    let mut all = Vec::new();
    for member in &mut members {
        let texts = member.texts_from(&mut publisher);
        let part: Vec<usize> = texts.iter().map(|text| text.parse().unwrap()).collect();
        assert!(!part.is_empty() && part.is_sorted(), "{part:?}");
        all.extend(part);
    }
    all.sort();
    assert_eq!(all, (0..150).collect::<Vec<_>>());
}

#[test]
fn each_group_and_a_plain_subscription_get_a_copy_of_their_own() {
    let daemon = Daemon::start("");
    let mut client = daemon.client("c");
    for filter in ["$share/a/t", "$share/b/t", "$share/a/+/#", "t"] {
        client.subscribe(filter, 0);
    }
    client.publish_to("t", "x", 0);
    assert_eq!(client.backlog_texts().iter().filter(|text| *text == "x").count(), 4);
}

#[test]
fn members_get_no_retained_messages() {
    let daemon = Daemon::start("");
    daemon.client("publisher").retain("jobs/a", "x");
    member(&daemon, &Connect::new(5, "m"), 1).assert_served();
}

#[test]
fn members_that_are_away_or_have_left_are_passed_over() {
    let daemon = Daemon::start("");
    member(&daemon, &Connect::new(5, "away").persistent(), 1).disconnect();
    let mut left = member(&daemon, &Connect::new(5, "left"), 1);
    let mut present = member(&daemon, &Connect::new(5, "present"), 1);
    assert_eq!(left.unsubscribe(&["jobs/+", "$share/workers/jobs/+"]), [0x11, 0]);
    daemon.client("publisher").publish_range("jobs/a", 0..30, 1);
    assert_eq!(present.texts(30), numbers(0..30));
}

#[test]
fn messages_wait_for_the_first_member_to_return() {
    let daemon = Daemon::start("");
    let connects = ["a", "b", "c"].map(|id| Connect::new(5, id).persistent());
    for connect in connects.iter() {
        member(&daemon, connect, 1).disconnect();
    }
    daemon.client("publisher").publish_range("jobs/a", 0..20, 1);
    assert_eq!(daemon.connect(&connects[1]).texts(20), numbers(0..20));
}

#[test]
fn ended_sessions_messages_go_to_another_member_except_qos_2_already_sent() {
    let daemon = Daemon::start("");
    let mut failing = member(&daemon, &Connect::new(5, "failing"), 2);
    let mut publisher = daemon.client("publisher");
    for qos in [2, 1] {
        publisher.publish_to("jobs/a", format!("qos {qos}"), qos);
        failing.next_publish();
    }
    let mut heir = member(&daemon, &Connect::new(5, "heir"), 2);
    failing.disconnect();
    assert_eq!(heir.texts(1), ["qos 1"]);
    heir.assert_served();
}

#[test]
fn group_ends_with_its_last_member() {
    let daemon = Daemon::start("");
    member(&daemon, &Connect::new(5, "first"), 1).disconnect();
    let mut publisher = daemon.client("publisher");
    assert_eq!(publisher.publish_to("jobs/a", "x", 1), 0x10);
    assert_eq!(member(&daemon, &Connect::new(5, "second"), 1).all_from(&mut publisher), []);
}

#[test]
fn a_member_that_stops_acknowledging_is_passed_over_on_any_shard() {
    let daemon = Daemon::start("threads = 16\n[queue]\nmessages = 600");
    let _stalled = member(&daemon, &Connect::new(5, "stalled").with(0x21, 1), 1);
    let mut worker = member(&daemon, &Connect::new(5, "worker"), 1);
    let mut publisher = daemon.client("publisher");
    let mut taken = 0;
    for round in 0..20 {
        publisher.publish_range("jobs/a", round * 100..round * 100 + 100, 1);
        taken += worker.texts_from(&mut publisher).len();
    }
    assert!(taken > 1400, "the worker got {taken} of 2000");
}

#[test]
fn a_leaving_member_of_many_groups_requeues_to_each() {
    let daemon = Daemon::start("");
    let filters: Vec<_> = (0..200).map(|group| format!("$share/g{group}/t")).collect();
    let filters: Vec<_> = filters.iter().map(|filter| (filter.as_str(), 1)).collect();
    let heir = Connect::new(5, "heir").persistent();
    let mut away = daemon.connect(&heir);
    away.subscribe_all(&filters, &Properties::default());
    away.disconnect();
    let mut stalled = daemon.connect(&Connect::new(5, "stalled").with(0x21, 1));
    stalled.subscribe_all(&filters, &Properties::default());
    daemon.client("publisher").publish_range("t", 0..3, 1);
    stalled.disconnect();

    let mut heir = daemon.connect(&heir);
    let mut texts: Vec<_> = (0..600).map(|_| heir.receive().text().to_owned()).collect();
    texts.sort();
    assert_eq!(texts, [["0"; 200], ["1"; 200], ["2"; 200]].concat());
}
