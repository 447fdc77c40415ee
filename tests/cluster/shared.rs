//! Shared subscriptions whose members are on several nodes.

use super::common::*;

const WORKERS: &str = "$share/workers/jobs";

#[test]
fn each_message_goes_to_one_member_of_each_group_in_the_whole_cluster() {
    let cluster = Cluster::on_one_server();
    let nodes = cluster.nodes(["a", "b", "c"]);
    let mut workers = [0, 1, 1, 2].map(|at| nodes[at].subscriber("", WORKERS, 2));
    let mut auditor = nodes[1].subscriber("auditor", "$share/auditors/jobs", 1);
    let mut plain = nodes[2].subscriber("plain", "jobs", 1);
    let mut publisher = nodes[0].client("publisher");
    for qos in [0, 1, 2] {
        publisher.publish_range("jobs", 0..120, qos);
        let mut all = Vec::new();
        for worker in &mut workers {
            let part: Vec<_> = worker.all_from(&mut publisher).iter().map(number_of).collect();
            assert!(!part.is_empty() && part.is_sorted(), "{part:?}");
            all.extend(part);
        }
        all.sort();
        assert_eq!(all, (0..120).collect::<Vec<_>>());
        expect_numbers(&mut auditor, 0..120);
        expect_numbers(&mut plain, 0..120);
    }
}

#[test]
fn members_that_are_away_or_have_left_are_passed_over() {
    let cluster = Cluster::on_one_server();
    let [a, b, c] = cluster.nodes(["a", "b", "c"]);
    a.create_offline_session(&persistent("away"), WORKERS, 1);
    let mut left = b.subscriber("left", WORKERS, 1);
    let mut present = c.subscriber("present", WORKERS, 1);
    left.unsubscribe(&[WORKERS]);
    a.client("publisher").publish_range("jobs", 0..30, 1);
    let mut got: Vec<_> = (0..30).map(|_| number_of(&present.receive())).collect();
    got.sort();
    assert_eq!(got, (0..30).collect::<Vec<_>>());
}

#[test]
fn backlog_follows_a_member_that_resumes_on_another_node() {
    let cluster = Cluster::on_one_server();
    let [a, b, c] = cluster.nodes(["a", "b", "c"]);
    a.create_offline_session(&persistent("worker"), WORKERS, 1);
    let mut publisher = c.client("publisher");
    publish_numbers(&mut publisher, "jobs", 0..1000, 100);

    let mut worker = resume(b.address(), "worker");
    expect_numbers(&mut worker, 0..1000);
    publisher.publish_range("jobs", 1000..1010, 1);
    assert_eq!(worker.texts_from(&mut publisher), numbers(1000..1010));
}

#[test]
fn backlogs_on_all_nodes_go_to_the_first_member_to_return() {
    let cluster = Cluster::on_one_server();
    let [a, b, c] = cluster.nodes(["a", "b", "c"]);
    a.create_offline_session(&persistent("first"), WORKERS, 1);
    b.create_offline_session(&persistent("second"), WORKERS, 1);
    publish_numbers(&mut c.client("publisher"), "jobs", 0..200, 1);

    let mut worker = resume(b.address(), "second");
    let mut got: Vec<_> = (0..200).map(|_| number_of(&worker.receive())).collect();
    got.sort();
    assert_eq!(got, (0..200).collect::<Vec<_>>());
    assert_eq!(resume(a.address(), "first").backlog(), []);
}

#[test]
fn ended_members_messages_go_to_a_member_on_another_node() {
    let cluster = Cluster::on_one_server();
    let [a, b] = cluster.nodes(["a", "b"]);
    let mut failing = a.subscriber("failing", WORKERS, 2);
    let mut publisher = a.client("publisher");
    for qos in [2, 1] {
        publisher.publish_to("jobs", format!("qos {qos}"), qos);
        failing.next_publish();
    }
    let mut heir = b.subscriber("heir", WORKERS, 2);
    failing.disconnect();
    assert_eq!(heir.texts(1), ["qos 1"]);
    heir.assert_served();
}

#[test]
fn member_that_has_moved_requeues_its_messages_when_its_session_ends() {
    let cluster = Cluster::on_one_server();
    let [a, b] = cluster.nodes(["a", "b"]);
    let mut failing = a.connect(&persistent("failing"));
    failing.subscribe(WORKERS, 1);
    let mut publisher = a.client("publisher");
    publisher.publish_to("jobs", "unfinished", 1);
    failing.next_publish();
    resume(b.address(), "failing").next_publish();

    let mut heir = a.subscriber("heir", WORKERS, 1);
    b.client("failing").disconnect();
    assert_eq!(heir.texts(1), ["unfinished"]);
}

#[test]
fn jobs_go_to_the_living_when_the_node_of_a_member_dies() {
    let cluster = Cluster::on_one_server();
    let [mut a, b] = cluster.nodes(["a", "b"]);
    let _doomed = a.subscriber("doomed", WORKERS, 1);
    let mut survivor = b.subscriber("survivor", WORKERS, 1);
    let mut publisher = b.client("publisher");
    a.kill();
    publisher.publish_range("jobs", 0..40, 1);

    let mut got: Vec<_> = (0..40).map(|_| number_of(&survivor.receive())).collect();
    got.sort();
    assert_eq!(got, (0..40).collect::<Vec<_>>());
    publisher.publish_range("jobs", 40..60, 1);
    assert_eq!(survivor.texts_from(&mut publisher), numbers(40..60));
}

#[test]
fn member_that_moves_gets_its_backlog_ahead_of_what_is_published_meanwhile() {
    let cluster = Cluster::on_one_server();
    let nodes = cluster.nodes(["a", "b", "c"]);
    nodes[0].create_offline_session(&persistent("worker"), WORKERS, 1);
    let mut publisher = nodes[2].client("publisher");
    for (round, at) in (0..).zip([1, 0, 2]) {
        let first = 3500 * round;
        publish_numbers(&mut publisher, "jobs", first..first + 3000, 100);
        let mut worker = std::thread::scope(|scope| {
            scope.spawn(|| publisher.publish_range("jobs", first + 3000..first + 3500, 1));
            resume(nodes[at].address(), "worker")
        });
        expect_numbers(&mut worker, first..first + 3500);
        worker.assert_served();
        worker.disconnect();
    }
}
