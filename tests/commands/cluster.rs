//! The commands, on the nodes of a cluster.

use super::common::*;
use crate::support::nats::NatsServers;
use crate::support::{Client, Connect, Daemon, Signal, wait_for};

fn settings(nats: &NatsServers, name: &str) -> String {
    format!("node = '{name}'\nmqtt.connect_timeout = '60s'\ncluster.servers = {:?}\n", nats.urls())
}

fn await_states(broker: &Broker, states: &[&str]) {
    wait_for("the nodes' states", || (broker.column(&["nodes"], "state") == states).then_some(()));
}

#[test]
fn commands_show_all_nodes_and_remove_one_that_has_stopped() {
    let nats = NatsServers::start(1);
    let [a, mut b] = ["a", "b"].map(|name| Broker::start(&settings(&nats, name)));
    await_states(&a, &["serving", "serving"]);
    let pump = Connect::new(5, "pump").persistent();
    let _connections = [a.connect(&pump), b.connect(&pump)];
    assert_says(&a.run(&["clients"]), &["CLIENT ID NODE USER", "pump b "]);
    let story = ["connected on node b", "on node a: Disconnected", "a Connected", "b Connected"];
    assert_says(&a.run(&["why", "pump"]), &story);
    assert_says(&a.run(&["status"]), &["a (serving), b (serving)", "1 connection, 1 session"]);
    assert_says(&a.refuse(&["nodes", "remove", "b"]), &["node b is running"]);

    b.signal(Signal::STOP);
    // Either it is named, or it has failed over by now and nothing is lacking.
    let output = a.command(&["sessions"]).output().unwrap();
    let [listed, complaint] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(if output.status.success() {
        listed.contains("pump")
    } else {
        complaint.contains("node b")
    });
    b.kill();
    await_states(&a, &["serving", "stood_in"]);
    assert_says(&a.run(&["nodes"]), &["a serving", "b failed over to a"]);
    assert_says(&a.run(&["nodes", "remove", "b"]), &["removed node b; 1 session moved"]);
    await_states(&a, &["serving"]);
    assert!(a.connect(&pump).session_present);
}

#[test]
fn the_credentials_command_returns_when_all_nodes_have_the_change_also_without_an_admin_port() {
    let nats = NatsServers::start(1);
    let [mut a, b] = ["a", "b"].map(|name| Daemon::start(&settings(&nats, name)));
    let credentials = |node: &Daemon, line: &str| {
        let mut command = crate::support::batonmq();
        command.current_dir(node.path("")).arg("credentials").args(line.split(' '));
        command
    };
    let login =
        |password| Client::try_connect(b.address(), &Connect::new(5, "c").login("ada", password));
    let mut anonymous = b.client("anonymous");
    succeed(&mut credentials(&a, "add ada --username ada --password one"));
    assert_eq!(login("wrong").err(), Some(0x86));
    let mut ada = login("one").unwrap();
    assert_eq!(anonymous.await_close(), Some(0x87));
    succeed(&mut credentials(&a, "set ada --password two"));
    assert_eq!(login("one").err(), Some(0x86));
    assert_eq!(ada.await_close(), Some(0x87));
    assert_says(&succeed(&mut credentials(&b, "list")), &["ada"]);

    a.stop();
    let output = credentials(&a, "set ada --password three").output().unwrap();
    assert_says(&String::from_utf8(output.stderr).unwrap(), &["when this one joins again"]);
    assert!(output.status.success() && login("two").is_ok());
    a.launch(&settings(&nats, "a"));
    wait_for("the change to spread", || login("three").ok());
}

#[test]
fn every_operation_answers_as_the_document_says() {
    let nats = NatsServers::start(1);
    super::openapi::tour(&settings(&nats, "a"), |a| {
        Daemon::start(&settings(&nats, "b")).stop();
        await_states(a, &["serving", "stood_in"]);
    });
}
