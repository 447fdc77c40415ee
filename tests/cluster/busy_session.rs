use super::common::*;

/// A session that has something of all that a session can hold.
#[derive(Clone, Debug, PartialEq)]
pub struct BusySession {
    name: String,
    /// The packet id of a QoS 2 message for which it has sent PUBREC.
    received: u16,
    unacknowledged: [Publish; 2],
    /// One of its own, for which it has had PUBREC.
    unreleased: Publish,
}

impl BusySession {
    /// Returns it with its connection to `home`. The messages for it come from `other`.
    pub fn build(name: &str, home: &Daemon, other: &Daemon) -> (Self, Client) {
        let orders = format!("{name}/orders");
        let reports = format!("{name}/reports");
        other.create_offline_session(&persistent(&format!("{name}-office")), &reports, 2);
        let mut device = home.connect(&persistent(name).with(RECEIVE_MAXIMUM, 3));
        let id = Properties::default().with_number(SUBSCRIPTION_ID, 300);
        device.subscribe_all(&[(&orders, 2 | NO_LOCAL), (&format!("{name}/left"), 1)], &id);
        device.unsubscribe(&[&format!("{name}/left")]);

        let mut shop = other.client("");
        shop.publish_to(&orders, "done", 2);
        assert_eq!(device.texts(1), ["done"]);
        for (text, qos) in [("received", 2), ("first", 1), ("second", 2), ("queued", 1)] {
            shop.publish_to(&orders, text, qos);
        }
        let received = device.next_publish().id;
        let unacknowledged = [device.next_publish(), device.next_publish()];
        device.send(wire::ack(PUBREC, received));
        device.await_ack(PUBREL, received);

        let unreleased = Publish { id: 700, ..Publish::new(&reports, "unreleased", 2) };
        device.send(unreleased.encode(5));
        device.await_ack(PUBREC, 700);
        await_logged(&mut device);
        (Self { name: name.into(), received, unacknowledged, unreleased }, device)
    }

    /// Returns what `build` returned when a fixture was written.
    pub fn as_built(name: &str) -> Self {
        let sent = |text, qos, id| {
            let order = Publish::new(&format!("{name}/orders"), text, qos);
            Publish { id, ..order.with(SUBSCRIPTION_ID, 300) }
        };
        let unreleased =
            Publish { id: 700, ..Publish::new(&format!("{name}/reports"), "unreleased", 2) };
        let unacknowledged = [sent("first", 1, 3), sent("second", 2, 4)];
        Self { name: name.into(), received: 2, unacknowledged, unreleased }
    }

    /// Resumes it, and expects all that it held, and then the orders that were published `since`.
    #[track_caller]
    pub fn expect_on(self, node: &Daemon, since: &[&str]) {
        let name = &self.name;
        let orders = format!("{}/orders", self.name);
        let mut device = resume_with_retry(node.address(), name);
        let first = device.next();
        assert!(
            matches!(first, Packet::Ack { kind: PUBREL, id, .. } if id == self.received),
            "{first:?}"
        );
        device.send(wire::ack(PUBCOMP, self.received));
        for sent in self.unacknowledged {
            assert_eq!(device.receive(), Publish { dup: true, ..sent });
        }
        assert_eq!(device.texts(1 + since.len()), [&["queued"], since].concat());

        device.send(Publish { dup: true, ..self.unreleased.clone() }.encode(5));
        assert_eq!(device.await_ack(PUBREC, 700), 0);
        device.send(wire::ack(PUBREL, 700));
        assert_eq!(device.await_ack(PUBCOMP, 700), 0);
        device.publish_to(&self.unreleased.topic, "next", 2);
        let mut office = resume(node.address(), &format!("{name}-office"));
        assert_eq!(office.texts(2), ["unreleased", "next"]);

        device.publish_to(&orders, "its own", 1);
        office.publish_to(&format!("{name}/left"), "unsubscribed", 1);
        office.publish_to(&orders, "new", 2);
        let new = device.receive();
        assert_eq!((new.text(), new.qos), ("new", 2));
        assert_eq!(new.properties.numbers(SUBSCRIPTION_ID), [300]);
    }
}
