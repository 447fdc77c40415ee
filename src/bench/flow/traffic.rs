//! The publishers and subscribers of a flow. Publishers have the pool's first slots.

use super::checker::FlowChecker;
use super::schedule::Schedule;
use super::sequence::Shape;
use crate::bench::event::PoolEvent;
use crate::bench::payload::PayloadHeader;
use crate::bench::pool::ClientPool;
use crate::bench::target::ConnectParams;
use crate::bench::{BenchError, BenchResult, BenchRun, BenchTarget};
use crate::codec::QoS;
use std::ops::Range;
use std::time::{Duration, Instant};

/// Who sends what to whom.
pub struct TrafficSpec {
    pub shape: Shape,
    pub qos: QoS,
    pub payload_bytes: u32,
    /// The number of topics. Each publisher has at least one.
    pub topics: u32,
    /// Whether the subscribers' sessions are persistent.
    pub persistent: bool,
    /// Where subscribers connect, if not where publishers do.
    pub subscribe_at: Option<BenchTarget>,
}

/// How many messages a publisher may send.
pub enum SendLimit {
    /// This many beyond the first that a recipient lacks.
    Window(u64),
    Rate(Box<Schedule>),
    /// `each` in all, of which `window` may be unacknowledged.
    Count {
        each: u64,
        window: u64,
    },
    Stopped,
}

pub struct Traffic<'a> {
    run: &'a BenchRun,
    messages: &'a TrafficSpec,
    pool: ClientPool<'a>,
    pub limit: SendLimit,
    pub checker: FlowChecker,
}

impl<'a> Traffic<'a> {
    /// Connects the publishers and the subscribers, and subscribes.
    pub fn connect(run: &'a BenchRun, messages: &'a TrafficSpec) -> BenchResult<Self> {
        let publishers = messages.shape.publishers();
        let checker = FlowChecker::new(run, messages);
        let mut traffic =
            Self { run, messages, pool: ClientPool::new(run)?, limit: SendLimit::Stopped, checker };
        traffic.pool.open_all(0..publishers as usize, "pub")?;
        traffic.connect_subscribers(messages.persistent)?;
        for (subscriber, slot) in (0..).zip(traffic.subscriber_slots()) {
            let topics = &traffic.checker.topics;
            let filter = match messages.shape {
                Shape::Pairs(_) => topics.filter_for(subscriber),
                Shape::FanOut(_) => topics.filter_for(0),
                Shape::FanIn(_) => topics.filter_for_all(),
                Shape::Shared { groups, .. } => {
                    format!("$share/g{}/{}", subscriber % groups, topics.filter_for_all())
                }
            };
            traffic.pool.subscribe(slot, &[filter], messages.qos)?;
        }
        traffic.pool.await_replies("SUBACK", PoolEvent::reject_delivery)?;
        Ok(traffic)
    }

    pub fn connect_subscribers(&mut self, persistent: bool) -> BenchResult {
        let run = self.run;
        let slots = self.subscriber_slots();
        let target = self.messages.subscribe_at.as_ref().unwrap_or(&run.target);
        let params = |slot| ConnectParams {
            persistent,
            ..ConnectParams::new(run.client_id("sub", slot - slots.start))
        };
        self.pool.open_each(slots.clone(), target, params, |slot, event| {
            self.checker.handle(slot, event)
        })
    }

    pub fn disconnect_subscribers(&mut self) -> BenchResult {
        self.pool.disconnect(self.subscriber_slots())
    }

    pub fn start(&mut self, limit: SendLimit) {
        self.limit = limit;
        for publisher in 0..self.messages.shape.publishers() {
            self.checker.mark_ready(publisher);
        }
    }

