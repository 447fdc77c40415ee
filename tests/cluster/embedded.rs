//! Sessions that stay on their node: an embedding program's, and a bridge's.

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

#[test]
fn bridge_on_one_node_serves_all_and_keeps_its_queue_while_that_node_is_away() {
    let remote = Daemon::start("threads = 1");
    let bridge = format!(
        "[[bridge]]\nname = 'up'\nurls = ['mqtt://{}']\n\
         [[bridge.topic]]\nfilter = 't/#'\ndirection = 'both'\nqos = 1\n",
        remote.address()
    );
    let cluster = Cluster::on_one_server();
    let mut a = cluster.prepare("a").with(&bridge).started();
    let b = cluster.node("b");
    let mut state = remote.subscriber("state", "$SYS/broker/connection/+/state", 0);
    while state.receive().text() != "1" {}

    let mut far = remote.subscriber("far", "t/#", 1 | NO_LOCAL);
    let mut near = b.subscriber("near", "t/#", 1 | NO_LOCAL);
    near.publish_range("t/out", 0..20, 1);
    expect_numbers(&mut far, 0..20);
    far.publish_range("t/in", 20..40, 1);
    expect_numbers(&mut near, 20..40);
    near.publish_range("t/out", 40..41, 1);
    expect_numbers(&mut far, 40..41);

    a.stop();
    near.publish_range("t/out", 41..60, 1);
    a.start();
    // The bridge may have been stopped before the last PUBACK reached it.
    let news = std::iter::repeat_with(|| number_of(&far.receive())).skip_while(|&n| n == 40);
    assert_eq!(news.take(19).collect::<Vec<_>>(), (41..60).collect::<Vec<_>>());
}
