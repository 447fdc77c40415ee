//! Control characters at the admin port.

use super::common::*;

#[test]
fn disallowed_text_is_refused_with_its_cause() {
    let (_daemon, api) = start("");
    for (qos, retain) in [(0, false), (1, true)] {
        let message = json!({"topic": "a\r", "qos": qos, "retain": retain});
        assert_says(&api.expect(422, "POST /publish", message)["error"]["message"], &["U+000D"]);
    }
}

#[test]
fn stored_topic_with_disallowed_text_is_listed_and_deleted_without_reaching_a_subscriber() {
    let (mut daemon, api) = start("mqtt.allow_control_characters = true");
    api.expect(
        204,
        "POST /publish",
        json!({"topic": "a\r", "payload": "x", "qos": 1, "retain": true}),
    );
    daemon.stop();

    let api = daemon.launch_with_admin(batonmq(), "");
    let mut subscriber = daemon.client("c");
    subscriber.subscribe("#", 1);
    assert_eq!(texts(&api.list("/retained"), "topic"), ["a\r"]);
    assert_has(&api.get("/retained/message?topic=a%0D"), json!({"payload": "x"}));
    api.expect(204, "DELETE /retained/message?topic=a%0D", "");
    api.expect(204, "POST /publish", json!({"topic": "next"}));
    assert_eq!(subscriber.receive().topic, "next");
    daemon.kill();
    assert!(daemon.launch_with_admin(batonmq(), "").list("/retained").is_empty());
}