    /// Sends what the limit allows, and handles what arrives within `wait`.
    pub fn turn(&mut self, mut wait: Duration) -> BenchResult {
        let now_ns = self.run.now_ns();
        if let SendLimit::Rate(schedule) = &mut self.limit {
            for publisher in schedule.advance(now_ns, self.checker.measured_from_ns) {
                self.checker.mark_ready(publisher);
            }
            wait = wait.min(schedule.max_sleep(now_ns));
        }
        while let Some(publisher) = self.checker.ready.pop() {
            self.send(publisher, now_ns)?;
        }
        self.pool.turn(wait, |slot, event| self.checker.handle(slot, event))
    }

    /// Runs turns until all due messages are sent and acknowledged.
    pub fn finish_sending(&mut self) -> BenchResult {
        let deadline = Instant::now() + self.run.timeout;
        self.pool.reset_timeout();
        loop {
            self.turn(Duration::from_millis(1))?;
            let unsent = match &self.limit {
                SendLimit::Rate(schedule) => schedule.due - self.checker.sent,
                SendLimit::Count { each, .. } => {
                    each * self.checker.publishers.len() as u64 - self.checker.sent
                }
                SendLimit::Window(_) | SendLimit::Stopped => 0,
            };
            if unsent == 0 && self.checker.unacknowledged == 0 {
                return Ok(());
            }
            if unsent > 0 && matches!(self.limit, SendLimit::Rate(_)) && Instant::now() > deadline {
                return Err(BenchError::TooSlow { unsent, timeout: self.run.timeout });
            }
            self.pool.check_timeout("the acknowledgement of a PUBLISH")?;
        }
    }

    /// Runs turns until all sent messages are delivered.
    pub fn finish_receiving(&mut self) -> BenchResult {
        let expected = self.checker.sent * u64::from(self.messages.shape.copies());
        self.pool.reset_timeout();
        while self.checker.sequences.deliveries < expected {
            self.turn(Duration::from_millis(1))?;
            if let Err(timeout) = self.pool.check_timeout("them") {
                return Err(self.checker.loss(expected, timeout));
            }
        }
        // A duplicate of the last message would arrive before the PINGRESP.
        for slot in self.subscriber_slots() {
            self.pool.ping(slot)?;
        }
        self.pool.await_replies("PINGRESP", |slot, event| self.checker.handle(slot, event))
    }

    pub fn disconnect(mut self) -> BenchResult {
        self.pool.disconnect(0..self.subscriber_slots().end)?;
        if self.messages.persistent && !self.run.keep {
            self.connect_subscribers(false)?;
            self.disconnect_subscribers()?;
        }
        Ok(())
    }

    fn send(&mut self, publisher: u32, now_ns: u64) -> BenchResult {
        let FlowChecker { sequences, topics, payloads, publishers, sent, unacknowledged, .. } =
            &mut self.checker;
        let state = &mut publishers[publisher as usize];
        let qos = self.messages.qos;
        state.is_ready = false;
        let client = self.pool.client(publisher as usize)?;
        let end = match &self.limit {
            // Refilling message by message would break the batches up.
            SendLimit::Window(window) => {
                let delivered = sequences.first_missing(publisher);
                if state.sent - delivered <= window / 2 { delivered + window } else { 0 }
            }
            SendLimit::Rate(schedule) => schedule.due_from(publisher),
            SendLimit::Count { each, window } => {
                (state.sent - client.unacknowledged() + window).min(*each)
            }
            SendLimit::Stopped => 0,
        };
        while state.sent < end && client.has_room() {
            let number = state.sent;
            let time_ns = match &self.limit {
                SendLimit::Rate(schedule) => schedule.time_ns(publisher, number),
                _ => now_ns,
            };
            let out =
                client.publish(topics.of(publisher, number), qos, false, payloads.payload_bytes());
            payloads.write(out, PayloadHeader { sender: publisher, number, time_ns });
            state.sent += 1;
            *sent += 1;
            *unacknowledged += u64::from(qos != QoS::AtMostOnce);
        }
        Ok(())
    }

    fn subscriber_slots(&self) -> Range<usize> {
        let first = self.messages.shape.publishers() as usize;
        first..first + self.messages.shape.subscribers() as usize
    }
}
