use super::common::{Broker, assert_says};
use crate::support::{Client, Connect, Publish, wait_for};
use std::fs;

#[test]
fn why_tells_the_state_the_last_drop_and_the_past() {
    let broker = Broker::start("");
    let pump = Connect::new(5, "pump-7").persistent().login("plant", "hunter2");
    let mut first = broker.connect(&pump);
    first.subscribe("commands/#", 1);
    let second = broker.connect(&pump);
    let address = second.stream.local_addr().unwrap().to_string();
    let told = broker.run(&["why", "pump-7"]);
    let state = format!("from {address} as plant (MQTT 5");
    assert_says(&told, &["pump-7 is connected since 2", &state, "Its last drop", &address]);
    assert_says(&told, &["never expires", "commands/# (QoS 1)"]);
    assert!(!told.contains("hunter2"));

    second.disconnect();
    broker.client("sender").publish(Publish::new("commands/stop", "now", 1));
    broker.run(&["ban", "client-id", "pump-7", "--reason", "on the bench"]);
    let told = broker.run(&["why", "pump-7"]);
    assert_says(&told, &["is not connected", "holds 1 message (", "banned until it is lifted (on"]);
    let detail = broker.json(&["why", "pump-7"]);
    let sentences = detail["timeline"].as_array().unwrap().iter();
    let sentences: Vec<_> = sentences.map(|entry| entry["text"].as_str().unwrap()).collect();
    assert_eq!(sentences.len(), 4);
    assert_says(&told, &sentences);
    assert_says(&broker.refuse(&["why", "pump-8"]), &["batonmq: ", "pump-8"]);
}

#[test]
fn any_id_can_be_named_and_stays_text() {
    let broker = Broker::start("mqtt.allow_control_characters = true");
    for id in [".", "..", "a/b?c=d&e#f %2F+", "泵", "\u{1b}[2J\nforged\u{202e}"] {
        let mut client = broker.connect(&Connect::new(5, id).login(id, ""));
        assert_eq!(broker.json(&["why", id])["clientid"], id);
        assert_eq!(broker.column(&["clients", id], "clientid"), [id]);
        for words in [&["clients"][..], &["sessions"], &["presence"], &["why", id], &["kick", id]] {
            let printed = broker.run(words);
            assert!(!printed.contains(['\u{1b}', '\u{202e}']) && !printed.contains("\nforged"));
        }
        assert_eq!(client.await_close(), Some(0x98));
        assert!(!broker.refuse(&["kick", id]).contains('\u{1b}'));
    }
}

#[test]
fn lists_follow_their_pages_and_are_narrowed() {
    let broker = Broker::start("storage = 'memory'");
    let ids: Vec<_> = (0..1100).map(|n| format!("meter-{n:04}")).collect();
    for id in &ids {
        broker.connect(&Connect::new(5, id).persistent()).disconnect();
    }
    let mut reader = broker.client("reader");
    let mut away = broker.connect(&Connect::new(5, "meter-0007").persistent());
    away.subscribe("news", 1);
    away.disconnect();
    reader.publish(Publish::new("news", "x", 1));

    assert_eq!(broker.column(&["sessions", "--offline"], "clientid"), ids);
    assert_eq!(broker.column(&["sessions", "meter-109"], "clientid"), ids[1090..]);
    assert_eq!(broker.column(&["sessions", "--limit", "1001"], "clientid").len(), 1001);
    wait_for("the message to be queued", || {
        (broker.column(&["sessions", "--queued"], "clientid") == ["meter-0007"]).then_some(())
    });
    assert_eq!(broker.column(&["clients"], "clientid"), ["reader"]);
    assert_eq!(broker.column(&["presence"], "clientid"), ["reader"]);
    assert!(broker.column(&["clients", "nobody"], "clientid").is_empty());

    let table = broker.run(&["sessions", "--offline"]);
    let column = table.find("CONNECTED").unwrap();
    assert_eq!(table.lines().filter(|row| row[column..].starts_with("no ")).count(), ids.len());
    assert_eq!(table.lines().count(), ids.len() + 1);
}

