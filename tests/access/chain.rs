//! The chain, with links of an embedding program.

use super::common::*;
use crate::support::{Client, Connect, Packet, Publish, TIMEOUT};
use batonmq::{Authorizer, Broker, Denial, Grant, Identity, Permissions, Verdict};
use crossbeam_channel::{Receiver, Sender, unbounded};
use std::sync::Arc;

/// Two links, which each do what their letter of the password says.
fn scripted(config: &str) -> Embedded {
    let nth = |at: usize| {
        link(move |login| match login.password.map(|script| script[at]) {
            Some(b'y') => Verdict::Allow(Grant::for_user("ann")),
            Some(b'b') => Verdict::Allow(Grant::for_user("bob")),
            Some(b'x') => {
                let mut expired = Grant::for_user("ann");
                expired.expires_at = Some(std::time::UNIX_EPOCH);
                Verdict::Allow(expired)
            }
            Some(b'n') => Verdict::Deny(Denial::Banned),
            Some(b'!') => panic!("a link fails on purpose"),
            _ => Verdict::Abstain,
        })
    };
    Embedded::start(Broker::builder().authenticator(nth(0)).authenticator(nth(1)), config)
}

fn script(letters: &str) -> Connect {
    Connect::new(5, "device").login("someone", letters)
}

/// A broker that admits everyone, but holds the login of the user `slow` until it is released.
struct Held {
    release: Sender<()>,
    entered: Receiver<()>,
    broker: Embedded,
}

impl Held {
    fn start(config: &str) -> Self {
        let (enter, entered) = unbounded();
        let (release, released) = unbounded();
        let hold = link(move |login| {
            if login.username == Some("slow") {
                let _ = enter.send(());
                let _ = released.recv();
            }
            Verdict::Allow(Grant::default())
        });
        let broker = Embedded::start(Broker::builder().authenticator(hold), config);
        Self { release, entered, broker }
    }

    fn begin(&self, connect: &Connect) -> Client {
        let mut client = Client::open(self.broker.address, 5);
        client.send(connect.encode());
        client
    }

    fn park(&self, connect: Connect) -> Client {
        let client = self.begin(&connect.login("slow", ""));
        self.entered.recv_timeout(TIMEOUT).unwrap();
        client
    }
}

const LONG_TIMEOUT: &str = "auth.timeout = '5m'\n";

#[track_caller]
fn connack(client: &mut Client) -> u8 {
    let Packet::ConnAck { code, .. } = client.next() else { panic!("it is no CONNACK") };
    code
}

#[test]
fn mode_any_stops_at_the_first_allow_or_denial() {
    let broker = scripted("");
    for (letters, code) in [
        ("y-", 0),
        ("-y", 0),
        ("yn", 0),
        ("y!", 0),
        ("ny", BANNED),
        ("-n", BANNED),
        ("--", BAD_LOGIN),
    ] {
        assert_eq!(connack_code(broker.address, &script(letters)), code, "{letters}");
    }
}

#[test]
fn mode_all_needs_every_link_to_allow_the_same_user() {
    let broker = scripted("auth.mode = 'all'");
    for (letters, code) in
        [("yy", 0), ("y-", BAD_LOGIN), ("-y", BAD_LOGIN), ("yn", BANNED), ("yb", NOT_AUTHORIZED)]
    {
        assert_eq!(connack_code(broker.address, &script(letters)), code, "{letters}");
    }
}

#[test]
fn a_panicking_link_refuses_its_client_and_spares_its_worker() {
    let broker = scripted("hooks.workers = 1");
    assert_eq!(connack_code(broker.address, &script("!y")), HOOK_FAILED);
    assert_eq!(connack_code(broker.address, &script("y-")), 0);
}

#[test]
fn older_versions_are_refused_with_their_own_codes() {
    let broker = scripted("");
    for version in [3, 4] {
        for (letters, code) in [("--", 4), ("n-", 5), ("!-", 3)] {
            let connect = Connect { version, ..script(letters) };
            assert_eq!(connack_code(broker.address, &connect), code, "{letters}");
        }
    }
}

#[test]
fn a_refused_connect_evicts_nobody_and_fires_no_will() {
    let broker = scripted("");
    let mut watcher = broker.connect(&Connect::new(5, "watcher").login("ann", "y-"));
    watcher.subscribe("status", 1);
    let mut device = broker.connect(&script("y-").will(Publish::new("status", "gone", 1)));

    for letters in ["--", "n-", "!-", "b-", "x-"] {
        let rival = script(letters).will(Publish::new("status", "refused", 1));
        assert_ne!(connack_code(broker.address, &rival), 0, "{letters}");
    }

    device.publish(Publish::new("status", "still here", 1));
    assert_eq!(watcher.receive().text(), "still here");
}

