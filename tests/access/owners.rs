//! Whose session it is.

use super::common::*;
use crate::support::{Client, Connect, Daemon, Publish, Signal};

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
            assert_eq!(connack_code(daemon.address(), &other), NOT_AUTHORIZED);
            assert_eq!(connack_code(daemon.address(), &other.persistent()), NOT_AUTHORIZED);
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
        assert_eq!(connack_code(daemon.address(), &user("ann", "device")), NOT_AUTHORIZED);
        assert!(daemon.connect(&user("bob", "device").persistent()).session_present);
    }
}

#[test]
fn a_client_id_is_free_once_its_session_has_ended() {
    let mut daemon = with_users();
    daemon.launch(PASSWORDS);
    let ann = daemon.connect(&user("ann", "device"));
    assert_eq!(connack_code(daemon.address(), &user("bob", "device")), NOT_AUTHORIZED);
    ann.disconnect();
    assert_eq!(connack_code(daemon.address(), &user("bob", "device")), 0);
}

#[test]
fn a_name_that_nothing_checked_neither_owns_nor_claims_a_session() {
    let mut daemon = with_users();
    let open = "allow_anonymous = true\nauth.link = []";
    daemon.launch(&format!("{PASSWORDS}{LISTENER}{LISTENER}{open}"));
    let mut unchecked = Client::connect(daemon.addresses[1], &user("bob", "device"));

    let _ann = daemon.connect(&user("ann", "device"));
    assert_eq!(unchecked.await_close(), Some(TAKEN_OVER));
    assert_eq!(connack_code(daemon.addresses[1], &user("ann", "device")), NOT_AUTHORIZED);
}

#[test]
fn a_listener_can_refuse_the_newcomer_instead_of_taking_over() {
    let daemon = Daemon::start(&format!("{LISTENER}refuse_takeover = true"));
    let connect = Connect::new(5, "device").persistent();
    let mut first = daemon.connect(&connect);

    assert_eq!(connack_code(daemon.address(), &connect), BAD_ID);
    assert_eq!(connack_code(daemon.address(), &Connect::new(4, "device")), 2);
    assert!(first.ping().is_empty());

    first.disconnect();
    assert!(daemon.connect(&connect).session_present);
}

/// Leaves a session that has a subscription and a message.
fn leave_session(daemon: &Daemon, connect: Connect) {
    let mut client = daemon.connect(&connect.persistent());
    client.subscribe("t", 1);
    client.publish(Publish::new("t", "private", 1));
    client.disconnect();
}

#[track_caller]
fn assert_starts_empty(daemon: &Daemon, connect: Connect) {
    let mut client = daemon.connect(&connect.persistent());
    assert!(!client.session_present);
    assert_eq!(client.publish(Publish::new("t", "", 1)), NO_SUBSCRIBERS);
    assert!(client.ping().is_empty());
}

#[test]
fn a_user_who_is_gone_from_the_password_file_does_not_lock_a_client_id() {
    let config = format!("allow_anonymous = true\n{PASSWORDS}");
    for (restarts, mut daemon) in [false, true, true].into_iter().zip(anns_sessions("")) {
        run(&daemon, "passwd -D passwords ann");
        if restarts {
            daemon.kill();
            daemon.launch(&config);
        } else {
            daemon.signal(Signal::HUP);
            daemon.await_log("reloaded");
        }
        assert_starts_empty(&daemon, user("bob", "device"));
    }
}

#[test]
fn a_credential_that_is_removed_or_tied_to_another_id_does_not_lock_a_client_id() {
    let mut daemon = Daemon::prepare();
    for name in ["ann", "bob", "eve"] {
        add_credential(&daemon, name, "");
    }
    daemon.launch("");
    for (name, change) in [("ann", "remove ann"), ("eve", "set eve --client-id elsewhere")] {
        leave_session(&daemon, user(name, name));
        assert_eq!(connack_code(daemon.address(), &user("bob", name)), NOT_AUTHORIZED);
        run(&daemon, &format!("credentials {change}"));
        assert_starts_empty(&daemon, user("bob", name));
    }
}

#[test]
fn a_user_always_gets_the_client_id_that_is_its_name() {
    let mut daemon = with_users();
    daemon.launch(PASSWORDS);
    leave_session(&daemon, user("bob", "ann"));
    assert_starts_empty(&daemon, user("ann", "ann"));
    assert_eq!(connack_code(daemon.address(), &user("bob", "ann")), NOT_AUTHORIZED);
}

#[test]
fn a_user_of_another_listener_still_has_its_session() {
    let mut daemon = with_users();
    add_credential(&daemon, "pump", "");
    let own = "auth.link = [{ type = 'password_file', path = 'passwords' }]";
    daemon.launch(&format!("{LISTENER}{LISTENER}{own}"));
    leave_session(&daemon, user("pump", "device"));
    assert_eq!(connack_code(daemon.addresses[1], &user("bob", "device")), NOT_AUTHORIZED);
}

#[test]
fn without_any_authenticator_a_session_is_resumed_only_under_its_users_name() {
    let [mut first, mut second, _] = anns_sessions("");
    for daemon in [&mut first, &mut second] {
        daemon.stop();
        daemon.launch("");
    }
    assert_eq!(first.connect(&user("ann", "device").persistent()).receive().text(), "for ann");
    assert_starts_empty(&second, user("bob", "device"));
}

#[test]
fn a_credential_for_a_client_id_always_gets_it_and_inherits_nothing() {
    let guarded = format!(
        "flapping = {{ policy = 'keep_incumbent', connections = 2 }}\n{LISTENER}refuse_takeover = true"
    );
    for config in ["", &guarded] {
        let mut daemon = Daemon::prepare();
        add_credential(&daemon, "pump", "--client-id pump-7");
        add_credential(&daemon, "reader", "");
        daemon.launch(config);
        leave_session(&daemon, user("reader", "pump-7"));
        let mut reader = daemon.connect(&user("reader", "pump-7").persistent());

        assert_starts_empty(&daemon, user("pump", "pump-7"));
        assert_eq!(reader.await_close(), Some(TAKEN_OVER));
        assert_eq!(connack_code(daemon.address(), &user("reader", "pump-7")), NOT_AUTHORIZED);
    }
}

#[test]
fn a_bound_login_does_not_take_over_from_itself_where_takeovers_are_refused() {
    let mut daemon = Daemon::prepare();
    add_credential(&daemon, "pump", "--client-id pump-7");
    daemon.launch(&format!("{LISTENER}refuse_takeover = true"));
    let _first = daemon.connect(&user("pump", "pump-7"));
    assert_eq!(connack_code(daemon.address(), &user("pump", "pump-7")), BAD_ID);
}

#[test]
fn in_mode_all_a_user_is_gone_once_one_link_lacks_it() {
    let mut daemon = with_users();
    for name in ["ann", "bob"] {
        add_credential(&daemon, name, "");
    }
    daemon.launch(&format!("auth.mode = 'all'\n{PASSWORDS}[[auth.link]]\ntype = 'credentials'"));
    leave_session(&daemon, user("ann", "device"));
    assert_eq!(connack_code(daemon.address(), &user("bob", "device")), NOT_AUTHORIZED);
    run(&daemon, "credentials remove ann");
    assert_starts_empty(&daemon, user("bob", "device"));
}
