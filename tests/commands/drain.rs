use super::common::*;
use crate::support::{Client, Connect};

#[test]
fn drain_returns_when_the_node_has_no_client() {
    let broker = Broker::start("");
    let _clients: Vec<_> = (0..10).map(|n| broker.client(&format!("c{n}"))).collect();
    let said = broker.run(&["drain", "--rate", "20"]);
    assert_says(&said, &["at 20 a second", "to go", "is drained; that ended 10 connections"]);
    assert!(broker.column(&["clients"], "clientid").is_empty());
    assert_eq!(Client::try_connect(broker.address(), &Connect::new(5, "c")).err(), Some(0x9c));
    assert_says(&broker.run(&["nodes"]), &["NAME STATE", "batonmq draining"]);
    assert_says(&broker.refuse(&["status"]), &["being drained"]);

    assert_says(&broker.run(&["drain", "--cancel"]), &["takes clients"]);
    broker.client("c");
}
