//! A node that allows control characters does not pass them to another node's clients.

use super::common::*;

#[test]
fn disallowed_text_from_another_node_reaches_no_subscriber() {
    let cluster = Cluster::on_one_server();
    let lenient = cluster.prepare("a").with("mqtt.allow_control_characters = true\n").started();
    let strict = cluster.node("b");
    let mut subscriber = strict.subscriber("subscriber", "home/#", 1);
    let mut publisher = lenient.client("publisher");
    let properties = Properties::default().with_bytes(CONTENT_TYPE, "\n");
    publisher.retain("home/a\r", "1");
    publisher.publish_to("home/a\r", "2", 0);
    publisher.publish(Publish { properties, ..Publish::new("home/b", "3", 1).retained() });
    assert_eq!(subscriber.receive(), Publish::new("home/b", "3", 1));
    strict.await_retained("home/#", &["3"]);
}
