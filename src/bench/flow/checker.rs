//! Counts what a flow has sent, and checks what its subscribers receive.

use super::TrafficSpec;
use super::sequence::SequenceChecker;
use super::topics::Topics;
use crate::bench::event::{PoolEvent, ReceivedMessage};
use crate::bench::payload::{PayloadCodec, PayloadHeader};
use crate::bench::pool::TimeoutError;
use crate::bench::report::histogram;
use crate::bench::{BenchError, BenchResult, BenchRun};
use crate::codec::QoS;
use hdrhistogram::Histogram;

pub struct FlowChecker {
    pub sequences: SequenceChecker,
    pub topics: Topics,
    pub latency_ns: Histogram<u64>,
    /// Messages sent before this time are warm-up, and their latency is not recorded.
    pub measured_from_ns: u64,
    pub payloads: PayloadCodec,
    /// The expected QoS, or `None` if a bridge may lower it.
    qos: Option<QoS>,
    pub publishers: Vec<PublisherState>,
    /// The publishers that may be able to send more.
    pub ready: Vec<u32>,
    pub sent: u64,
    pub unacknowledged: u64,
}

#[derive(Clone, Default)]
pub struct PublisherState {
    pub sent: u64,
    pub is_ready: bool,
}

impl FlowChecker {
    pub fn new(run: &BenchRun, messages: &TrafficSpec) -> Self {
        let publishers = messages.shape.publishers();
        Self {
            sequences: SequenceChecker::new(messages.shape),
            topics: Topics::new(&run.prefix, publishers, messages.topics),
            latency_ns: histogram(),
            measured_from_ns: 0,
            payloads: PayloadCodec::new(run.nonce, messages.payload_bytes),
            qos: messages.subscribe_at.is_none().then_some(messages.qos),
            publishers: vec![PublisherState::default(); publishers as usize],
            ready: Vec::new(),
            sent: 0,
            unacknowledged: 0,
        }
    }

    #[inline]
    pub fn handle(&mut self, slot: usize, event: PoolEvent) -> BenchResult {
        match (event, slot.checked_sub(self.publishers.len())) {
            (PoolEvent::Delivery(delivery), Some(subscriber)) => {
                self.check(subscriber as u32, delivery)
            }
            (PoolEvent::Acknowledged, None) => {
                self.unacknowledged -= 1;
                self.mark_ready(slot as u32);
                Ok(())
            }
            (event, _) => PoolEvent::reject_delivery(slot, event),
        }
    }

    #[inline]
    fn check(&mut self, subscriber: u32, delivery: ReceivedMessage) -> BenchResult {
        let was_sent = |header: &PayloadHeader| {
            self.publishers
                .get(header.sender as usize)
                .is_some_and(|from| header.number < from.sent)
        };
        let Some(header) = self.payloads.read(delivery.payload).filter(was_sent) else {
            return Err(delivery.corrupt("payload"));
        };
        if delivery.topic != self.topics.of(header.sender, header.number) {
            return Err(delivery.corrupt("topic"));
        }
        if delivery.retain || self.qos.is_some_and(|qos| qos != delivery.qos) {
            return Err(delivery.corrupt("QoS or retain flag"));
        }
        self.sequences.record(subscriber, header.sender, header.number)?;
        if header.time_ns >= self.measured_from_ns {
            self.latency_ns.saturating_record(delivery.at_ns.saturating_sub(header.time_ns));
        }
        self.mark_ready(header.sender);
        Ok(())
    }

    #[inline]
    pub fn mark_ready(&mut self, publisher: u32) {
        if !std::mem::replace(&mut self.publishers[publisher as usize].is_ready, true) {
            self.ready.push(publisher);
        }
    }

    /// Returns the error for a run that timed out with fewer than the `expected` deliveries.
    pub fn loss(&self, expected: u64, timeout: TimeoutError) -> BenchError {
        let example = (0..).zip(&self.publishers).find_map(|(publisher, state)| {
            let number = self.sequences.first_missing(publisher);
            (number < state.sent).then_some((publisher, number))
        });
        let missing = expected - self.sequences.deliveries;
        BenchError::LostDeliveries { missing, expected, example, timeout }
    }
}
