//! Deadlines run on while the broker is down.

use super::common::*;
use crate::support::{Connect, Daemon, Publish};

fn expiring(client_id: &str, seconds: u32) -> Connect {
    Connect { clean: false, ..Connect::new(5, client_id) }.with(SESSION_EXPIRY, seconds)
}

#[test]
fn session_expires_while_the_broker_is_down() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        broker.connect(&expiring("brief", 1)).disconnect();
        broker.connect(&expiring("patient", 3600)).disconnect();
        await_logged(&mut broker.client("other"));
        stop_mode.end(&mut broker);
        await_deadline(1);
        broker.launch("threads = 2");

        assert!(!broker.connect(&persistent("brief")).session_present);
        assert!(broker.connect(&persistent("patient")).session_present);
    }
}

#[test]
fn session_that_was_resumed_without_expiry_ends_with_the_broker() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        subscribe_and_leave(broker.address(), "device", "orders", 1);
        let device = broker.connect(&expiring("device", 0));
        assert!(device.session_present);
        stop_mode.restart(&mut broker, 2);
        assert!(!broker.connect(&persistent("device")).session_present);
    }
}

#[test]
fn queued_and_retained_messages_age_while_the_broker_is_down() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::start("");
        subscribe_and_leave(broker.address(), "device", "offers/+", 1);
        let mut shop = broker.client("shop");
        shop.publish(Publish::new("offers/1", "brief", 1).retained().with(MESSAGE_EXPIRY, 1));
        shop.publish(Publish::new("offers/2", "lasting", 1).retained().with(MESSAGE_EXPIRY, 3600));
        stop_mode.end(&mut broker);
        await_deadline(1);
        broker.launch("threads = 2");

        let queued = receive_backlog(&mut resume(broker.address(), "device"));
        for found in [queued, retained_under(broker.address(), "offers/+")] {
            let [message] = &found[..] else { panic!("{found:?}") };
            assert_eq!(message.text(), "lasting");
            assert!((3000..3600).contains(&message.properties.number(MESSAGE_EXPIRY).unwrap()));
        }
    }
}

#[test]
fn expired_retained_message_does_not_uncover_the_one_before() {
    let mut broker = Daemon::start("");
    let mut shop = broker.client("shop");
    shop.publish(Publish::new("offer", "lasting", 1).retained());
    shop.publish(Publish::new("offer", "brief", 1).retained().with(MESSAGE_EXPIRY, 1));
    await_deadline(1);
    StopMode::Kill.restart(&mut broker, 1);
    assert_eq!(retained_under(broker.address(), "offer"), []);
}
