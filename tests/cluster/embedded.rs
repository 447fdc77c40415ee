//! The sessions of an embedding program, which stay on their node.

use super::common::*;
use crate::support::{Embedded, TIMEOUT};
use batonmq::{Broker, Message, QoS};

#[test]
fn embedding_program_publishes_and_subscribes_across_nodes() {
    let cluster = Cluster::on_one_server();
    let a = cluster.node("a");
    let mut client = a.subscriber("client", "down", 2);
    client.retain("up/state", "kept");
    let servers = cluster.nats.urls();
    let config = format!("node = 'program'\n[cluster]\nservers = {servers:?}");
    let embedded = Embedded::launch(Embedded::configure(Broker::builder(), &config).threads(2));
    let broker = embedded.handle;

    let mut subscription = broker.subscribe("up/+", QoS::ExactlyOnce).unwrap();
    let mut next = || subscription.receive_timeout(TIMEOUT).unwrap().expect("no message came");
    assert_eq!(next().payload(), b"kept");
    for qos in [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce] {
        client.publish_to("up/live", "question", qos as u8);
        assert_eq!(next(), Message::new("up/live", "question").unwrap().with_qos(qos));
        broker.publish(&Message::new("down", "answer").unwrap().with_qos(qos)).unwrap();
        let answer = client.receive();
        assert_eq!((answer.text(), answer.qos), ("answer", qos as u8));
    }

    let mut device = Client::connect(broker.addresses()[0], &persistent("device"));
    device.subscribe("orders", 1);
    device.disconnect();
    broker.shutdown().unwrap();
    client.publish_to("orders", "after the shutdown", 1);
    assert_eq!(resume(a.address(), "device").texts(1), ["after the shutdown"]);
}
