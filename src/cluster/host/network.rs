//! Carries a node's frames over core NATS.

use crate::cluster::nats::Nats;
use crate::cluster::node::Environment;
use crate::model::Now;
use crate::reactor::Clock;
use async_nats::Subject;
use async_nats::connection::State;
use std::cell::Cell;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

pub struct NatsEnvironment {
    nats: Nats,
    clock: Cell<Clock>,
    /// The links' windows bound it.
    outgoing: UnboundedSender<(Subject, Vec<u8>)>,
}

impl NatsEnvironment {
    /// Returns it with the task that publishes its frames.
    pub fn new(nats: &Nats, clock: Clock) -> (Self, impl Future<Output = ()> + use<>) {
        let (outgoing, mut frames) = unbounded_channel::<(Subject, Vec<u8>)>();
        let client = nats.client.clone();
        let publish = async move {
            while let Some((subject, frame)) = frames.recv().await {
                // A frame that is lost here is sent again like any other.
                let _ = client.publish(subject, frame.into()).await;
            }
        };
        (Self { nats: nats.clone(), clock: clock.into(), outgoing }, publish)
    }
}

impl Environment for NatsEnvironment {
    fn now(&self) -> Now {
        let mut clock = self.clock.get();
        let now = clock.read();
        self.clock.set(clock);
        now
    }

    fn is_connected(&self) -> bool {
        self.nats.client.connection_state() == State::Connected
    }

    fn send(&self, node: u32, term: u64, frame: Vec<u8>) {
        let _ = self.outgoing.send((subject_of(&self.nats, node, term), frame));
    }
}

/// Returns the subject of the frames for one term of a node.
pub fn subject_of(nats: &Nats, node: u32, term: u64) -> Subject {
    nats.subject(&format!("node.{node}.{term}"))
}