#[test]
fn packets_behind_a_refused_connect_are_not_handled() {
    let broker = scripted("");
    let mut watcher = broker.connect(&Connect::new(5, "watcher").login("ann", "y-"));
    watcher.subscribe("t", 0);

    let mut eager = Client::open(broker.address, 5);
    eager.send([script("--").encode(), Publish::new("t", "early", 0).encode(5)].concat());
    assert_eq!(connack(&mut eager), BAD_LOGIN);
    assert_eq!(eager.try_next(), None);

    watcher.publish(Publish::new("t", "fence", 0));
    assert_eq!(watcher.receive().text(), "fence");
}

#[test]
fn a_slow_login_parks_only_its_own_connection() {
    let held = Held::start(LONG_TIMEOUT);
    let mut slow = held.park(Connect::new(5, "slow"));
    slow.send(Publish::new("t", "sent while parked", 0).encode(5));

    let mut others: Vec<_> =
        (0..12).map(|n| held.broker.connect(&Connect::new(5, &format!("other-{n}")))).collect();
    others[0].subscribe("t", 0);

    held.release.send(()).unwrap();
    assert_eq!(connack(&mut slow), 0);
    assert_eq!(others[0].receive().text(), "sent while parked");
}

#[test]
fn a_login_that_outlasts_the_timeout_is_refused() {
    let held = Held::start("auth.timeout = '100ms'");
    let mut slow = held.begin(&Connect::new(5, "slow").login("slow", ""));
    assert_eq!(connack(&mut slow), HOOK_FAILED);
    assert_eq!(slow.try_next(), None);
}

#[test]
fn a_full_pool_refuses_as_busy_and_recovers() {
    let held = Held::start(&format!("{LONG_TIMEOUT}hooks = {{ workers = 1, queue = 1 }}"));
    let mut slow = held.park(Connect::new(5, "slow"));
    let (answer, answers) = unbounded();

    std::thread::scope(|scope| {
        // Each of the three shards may see the queue empty at the same moment.
        for n in 0..4 {
            let answer = &answer;
            let address = held.broker.address;
            scope.spawn(move || {
                answer.send(connack_code(address, &Connect::new(5, &format!("c{n}"))))
            });
        }
        assert_eq!(answers.recv_timeout(TIMEOUT), Ok(BUSY));
        held.release.send(()).unwrap();
    });

    assert!(answers.try_iter().any(|code| code == 0), "the queued login is served");
    assert_eq!(connack(&mut slow), 0);
}

#[test]
fn an_earlier_slow_login_loses_to_a_later_one() {
    let held = Held::start(LONG_TIMEOUT);
    let mut earlier = held.park(Connect::new(5, "device"));
    let mut later = held.broker.connect(&Connect::new(5, "device"));

    held.release.send(()).unwrap();
    assert_eq!(connack(&mut earlier), BUSY);
    assert!(later.ping().is_empty());
}

#[test]
fn an_earlier_slow_login_loses_even_when_the_later_one_has_left() {
    let held = Held::start(LONG_TIMEOUT);
    let mut earlier = held.park(Connect::new(5, "device"));
    held.broker.connect(&Connect::new(5, "device")).disconnect();

    held.release.send(()).unwrap();
    assert_eq!(connack(&mut earlier), BUSY);
}

/// Allows all but one topic, and panics at the topic or the client id `panic`.
#[derive(Clone)]
struct AllBut(&'static str);

impl Authorizer for AllBut {
    fn permissions(&self, client: &Identity<'_>) -> Arc<dyn Permissions> {
        assert_ne!(client.client_id, "panic", "an authorizer fails on purpose");
        Arc::new(self.clone())
    }
}

impl Permissions for AllBut {
    fn may_publish(&self, topic: &str) -> bool {
        assert_ne!(topic, "panic", "a rule fails on purpose");
        topic != self.0
    }

    fn may_subscribe(&self, filter: &str) -> bool {
        self.may_publish(filter)
    }

    fn may_receive(&self, topic: &str) -> bool {
        self.may_publish(topic)
    }
}

#[test]
fn a_grant_and_every_authorizer_have_to_agree_and_a_panic_is_a_no() {
    let granting = link(|_| {
        let mut grant = Grant::default();
        grant.permissions = Some(Arc::new(AllBut("a")));
        Verdict::Allow(grant)
    });
    let builder = Broker::builder().authenticator(granting);
    let broker = Embedded::start(builder.authorizer(AllBut("b")).authorizer(AllBut("c")), "");
    let mut client = broker.connect(&Connect::new(5, "client"));

    for topic in ["a", "b", "c", "panic"] {
        assert!(!may_publish(&mut client, topic), "{topic}");
        assert_eq!(client.subscribe(topic, 0), NOT_AUTHORIZED, "{topic}");
    }
    assert!(may_publish(&mut client, "d"));
    assert_eq!(connack_code(broker.address, &Connect::new(5, "panic")), HOOK_FAILED);
}