#[test]
fn kick_keeps_the_session_and_delete_session_ends_it() {
    let broker = Broker::start("");
    let pump = Connect::new(5, "pump").persistent();
    let mut client = broker.connect(&pump);
    assert_eq!(broker.run(&["kick", "pump"]), "kicked pump\n");
    client.await_close();
    let mut client = broker.connect(&pump);
    assert!(client.session_present);
    assert_eq!(broker.json(&["delete-session", "pump"])["deleted"], "pump");
    client.await_close();
    broker.refuse(&["delete-session", "pump"]);
    assert!(!broker.connect(&pump).session_present);
}

#[test]
fn each_kind_of_ban_keeps_out_until_it_is_lifted() {
    let broker = Broker::start("");
    let pump = Connect::new(5, "pump").login("plant", "");
    for (kind, value) in [("client-id", "pump"), ("user", "plant"), ("address", "127.0.0.0/8")] {
        let mut client = broker.connect(&pump);
        let said = broker.run(&["ban", kind, value, "--for", "1h", "--reason", "noisy"]);
        assert_says(&said, &["banned", value, "until 2", "(noisy)", "ended 1 connection\n"]);
        client.await_close();
        assert!(Client::try_connect(broker.address(), &pump).is_err());
        assert_says(&broker.run(&["ban", kind, value, "--for", "1m"]), &["stays banned", "unban"]);
        assert_says(&broker.run(&["bans"]), &["KIND", value, "noisy"]);
        let ban = &broker.json(&["bans"])[0];
        let lasts = ban["expires_at"].as_u64().unwrap() - ban["created_at"].as_u64().unwrap();
        assert_eq!(lasts, 3_600_000);
        broker.run(&["unban", ban["kind"].as_str().unwrap(), value]);
        broker.refuse(&["unban", kind, value]);
    }
    assert_says(&broker.refuse(&["ban", "address", "the-attic"]), &["the-attic"]);
    broker.connect(&pump);
}

#[test]
fn flapping_names_both_devices_and_can_be_cleared() {
    let broker = Broker::start("");
    let _holder = broker.share_id("twin");
    assert_says(
        &broker.run(&["flapping"]),
        &["VERDICT", "twin duplicate_id", "127.0.0.1:", ", 127"],
    );
    assert_says(&broker.run(&["why", "twin"]), &["It is flapping. Two devices"]);
    broker.run(&["flapping", "--clear", "twin"]);
    assert!(broker.column(&["flapping"], "clientid").is_empty());
    broker.refuse(&["flapping", "--clear", "twin"]);
}

#[test]
fn status_has_the_counts() {
    let broker = Broker::start("node = 'north'");
    let _clients = [broker.client("a"), broker.client("a")];
    wait_for("the counts", || (broker.json(&["status"])["takeovers"] == 1).then_some(()));
    let rows = ["node north\n", "healthy yes\n", "connections 1\n", "disconnects 1 discarded\n"];
    assert_says(&broker.run(&["status"]), &rows);
}

#[test]
fn reload_names_what_needs_a_restart_and_why_a_file_is_bad() {
    let broker = Broker::start("");
    let file = broker.path("batonmq.toml");
    let settings = fs::read_to_string(&file).unwrap();
    assert_eq!(broker.run(&["reload"]), "reloaded; that ended 0 connections\n");
    fs::write(&file, settings.replace("threads = 3", "threads = 2")).unwrap();
    assert_says(&broker.run(&["reload"]), &["need a restart: threads\n"]);
    fs::write(&file, settings.replace("threads", "treads")).unwrap();
    assert_says(&broker.refuse(&["reload"]), &["line 1", "treads"]);
}

#[test]
fn bridges_are_listed_with_their_state() {
    let far = Broker::start("");
    let url = format!("mqtt://{}", far.address());
    let topic = "topic = [{filter = '#', direction = 'out'}]";
    let near = Broker::start(&format!("[[bridge]]\nname = 'up'\nurls = ['{url}']\n{topic}"));
    wait_for("the bridge", || (near.json(&["bridges"])[0]["connected"] == true).then_some(()));
    assert_says(&near.run(&["bridges"]), &["NAME URL CONNECTED", &format!("up {url} yes")]);
}
