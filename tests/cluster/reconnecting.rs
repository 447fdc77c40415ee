//! A publisher and a subscriber at QoS 2 that come back whenever they are closed, as devices would.

use super::common::*;
use crate::support::TIMEOUT;
use std::io::{ErrorKind, Write};
use std::net::SocketAddr;
use std::time::Duration;

/// It never releases a packet id, so it may repeat any message.
pub struct ReconnectingPublisher {
    node: SocketAddr,
    client: Client,
    sent: u16,
    acknowledged: u16,
}

pub struct ReconnectingSubscriber {
    node: SocketAddr,
    client: Client,
    consumer: Consumer,
}

impl ReconnectingPublisher {
    pub fn on(node: SocketAddr) -> Self {
        Self {
            node,
            client: connect_with_retry(node, &persistent("shop")),
            sent: 0,
            acknowledged: 0,
        }
    }

    /// Sends the next numbers, 1000 bytes each.
    pub fn send(&mut self, count: u16) {
        for id in self.sent + 1..=self.sent + count {
            let order = Publish { id, ..Publish::new("orders", format!("{:<1000}", id - 1), 2) };
            // `settle` finds a connection that is closed.
            let _ = self.client.stream.write_all(&order.encode(5));
        }
        self.sent += count;
    }

    /// Returns once all have had their PUBREC.
    #[track_caller]
    pub fn settle(&mut self) {
        while self.acknowledged < self.sent {
            match self.client.try_next() {
                Some(Packet::Ack { kind: PUBREC, id, code: 0, .. }) => {
                    self.acknowledged += 1;
                    assert_eq!(id, self.acknowledged);
                }
                Some(Packet::Disconnect { .. }) | None => self.move_to(self.node),
                Some(other) => panic!("{other:?}"),
            }
        }
    }

    #[track_caller]
    pub fn move_to(&mut self, node: SocketAddr) {
        self.node = node;
        self.client = resume_with_retry(node, "shop");
        let open = self.sent - self.acknowledged;
        self.sent = self.acknowledged;
        self.send(open);
    }

    /// Expects no PUBREC for much longer than one takes. The connection may be closed.
    #[track_caller]
    pub fn expect_no_acknowledgement(&mut self) {
        let mut first = [0];
        self.client.stream.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
        while self.client.stream.peek(&mut first).is_err_and(|e| e.kind() == ErrorKind::Interrupted)
        {
        }
        assert_ne!(first, [PUBREC]);
        self.client.stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    }
}

impl ReconnectingSubscriber {
    pub fn on(node: SocketAddr) -> Self {
        let mut client = connect_with_retry(node, &persistent("office"));
        client.subscribe("orders", 2);
        Self { node, client, consumer: Consumer::default() }
    }

    #[track_caller]
    pub fn move_to(&mut self, node: SocketAddr) {
        self.node = node;
        self.client = resume_with_retry(node, "office");
    }

    /// Expects each of the publisher's messages once, and in order.
    #[track_caller]
    pub fn expect_all_from(&mut self, shop: &mut ReconnectingPublisher) {
        shop.settle();
        while !self.consumer.read(&mut self.client, shop.sent.into()) {
            self.move_to(self.node);
        }
    }
}
