//! Whose session it is.

use crate::common::*;
use crate::support::{Client, Connect, Daemon, Publish};

/// Ann's session `device` holds one message. Each entry is a way for it to get to the test.
fn anns_sessions(policy: &str) -> [Daemon; 3] {
    let config = format!("allow_anonymous = true\n[auth]\n{policy}\n{PASSWORDS}");
    [None, Some(Daemon::stop as fn(&mut Daemon)), Some(Daemon::kill)].map(|end| {
        let mut daemon = with_users();
        daemon.launch(&config);
        let mut ann = daemon.connect(&user("ann", "device").persistent());
        ann.subscribe("t", 1);
        ann.publish(Publish::new("t", "for ann", 1));
        ann.disconnect();
        if let Some(end) = end {
            end(&mut daemon);
            daemon.launch(&config);
        }
        daemon
    })
}

#[test]
fn by_default_nobody_else_resumes_or_discards_a_users_session() {
    for daemon in anns_sessions("") {
        for other in [user("bob", "device"), Connect::new(5, "device")] {
            assert_eq!(verdict(daemon.address(), &other), NOT_AUTHORIZED);
            assert_eq!(verdict(daemon.address(), &other.persistent()), NOT_AUTHORIZED);
        }
        let mut ann = daemon.connect(&user("ann", "device").persistent());
        assert_eq!(ann.receive().text(), "for ann");
    }
}

#[test]
fn replace_gives_another_user_an_empty_session() {
    for daemon in anns_sessions("other_user = 'replace'") {
        let mut bob = daemon.connect(&user("bob", "device").persistent());
        assert!(!bob.session_present);
        assert_eq!(bob.publish(Publish::new("t", "", 1)), NO_SUBSCRIBERS);
        assert!(bob.ping().is_empty());
    }
}

#[test]
fn hand_over_gives_another_user_the_session_for_good() {
    for mut daemon in anns_sessions("other_user = 'hand_over'") {
        let mut bob = daemon.connect(&user("bob", "device").persistent());
        assert_eq!(bob.receive().text(), "for ann");
        daemon.kill();

        daemon.launch(PASSWORDS);
        assert_eq!(verdict(daemon.address(), &user("ann", "device")), NOT_AUTHORIZED);
        assert!(daemon.connect(&user("bob", "device").persistent()).session_present);
    }
}

#[test]
fn a_client_id_is_free_once_its_session_has_ended() {
    let mut daemon = with_users();
    daemon.launch(PASSWORDS);
    let ann = daemon.connect(&user("ann", "device"));
    assert_eq!(verdict(daemon.address(), &user("bob", "device")), NOT_AUTHORIZED);
    ann.disconnect();
    assert_eq!(verdict(daemon.address(), &user("bob", "device")), 0);
}

#[test]
fn a_name_that_nothing_checked_neither_owns_nor_claims_a_session() {
    let mut daemon = with_users();
    let open = "allow_anonymous = true\nauth.link = []";
    daemon.launch(&format!("{PASSWORDS}{LISTENER}{LISTENER}{open}"));
    let mut unchecked = Client::connect(daemon.addresses[1], &user("bob", "device"));

    let _ann = daemon.connect(&user("ann", "device"));
    assert_eq!(unchecked.await_close(), Some(TAKEN_OVER));
    assert_eq!(verdict(daemon.addresses[1], &user("ann", "device")), NOT_AUTHORIZED);
}

#[test]
fn a_listener_can_refuse_the_newcomer_instead_of_taking_over() {
    let daemon = Daemon::start(&format!("{LISTENER}refuse_takeover = true"));
    let connect = Connect::new(5, "device").persistent();
    let mut first = daemon.connect(&connect);

    assert_eq!(verdict(daemon.address(), &connect), BAD_ID);
    assert_eq!(verdict(daemon.address(), &Connect::new(4, "device")), 2);
    assert!(first.ping().is_empty());

    first.disconnect();
    assert!(daemon.connect(&connect).session_present);
}
