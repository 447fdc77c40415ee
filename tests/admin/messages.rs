use super::common::*;

#[test]
fn a_published_message_reaches_subscribers_and_outlasts_a_crash() {
    let (mut daemon, api) = start("limits.packet_bytes = 1000");
    let mut client = daemon.client("c");
    client.subscribe("t", 2);
    let large = json!({"topic": "t", "payload": "x".repeat(2000)});
    assert_says(&api.expect(413, "POST /publish", large)["error"]["message"], &["1000"]);
    for qos in 0..=2 {
        api.expect(204, "POST /publish", json!({"topic": "t", "payload": "é", "qos": qos}));
        let message = client.receive();
        assert_eq!((message.text(), message.qos), ("é", qos));
    }
    let binary =
        json!({"topic": "t", "payload": "/wA=", "encoding": "base64", "qos": 1, "retain": true});
    api.expect(204, "POST /publish", &binary);
    assert_eq!(client.receive().payload, [0xff, 0]);
    assert_has(&api.get("/status"), json!({"connections": 1, "sessions": 1}));
    assert_eq!(api.list("/sessions").len(), 1);
    daemon.kill();
    assert_has(&daemon.launch_with_admin(batonmq(), "").get("/retained/message?topic=t"), binary);
}

#[test]
fn retained_messages_are_paged_filtered_browsed_and_removed() {
    let (daemon, api) = start("");
    let mut client = daemon.client("c");
    let topics = ["$own/x", "/lead", "a", "a/1/x", "a/1/y", "a/2/x", "a/3", "b//c"];
    for t in topics.iter() {
        client.publish(Publish::new(t, t, 1).retained());
    }
    assert_eq!(texts(&api.list("/retained?limit=3"), "payload"), topics);
    assert_eq!(texts(&api.list("/retained?limit=2&filter=%23"), "topic"), topics[1..]);
    assert_eq!(texts(&api.list("/retained?limit=1&filter=a/%2B/x"), "topic"), ["a/1/x", "a/2/x"]);

    let levels = api.list("/topics?limit=1");
    assert_eq!(texts(&levels, "level"), ["$own", "", "a", "b"]);
    assert_has(&levels[2], json!({"retained": true, "children": true}));
    let levels = api.list("/topics?prefix=a/&limit=2");
    assert_eq!(texts(&levels, "topic"), ["a/1", "a/2", "a/3"]);
    assert_has(&levels[2], json!({"retained": true, "children": false}));

    api.expect(204, "DELETE /retained/message?topic=a", "");
    api.expect(404, "DELETE /retained/message?topic=a", "");
    api.expect(404, "GET /retained/message?topic=a/1", "");
    assert_eq!(api.get("/status")["retained"], 7);
}

#[test]
fn lists_and_streams_cut_a_long_payload_between_characters() {
    let (daemon, api) = start("");
    let mut stream = api.stream("/subscribe?filter=t");
    let text = "两".repeat(2000);
    daemon.client("c").publish(Publish::new("t", &text, 1).retained());
    let cut =
        json!({"payload": text[..4095], "encoding": "text", "bytes": 6000, "truncated": true});
    assert_has(&stream.next().unwrap().1, cut.clone());
    assert_has(&api.list("/retained")[0], cut);
    assert_has(&api.get("/retained/message?topic=t"), json!({"payload": text, "truncated": false}));
}
