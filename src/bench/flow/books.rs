//! What a flow has sent, and the checks on what comes back.

use super::Messages;
use super::ledger::Ledger;
use super::topics::Topics;
use crate::bench::event::{Delivery, Event};
use crate::bench::report::histogram;
use crate::bench::stamp::{Stamp, Stamper};
use crate::bench::{Outcome, Run};
use crate::codec::QoS;
use hdrhistogram::Histogram;

pub struct Books {
    pub ledger: Ledger,
    pub topics: Topics,
    pub latency_ns: Histogram<u64>,
    /// Earlier messages only warm up.
    pub measured_from_ns: u64,
    pub stamper: Stamper,
    /// `None` where a bridge may lower it.
    qos: Option<QoS>,
    pub publishers: Vec<Publisher>,
    /// The publishers that may be able to send more.
    pub stirred: Vec<u32>,
    pub sent: u64,
    pub unacknowledged: u64,
}

#[derive(Clone, Default)]
pub struct Publisher {
    pub sent: u64,
    pub is_stirred: bool,
}

impl Books {
    pub fn new(run: &Run, messages: &Messages) -> Self {
        let publishers = messages.shape.publishers();
        Self {
            ledger: Ledger::new(messages.shape),
            topics: Topics::new(&run.prefix, publishers, messages.topics),
            latency_ns: histogram(),
            measured_from_ns: 0,
            stamper: Stamper::new(run.nonce, messages.payload_bytes),
            qos: messages.subscribe_at.is_none().then_some(messages.qos),
            publishers: vec![Publisher::default(); publishers as usize],
            stirred: Vec::new(),
            sent: 0,
            unacknowledged: 0,
        }
    }

    #[inline]
    pub fn note(&mut self, slot: usize, event: Event) -> Outcome {
        match (event, slot.checked_sub(self.publishers.len())) {
            (Event::Delivery(delivery), Some(subscriber)) => {
                self.check(subscriber as u32, delivery)
            }
            (Event::Acknowledged, None) => {
                self.unacknowledged -= 1;
                self.stir(slot as u32);
                Ok(())
            }
            (event, _) => Event::nothing_delivered(slot, event),
        }
    }

    #[inline]
    fn check(&mut self, subscriber: u32, delivery: Delivery) -> Outcome {
        let was_sent = |stamp: &Stamp| {
            self.publishers.get(stamp.sender as usize).is_some_and(|from| stamp.number < from.sent)
        };
        let Some(stamp) = self.stamper.read(delivery.payload).filter(was_sent) else {
            return Err(delivery.corrupt("payload"));
        };
        if delivery.topic != self.topics.of(stamp.sender, stamp.number) {
            return Err(delivery.corrupt("topic"));
        }
        if delivery.retain || self.qos.is_some_and(|qos| qos != delivery.qos) {
            return Err(delivery.corrupt("QoS or retain flag"));
        }
        self.ledger.record(subscriber, stamp.sender, stamp.number)?;
        if stamp.time_ns >= self.measured_from_ns {
            self.latency_ns.saturating_record(delivery.at_ns.saturating_sub(stamp.time_ns));
        }
        self.stir(stamp.sender);
        Ok(())
    }

    #[inline]
    pub fn stir(&mut self, publisher: u32) {
        if !std::mem::replace(&mut self.publishers[publisher as usize].is_stirred, true) {
            self.stirred.push(publisher);
        }
    }

    pub fn describe_loss(&self, owed: u64) -> String {
        let example = (0..).zip(&self.publishers).find_map(|(publisher, state)| {
            let number = self.ledger.first_missing(publisher);
            (number < state.sent)
                .then(|| format!(", such as message {number} of publisher {publisher}"))
        });
        let missing = owed - self.ledger.deliveries;
        format!("lost: {missing} of {owed} deliveries{}", example.unwrap_or_default())
    }
}
