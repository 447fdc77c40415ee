//! Control characters from the embedding program.

use super::common::*;
use crate::support::Publish;
use batonmq::{Action, Error, QoS};

#[test]
fn publish_refuses_disallowed_text_unless_it_is_allowed() {
    let plain = message("a", "", QoS::AtMostOnce);
    let messages = [plain.with_topic("a\t").unwrap(), plain.with_content_type("\u{fffe}").unwrap()];
    let strict = builder("").start().unwrap();
    let lenient = builder("mqtt.allow_control_characters = true").start().unwrap();
    let mut subscription = lenient.subscribe("#", QoS::AtMostOnce).unwrap();
    for message in messages {
        assert!(matches!(strict.publish(&message), Err(Error::Text(_))), "{message:?}");
        lenient.publish(&message).unwrap();
        assert_eq!(next(&mut subscription), message);
    }
}

#[test]
fn interceptor_that_writes_disallowed_text_fails_its_client_and_reaches_nobody() {
    let hook = interceptor(false, |_, old| Action::Change(old.with_topic(text(old)).unwrap()));
    let broker = builder("").interceptor(hook).start().unwrap();
    let mut subscription = broker.subscribe("#", QoS::AtMostOnce).unwrap();
    let mut writer = client(&broker, "writer");
    writer.send(Publish::new("t", "bad\n", 1).encode(5));
    assert_eq!(writer.await_close(), Some(0x83));
    client(&broker, "writer").publish(Publish::new("t", "good", 1));
    assert_eq!(next(&mut subscription).topic(), "good");
}
