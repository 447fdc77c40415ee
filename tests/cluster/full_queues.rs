//! Full queues, and members that may not read, on another node than the publisher's.

use super::common::*;

#[test]
fn full_queue_has_publishers_on_other_nodes_refused_until_it_is_read() {
    for filter in ["orders", "$share/g/orders"] {
        let cluster = Cluster::on_one_server().with("queue.messages = 10");
        let [a, b] = cluster.nodes(["a", "b"]);
        a.create_offline_session(&persistent("app"), filter, 1);
        let mut shop = b.client("shop");
        let mut count = 0;
        wait_for("a refusal", || {
            let code = shop.publish_to("orders", count.to_string(), 1);
            count += usize::from(code < 0x80);
            (code == 0x97).then_some(())
        });
        assert!(shop.publish_to("other", "", 1) < 0x80);
        let c = cluster.node("c");
        assert_eq!(c.client("latecomer").publish_to("orders", "", 1), 0x97);

        let mut app = resume(a.address(), "app");
        expect_numbers(&mut app, 0..count);
        wait_for("room", || (shop.publish_to("orders", "later", 1) < 0x80).then_some(()));
        assert_eq!(app.receive().text(), "later");
    }
}

#[test]
fn node_whose_members_may_not_read_is_dealt_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let acl = folder.path().join("acl");
    std::fs::write(&acl, "user ann\ntopic jobs\n").unwrap();
    let cluster = Cluster::on_one_server().with(&format!("acl.file = {acl:?}"));
    let [a, b] = cluster.nodes(["a", "b"]);
    let ann = |id: &str| Connect::new(5, id).login("ann", "");
    a.create_offline_session(&ann("worker").persistent(), "$share/g/jobs", 1);
    let _intruder = b.subscriber("intruder", "$share/g/jobs", 1);
    let mut shop = b.connect(&ann("shop"));
    shop.publish_range("jobs", 0..50, 1);
    let mut worker = a.connect(&ann("worker").persistent());
    shop.publish_range("jobs", 50..100, 1);
    expect_numbers(&mut worker, 0..100);
}
