//! What an embedding program's rules may do while they are asked.

use super::common::*;
use crate::support::Publish;
use batonmq::{Authorizer, Identity, Permissions, QoS};
use std::sync::Arc;

/// Allows all, and reads the counts each time.
#[derive(Clone)]
struct Curious(BrokerSlot);

impl Curious {
    fn look(&self) -> bool {
        self.0.broker().stats().connections > 0
    }
}

impl Authorizer for Curious {
    fn permissions(&self, _: &Identity<'_>) -> Arc<dyn Permissions> {
        Arc::new(self.clone())
    }
}

impl Permissions for Curious {
    fn may_publish(&self, _: &str) -> bool {
        self.look()
    }

    fn may_subscribe(&self, _: &str) -> bool {
        self.look()
    }

    fn may_receive(&self, _: &str) -> bool {
        // Long enough for a writer to queue up for the retained messages, were they locked.
        (0..100).all(|_| self.look())
    }
}

#[test]
fn rules_can_read_the_counts_during_a_retained_replay_while_others_retain() {
    let own = BrokerSlot::default();
    let broker = own.start(builder("").authorizer(Curious(own.clone())));
    for number in 0..200 {
        let kept = message(&format!("t/{number}"), "kept", QoS::AtLeastOnce);
        broker.publish(&kept.with_retain(true)).unwrap();
    }
    let mut writers: Vec<_> = (0..6).map(|number| client(&broker, &format!("w{number}"))).collect();
    let mut reader = client(&broker, "reader");
    let writes = Publish::new("other", "new", 0).retained().encode(5).repeat(2000);
    for writer in writers.iter_mut() {
        writer.send(writes.clone());
    }
    reader.subscribe("t/#", 0);
    for _ in 0..200 {
        assert_eq!(reader.receive().text(), "kept");
    }
}
