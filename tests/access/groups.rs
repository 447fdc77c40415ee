//! A member of a shared subscription takes no message that it cannot be sent.

use super::common::*;
use crate::support::{Client, Connect, Daemon, Publish};
use std::fs;
use std::ops::Range;

const RULES: &str =
    "user ann\ntopic jobs\ntopic jobs/a\nuser bob\ntopic jobs/b\nuser root\ntopic #\n";
const FILTERS: [&str; 2] = ["$share/g/jobs", "$share/g/jobs/#"];

fn start() -> Daemon {
    let mut daemon = with_users();
    fs::write(daemon.path("acl"), RULES).unwrap();
    daemon.launch(&[PASSWORDS, ACL].concat());
    daemon
}

fn member(daemon: &Daemon, connect: &Connect, filter: &str) -> Client {
    let mut client = daemon.connect(connect);
    assert_eq!(client.subscribe(filter, 1), 1);
    client
}

/// Enough to be on every shard.
fn intruders(daemon: &Daemon, filter: &str) -> Vec<Client> {
    (0..12).map(|number| member(daemon, &user("bob", &format!("bob-{number}")), filter)).collect()
}

fn publish(daemon: &Daemon, topics: &[&str], numbers: Range<usize>) {
    let mut root = daemon.connect(&user("root", "root"));
    for number in numbers {
        for topic in topics {
            assert_eq!(root.publish(Publish::new(topic, format!("{number:100}"), 1)), 0);
        }
    }
}

#[track_caller]
fn expect(client: &mut Client, topic: &str, numbers: Range<usize>) {
    for number in numbers {
        let message = client.receive();
        assert_eq!((&*message.topic, message.text().trim()), (topic, &*number.to_string()));
    }
}

#[test]
fn connected_worker_gets_all_beside_members_that_may_not_read() {
    for filter in FILTERS {
        let daemon = start();
        let mut intruders = intruders(&daemon, filter);
        let mut worker = member(&daemon, &user("ann", "worker"), filter);
        publish(&daemon, &["jobs"], 0..200);
        expect(&mut worker, "jobs", 0..200);
        assert!(intruders.iter_mut().all(|intruder| intruder.ping().is_empty()));
    }
}

#[test]
fn backlog_waits_for_any_worker_that_may_read_it() {
    for (filter, heir) in FILTERS.into_iter().flat_map(|it| [(it, "worker"), (it, "newcomer")]) {
        let daemon = start();
        member(&daemon, &user("ann", "worker").persistent(), filter).disconnect();
        publish(&daemon, &["jobs"], 0..100);
        let _intruders = intruders(&daemon, filter);
        publish(&daemon, &["jobs"], 100..200);
        let mut heir = member(&daemon, &user("ann", heir).persistent(), filter);
        let mut numbers: Vec<usize> =
            (0..200).map(|_| heir.receive().text().trim().parse().unwrap()).collect();
        numbers.sort_unstable();
        assert_eq!(numbers, (0..200).collect::<Vec<_>>());
    }
}

#[test]
fn messages_for_an_absent_member_do_not_hold_up_those_for_another() {
    let mut daemon = start();
    let filter = "$share/g/jobs/+";
    member(&daemon, &user("ann", "ann").persistent(), filter).disconnect();
    member(&daemon, &user("bob", "bob").persistent(), filter).disconnect();
    publish(&daemon, &["jobs/a", "jobs/nobody", "jobs/b"], 0..50);
    let mut bob = daemon.connect(&user("bob", "bob").persistent());
    publish(&daemon, &["jobs/a", "jobs/b"], 50..100);
    expect(&mut bob, "jobs/b", 0..100);
    daemon.kill();
    daemon.launch(&[PASSWORDS, ACL].concat());
    expect(&mut daemon.connect(&user("ann", "ann").persistent()), "jobs/a", 0..100);
}

#[test]
fn member_is_dealt_no_message_that_is_too_large_for_it() {
    let daemon = start();
    let small = |id: &str| user("ann", id).with(MAXIMUM_PACKET_SIZE, 64);
    let _small = ["a", "b", "c", "d"].map(|id| member(&daemon, &small(id), FILTERS[0]));
    member(&daemon, &user("ann", "worker").persistent(), FILTERS[0]).disconnect();
    publish(&daemon, &["jobs"], 0..20);
    let mut worker = daemon.connect(&user("ann", "worker").persistent());
    expect(&mut worker, "jobs", 0..20);
    publish(&daemon, &["jobs"], 20..40);
    expect(&mut worker, "jobs", 20..40);
}
