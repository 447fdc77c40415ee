//! Many retained topics, `PREFIX/r/AA/BB/CC`, and a subscription to all of them.
//!
//! Wider levels would be unfair to FlashMQ, which gives up on a walk that has many leaves left over.

use super::event::{Delivery, Event};
use super::fleet::Fleet;
use super::stamp::{Stamp, Stamper, digits};
use super::{Outcome, Report, Run, Side};
use crate::codec::QoS;
use std::time::Duration;

const WRITER: usize = 0;
const READER: usize = 1;
const UNACKNOWLEDGED_MAX: u64 = 4096;

pub struct Retained {
    pub topics: u32,
    pub payload_bytes: u32,
}

/// The topics, once they are at the broker.
pub struct Shelf<'a> {
    run: &'a Run,
    fleet: Fleet<'a>,
    tally: Tally,
    is_reading: bool,
    reads: u32,
}

/// What has arrived in one read.
struct Tally {
    stamper: Stamper,
    topic: Vec<u8>,
    seen: Vec<bool>,
    missing: usize,
}

impl Retained {
    pub fn run(&self, run: &Run) -> Outcome<Report> {
        let mut report = Report::default();
        let mut shelf = self.fill(run, &mut report)?;
        let before = run.meter.read()?;
        shelf.begin_read()?;
        shelf.complete_read()?;
        let after = run.meter.read()?;
        report.add_rates("deliveries", self.topics.into(), before, after);
        report.add_broker(before, after);
        Box::new(shelf).finish(&mut report)?;
        Ok(report)
    }

    pub(super) fn fill<'a>(&self, run: &'a Run, report: &mut Report) -> Outcome<Shelf<'a>> {
        let tally = Tally {
            stamper: Stamper::new(run.nonce, self.payload_bytes),
            topic: format!("{}/r/00/00/00", run.prefix).into_bytes(),
            seen: vec![false; self.topics as usize],
            missing: 0,
        };
        let mut shelf = Shelf { run, fleet: Fleet::new(run)?, tally, is_reading: false, reads: 0 };
        shelf.fleet.open_all(WRITER..READER + 1, "keep")?;
        let before = run.meter.read()?;
        shelf.write_all(true)?;
        let after = run.meter.read()?;
        report.add_rates("retained", self.topics.into(), before, after);
        report.add_bytes_each("bytes_per_retained", self.topics.into(), before, after);
        Ok(shelf)
    }
}

impl Shelf<'_> {
    /// An empty payload clears a topic.
    fn write_all(&mut self, with_payload: bool) -> Outcome {
        let payload_bytes = if with_payload { self.tally.stamper.payload_bytes() } else { 0 };
        let mut numbers = 0..self.tally.seen.len() as u64;
        self.fleet.renew_patience();
        loop {
            let link = self.fleet.link(WRITER)?;
            while link.has_room() && link.unacknowledged() < UNACKNOWLEDGED_MAX {
                let Some(number) = numbers.next() else { break };
                let out =
                    link.publish(self.tally.topic(number), QoS::AtLeastOnce, true, payload_bytes);
                if with_payload {
                    self.tally.stamper.write(out, Stamp { sender: 0, number, time_ns: 0 });
                }
            }
            if link.unacknowledged() == 0 && numbers.is_empty() {
                return Ok(());
            }
            self.fleet.expect("PUBACK", Event::nothing_delivered)?;
        }
    }

    fn begin_read(&mut self) -> Outcome {
        self.tally.seen.fill(false);
        (self.tally.missing, self.is_reading) = (self.tally.seen.len(), true);
        self.fleet.subscribe(READER, &[format!("{}/r/#", self.run.prefix)], QoS::AtMostOnce)
    }

    fn end_read(&mut self) -> Outcome {
        (self.is_reading, self.reads) = (false, self.reads + 1);
        self.fleet.unsubscribe(READER, &format!("{}/r/#", self.run.prefix))
    }

    fn complete_read(&mut self) -> Outcome {
        self.fleet.renew_patience();
        while self.tally.missing > 0 {
            self.fleet.turn(Duration::from_millis(10), |_, event| self.tally.note(event))?;
            if let Err(silence) = self.fleet.check_patience("them") {
                let (missing, all) = (self.tally.missing, self.tally.seen.len());
                return Err(format!("lost: {missing} of {all} retained messages; {silence}"));
            }
        }
        if self.is_reading {
            self.end_read()?;
        }
        self.fleet.settle("UNSUBACK", |_, event| self.tally.note(event))
    }
}

impl Side for Shelf<'_> {
    fn step(&mut self) -> Outcome {
        if self.is_reading && self.tally.missing == 0 {
            self.end_read()?;
        } else if !self.is_reading && self.fleet.unanswered() == 0 {
            self.begin_read()?;
        }
        self.fleet.turn(Duration::ZERO, |_, event| self.tally.note(event))
    }

    fn finish(mut self: Box<Self>, report: &mut Report) -> Outcome {
        self.complete_read()?;
        report.add("retained_reads", self.reads.into());
        if !self.run.keep {
            self.write_all(false)?;
        }
        self.fleet.disconnect(WRITER..READER + 1)
    }
}

impl Tally {
    fn topic(&mut self, number: u64) -> &[u8] {
        let ([a, b, c, d, e, f], levels) = (digits(number as u32), self.topic.len() - 8);
        self.topic[levels..].copy_from_slice(&[a, b, b'/', c, d, b'/', e, f]);
        &self.topic
    }

    fn note(&mut self, event: Event) -> Outcome {
        if let Event::Delivery(delivery) = event { self.check(delivery) } else { Ok(()) }
    }

    fn check(&mut self, delivery: Delivery) -> Outcome {
        let number = self.stamper.read(delivery.payload).map(|stamp| stamp.number);
        let Some(number) = number.filter(|&number| number < self.seen.len() as u64) else {
            return Err(delivery.corrupt("payload"));
        };
        if delivery.topic != self.topic(number) || !delivery.retain {
            return Err(delivery.corrupt("topic or retain flag"));
        }
        if std::mem::replace(&mut self.seen[number as usize], true) {
            return Err(format!("repeated: the retained message of {}", delivery.quoted_topic()));
        }
        self.missing -= 1;
        Ok(())
    }
}
