//! Helpers that the tests of this area share.

pub use super::busy_session::BusySession;
pub use super::consumer::Consumer;
pub use super::nodes::{Cluster, Node};
pub use super::reconnecting::{ReconnectingPublisher, ReconnectingSubscriber};
pub use crate::durability::common::{
    StopMode, await_logged, expect_numbers, number_of, persistent, publish_numbers,
    receive_backlog, receive_backlog_texts, resume, retained_texts, retained_under,
};
pub use crate::protocol::common::*;

use std::io::Write;
use std::net::SocketAddr;

impl Node {
    /// Follows the topic `status`, and the presence events of the client `device`.
    #[track_caller]
    pub fn watcher(&self) -> Client {
        let mut watcher = self.client("");
        let filters = [("status", 1), ("$SYS/brokers/+/clients/device/+", 1)];
        assert_eq!(watcher.subscribe_all(&filters, &Properties::default()), [1, 1]);
        watcher
    }

    /// Returns once a new subscription is sent these retained payloads, in the order of their
    /// topics.
    #[track_caller]
    pub fn await_retained(&self, filter: &str, texts: &[impl AsRef<str>]) {
        let texts: Vec<_> = texts.iter().map(AsRef::as_ref).collect();
        wait_for(&format!("{filter} to hold {:?}", &texts[..texts.len().min(5)]), || {
            connect_with_retry(self.address(), &Connect::new(5, "")).disconnect();
            (retained_texts(self.address(), filter) == texts).then_some(())
        });
    }
}

/// Connects, and retries for as long as the node refuses, as a device would.
#[track_caller]
pub fn connect_with_retry(node: SocketAddr, connect: &Connect) -> Client {
    wait_for("a node to admit a client", || {
        let mut client = Client::open(node, connect.version);
        client.stream.write_all(&connect.encode()).ok()?;
        match client.try_next()? {
            Packet::ConnAck { code: 0, session_present, .. } => {
                client.session_present = session_present;
                Some(client)
            }
            // Server unavailable, and Server busy.
            Packet::ConnAck { code: 0x88 | 0x89, .. } => None,
            other => panic!("{other:?}"),
        }
    })
}

#[track_caller]
pub fn resume_with_retry(node: SocketAddr, client_id: &str) -> Client {
    let client = connect_with_retry(node, &persistent(client_id));
    assert!(client.session_present, "the session of {client_id} is gone");
    client
}

/// Asserts that each watcher receives these events next.
#[track_caller]
pub fn expect_events(watchers: &mut [Client], events: &[&str]) {
    for (at, watcher) in watchers.iter_mut().enumerate() {
        for (step, line) in events.iter().enumerate() {
            assert_eq!(
                watcher.presence_events(1),
                [*line],
                "step {step} of {events:?}, for watcher {at}"
            );
        }
    }
}

/// Returns the CONNECT of `device`, whose will is a retained `offline` on the topic `status`.
pub fn device_with_status() -> Connect {
    Connect::new(5, "device").will(Publish::new("status", "offline", 1).retained())
}

/// Returns a payload that takes its full size in a node's log.
pub fn incompressible(length: usize) -> Vec<u8> {
    let mut payload = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut payload);
    payload
}
