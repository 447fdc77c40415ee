//! Many retained topics, `PREFIX/r/AA/BB/CC`, and a subscription to all of them.
//!
//! Wider levels would be unfair to FlashMQ, which gives up on a walk that has many leaves left over.

use super::event::{PoolEvent, ReceivedMessage};
use super::payload::{PayloadCodec, PayloadHeader, hex_digits};
use super::pool::ClientPool;
use super::{BackgroundLoad, BenchError, BenchReport, BenchResult, BenchRun};
use crate::codec::QoS;
use std::time::Duration;

const WRITER: usize = 0;
const READER: usize = 1;
const UNACKNOWLEDGED_MAX: u64 = 4096;

pub struct RetainedBench {
    pub topics: u32,
    pub payload_bytes: u32,
}

/// Retained topics that have been published, with a client that reads them.
pub struct RetainedLoad<'a> {
    run: &'a BenchRun,
    pool: ClientPool<'a>,
    checker: ReadChecker,
    is_reading: bool,
    reads: u32,
}

/// Checks the messages of one read of all topics.
struct ReadChecker {
    payloads: PayloadCodec,
    topic: Vec<u8>,
    seen: Vec<bool>,
    missing: usize,
}

impl RetainedBench {
    pub fn run(&self, run: &BenchRun) -> BenchResult<BenchReport> {
        let mut report = BenchReport::default();
        let mut load = self.fill(run, &mut report)?;
        let before = run.meter.read()?;
        load.begin_read()?;
        load.complete_read()?;
        let after = run.meter.read()?;
        report.add_rates("deliveries", self.topics.into(), before, after);
        report.add_broker_usage(before, after);
        Box::new(load).finish(&mut report)?;
        Ok(report)
    }

    pub(super) fn fill<'a>(
        &self,
        run: &'a BenchRun,
        report: &mut BenchReport,
    ) -> BenchResult<RetainedLoad<'a>> {
        let checker = ReadChecker {
            payloads: PayloadCodec::new(run.nonce, self.payload_bytes),
            topic: format!("{}/r/00/00/00", run.prefix).into_bytes(),
            seen: vec![false; self.topics as usize],
            missing: 0,
        };
        let mut load =
            RetainedLoad { run, pool: ClientPool::new(run)?, checker, is_reading: false, reads: 0 };
        load.pool.open_all(WRITER..READER + 1, "keep")?;
        let before = run.meter.read()?;
        load.write_all(true)?;
        let after = run.meter.read()?;
        report.add_rates("retained", self.topics.into(), before, after);
        report.add_bytes_each("bytes_per_retained", self.topics.into(), before, after);
        Ok(load)
    }
}

impl RetainedLoad<'_> {
    /// Publishes to every topic. Without a payload, this clears them.
    fn write_all(&mut self, with_payload: bool) -> BenchResult {
        let payload_bytes = if with_payload { self.checker.payloads.payload_bytes() } else { 0 };
        let mut numbers = 0..self.checker.seen.len() as u64;
        self.pool.reset_timeout();
        loop {
            let client = self.pool.client(WRITER)?;
            while client.has_room() && client.unacknowledged() < UNACKNOWLEDGED_MAX {
                let Some(number) = numbers.next() else { break };
                let out = client.publish(
                    self.checker.topic(number),
                    QoS::AtLeastOnce,
                    true,
                    payload_bytes,
                );
                if with_payload {
                    self.checker
                        .payloads
                        .write(out, PayloadHeader { sender: 0, number, time_ns: 0 });
                }
            }
            if client.unacknowledged() == 0 && numbers.is_empty() {
                return Ok(());
            }
            self.pool.await_event("PUBACK", PoolEvent::reject_delivery)?;
        }
    }

    fn begin_read(&mut self) -> BenchResult {
        self.checker.seen.fill(false);
        self.checker.missing = self.checker.seen.len();
        self.is_reading = true;
        self.pool.subscribe(READER, &[format!("{}/r/#", self.run.prefix)], QoS::AtMostOnce)
    }

    fn end_read(&mut self) -> BenchResult {
        self.is_reading = false;
        self.reads += 1;
        self.pool.unsubscribe(READER, &format!("{}/r/#", self.run.prefix))
    }

    fn complete_read(&mut self) -> BenchResult {
        self.pool.reset_timeout();
        while self.checker.missing > 0 {
            self.pool.turn(Duration::from_millis(10), |_, event| self.checker.handle(event))?;
            if let Err(timeout) = self.pool.check_timeout("them") {
                let missing = self.checker.missing;
                let expected = self.checker.seen.len();
                return Err(BenchError::LostRetained { missing, expected, timeout });
            }
        }
        if self.is_reading {
            self.end_read()?;
        }
        self.pool.await_replies("UNSUBACK", |_, event| self.checker.handle(event))
    }
}

impl BackgroundLoad for RetainedLoad<'_> {
    fn step(&mut self) -> BenchResult {
        if self.is_reading && self.checker.missing == 0 {
            self.end_read()?;
        } else if !self.is_reading && self.pool.unanswered() == 0 {
            self.begin_read()?;
        }
        self.pool.turn(Duration::ZERO, |_, event| self.checker.handle(event))
    }

    fn finish(mut self: Box<Self>, report: &mut BenchReport) -> BenchResult {
        self.complete_read()?;
        report.add("retained_reads", self.reads.into());
        if !self.run.keep {
            self.write_all(false)?;
        }
        self.pool.disconnect(WRITER..READER + 1)
    }
}

impl ReadChecker {
    fn topic(&mut self, number: u64) -> &[u8] {
        let [a, b, c, d, e, f] = hex_digits(number as u32);
        let levels = self.topic.len() - 8;
        self.topic[levels..].copy_from_slice(&[a, b, b'/', c, d, b'/', e, f]);
        &self.topic
    }

    fn handle(&mut self, event: PoolEvent) -> BenchResult {
        if let PoolEvent::Delivery(delivery) = event { self.check(delivery) } else { Ok(()) }
    }

    fn check(&mut self, delivery: ReceivedMessage) -> BenchResult {
        let number = self.payloads.read(delivery.payload).map(|header| header.number);
        let Some(number) = number.filter(|&number| number < self.seen.len() as u64) else {
            return Err(delivery.corrupt("payload"));
        };
        if delivery.topic != self.topic(number) || !delivery.retain {
            return Err(delivery.corrupt("topic or retain flag"));
        }
        if std::mem::replace(&mut self.seen[number as usize], true) {
            return Err(delivery.repeated("the retained message of"));
        }
        self.missing -= 1;
        Ok(())
    }
}
