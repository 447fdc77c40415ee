use super::common::{ImportDir, assert_has, fixture, login};
use super::database::Database;
use crate::support::{Client, Daemon, Publish};
use std::net::TcpListener;

#[test]
fn an_imported_bridge_sends_what_mosquitto_had_queued_and_goes_on_both_ways() {
    // A port where the bridge gets no answer, until the import has another.
    let down = TcpListener::bind("127.0.0.1:0").unwrap();
    let down = (down.local_addr().unwrap(), down);
    let mut dir = ImportDir::new();
    let old = dir.start_mosquitto(&format!(
        "listener PORT 127.0.0.1\nallow_anonymous true\npersistence true\n\
         connection up\naddress {}\nremote_username site\nremote_password secret\n\
         topic # out 1 sensors/ site/\ntopic commands/# in 1\n",
        down.0
    ));
    let mut device = Client::connect(old.address(), &login("device", None));
    for number in 0..30 {
        assert_eq!(device.publish(Publish::new("sensors/t", number.to_string(), 1)), 0);
    }
    old.stop();

    let cloud = ImportDir::new();
    cloud.write_passwords("passwords", &["site", "app"]);
    let remote = cloud.start_mosquitto("listener PORT 127.0.0.1\npassword_file passwords\n");
    let mut app = Client::connect(remote.address(), &login("app", Some("app")));
    app.subscribe("site/#", 1);
    app.publish(Publish::new("commands/open", "now", 1).retained());
    let conf = dir.text("mosquitto.conf");
    dir.write("mosquitto.conf", conf.replace(&down.0.to_string(), &remote.address().to_string()));
    assert_has(&dir.import(&[]), " 30 queued messages");
    dir.launch();

    for number in 0..30 {
        let message = app.receive();
        assert_eq!((&*message.topic, message.text()), ("site/t", &*number.to_string()));
    }
    let mut device = dir.client("device");
    device.subscribe("commands/#", 1);
    assert_eq!(device.receive().text(), "now");
    device.publish(Publish::new("sensors/t", "after", 1));
    assert_eq!(app.receive().text(), "after");
}

#[test]
fn a_bridge_keeps_the_id_that_it_had_under_another_host_name() {
    let mut database = Database::new();
    database.client("local.4f2a9c.up", u32::MAX, 0);
    let dir = ImportDir::with_database(&database.bytes);
    let bridge = "connection up\naddress 127.0.0.1:1\ntopic #\n";
    dir.write("mosquitto.conf", dir.text("mosquitto.conf") + bridge);
    dir.import(&[]);
    assert_eq!(dir.settings()["bridge"][0]["client_id"].as_str(), Some("4f2a9c.up"));
}

#[test]
fn a_trial_has_the_sessions_and_no_bridge_or_retained_message() {
    let dir = ImportDir::with([&fixture("grown.conf")[..], b"persistence true\n"].concat());
    dir.write("mosquitto.db", fixture("2.0.20.db"));
    let report = dir.import(&["--trial"]);
    for row in ["connection: --trial leaves it out", " 5 sessions", " 0 retained"] {
        assert_has(&report, row);
    }
    assert!(!dir.settings().contains_key("bridge"));
}

#[test]
fn an_unreleased_qos_2_message_crosses_the_bridge_and_a_topic_edited_out_is_left() {
    let mut database = Database::new();
    database.message(1, "sensors/t", b"unreleased", 0);
    for id in ["local.site", "pump"] {
        database.client(id, u32::MAX, 0);
    }
    // From the client, at QoS 2, waiting for PUBREL.
    database.chunk(3, &[&1u64.to_le_bytes(), &[0, 1, 0, 4, 2, 7, 0, 0], b"pump"]);
    let mut dir = ImportDir::with_database(&database.bytes);
    let remote = Daemon::start("");
    let mut app = remote.client("app");
    app.subscribe("site/#", 1);
    let bridge = format!(
        "connection up\naddress {}\nremote_clientid site\n\
         topic # out 1 sensors/ site/\ntopic old out 1\n",
        remote.address()
    );
    dir.write("mosquitto.conf", dir.text("mosquitto.conf") + &bridge);
    dir.import(&[]);
    dir.write("imported.toml", dir.text("imported.toml").replace("\"old\"", "\"new\""));
    dir.launch();
    assert_eq!(app.receive().text(), "unreleased");
    let no_subscribers = 0x10;
    assert_eq!(dir.client("c").publish(Publish::new("old", "", 1)), no_subscribers);
}
