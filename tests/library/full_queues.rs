//! What the program is told when a queue is full.

use super::common::*;
use crate::support::{Client, Connect, wait_for};
use batonmq::{Error, Message, QoS};
use std::time::Duration;

#[test]
fn a_publish_for_a_full_queue_is_refused_and_can_be_repeated_later() {
    let broker = builder("queue.messages = 3").threads(1).start().unwrap();
    let sleeper = Connect::new(5, "sleeper").persistent();
    let mut reader = Client::connect(broker.addresses()[0], &sleeper);
    reader.subscribe("t", 1);
    reader.disconnect();
    for text in ["0", "1", "2"] {
        broker.publish(&message("t", text, QoS::AtLeastOnce)).unwrap();
    }
    for qos in [QoS::AtLeastOnce, QoS::ExactlyOnce] {
        let error = broker.publish(&message("t", "refused", qos)).unwrap_err();
        assert!(matches!(error, Error::Refused(0x97)), "{error}");
        assert!(error.to_string().contains("quota exceeded"), "{error}");
    }
    let mut reader = Client::connect(broker.addresses()[0], &sleeper);
    wait_for("room", || broker.publish(&message("t", "3", QoS::ExactlyOnce)).ok());
    assert_eq!([(); 4].map(|()| reader.receive().text().to_owned()), ["0", "1", "2", "3"]);
}

#[test]
fn a_subscription_that_falls_behind_ends_with_an_error_and_no_gap() {
    let broker = builder("queue.messages = 10\nmqtt.inflight = 50").start().unwrap();
    let mut subscription = broker.subscribe("t", QoS::AtLeastOnce).unwrap();
    // More than its socket holds, so the reason has to wait behind them.
    for number in 0..200 {
        let message = Message::new("t", [number; 20_000]).unwrap();
        broker.publish(&message.with_qos(QoS::AtLeastOnce)).unwrap();
    }
    let numbers: Vec<u8> = subscription.by_ref().map(|message| message.payload()[0]).collect();
    assert!((1..200).contains(&numbers.len()));
    assert!(numbers.iter().copied().eq(0..numbers.len() as u8), "{numbers:?}");
    assert!(matches!(subscription.receive(), Err(Error::Refused(0x97))));
    assert!(matches!(subscription.receive_timeout(Duration::ZERO), Err(Error::Refused(0x97))));
}
