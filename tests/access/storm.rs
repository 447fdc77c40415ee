use super::common::*;
use crate::support::{Client, Connect, Publish};
use batonmq::{Broker, Denial, Grant, Verdict};
use std::thread;
use std::time::Duration;

const RIVALS: u64 = 6;
const ROUNDS: usize = 60;

#[test]
fn presence_keeps_its_order_in_a_storm_of_slow_refused_and_panicking_logins() {
    let moody = link(|login| match login.username {
        Some("refused") => Verdict::Deny(Denial::NotAuthorized),
        // Unlike `panic!`, this prints nothing.
        Some("panics") => std::panic::resume_unwind(Box::new(())),
        name => {
            thread::sleep(Duration::from_millis(if name == Some("slow") { 5 } else { 0 }));
            Verdict::Allow(Grant::for_user("fleet"))
        }
    });
    let broker = Embedded::start(Broker::builder().authenticator(moody), "auth.timeout = '1m'");
    let mut watcher = broker.connect(&Connect::new(5, "watcher"));
    watcher.subscribe("$SYS/brokers/+/clients/device/+", 1);
    watcher.subscribe("will", 1);

    let address = broker.address;
    let rival = move |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let attempts = (0..ROUNDS).filter_map(|_| {
            let name = ["quick", "slow", "refused", "panics"][rng.usize(..4)];
            let connect = Connect::new(5, "device").will(Publish::new("will", name, 1));
            Client::try_connect(address, &connect.login(name, "")).ok()
        });
        // They stay open until this rival is done, so most of them end by takeover.
        let open: Vec<_> = attempts.collect();
        open.len()
    };
    let rivals: Vec<_> = (0..RIVALS).map(|seed| thread::spawn(move || rival(seed))).collect();
    let admitted: usize = rivals.into_iter().map(|rival| rival.join().unwrap()).sum();
    assert!(admitted > 0);

    let mut last_epoch = 0;
    for _ in 0..admitted {
        let connected = watcher.receive();
        let will = watcher.receive();
        let ended = watcher.receive();
        assert!(connected.topic.ends_with("/connected"), "{connected:?}");
        assert!(["quick", "slow"].contains(&will.text()), "{will:?}");
        assert!(ended.topic.ends_with("/disconnected"), "{ended:?}");
        let epoch = connected.json()["epoch"].as_u64().unwrap();
        assert!(epoch > last_epoch);
        assert_eq!(ended.json()["epoch"], epoch);
        last_epoch = epoch;
    }
    broker.connect(&Connect::new(5, "device").login("last", ""));
    assert!(watcher.receive().topic.ends_with("/connected"));
}
