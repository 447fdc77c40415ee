//! Many clients that connect, subscribe, stay silent, get one message each, and leave at once.

use super::event::Event;
use super::fleet::Fleet;
use super::stamp::{PAYLOAD_BYTES_MIN, Stamp, Stamper};
use super::{Outcome, Report, Run};
use crate::codec::QoS;
use std::time::{Duration, Instant};

const UNANSWERED_MAX: usize = 256;
/// So many leave between two looks at the bystander.
const LEAVERS_PER_TURN: usize = 64;

pub struct Idle {
    pub clients: u32,
    /// Otherwise each has a filter of its own.
    pub one_filter: bool,
    pub length: Duration,
}

impl Idle {
    pub fn run(&self, run: &Run) -> Outcome<Report> {
        let (mut report, clients) = (Report::default(), self.clients as usize);
        let (mut crowd, mut bystander) = (Fleet::new(run)?, Fleet::new(run)?);
        bystander.open_all(0..1, "by")?;
        let (empty, kernel_before) = (run.meter.read()?, run.meter.kernel_memory());
        crowd.open_all(0..clients, "idle")?;
        for slot in 0..clients {
            crowd.subscribe(slot, &[self.topic(run, slot)], QoS::AtMostOnce)?;
            crowd.settle_to(UNANSWERED_MAX, "SUBACK", Event::nothing_delivered)?;
        }
        crowd.settle("SUBACK", Event::nothing_delivered)?;
        let joined = run.meter.read()?;
        while joined.at.elapsed() < self.length {
            crowd.turn(Duration::from_millis(20), Event::nothing_delivered)?;
            bystander.turn(Duration::ZERO, Event::nothing_delivered)?;
        }
        let rested = run.meter.read()?;
        report.add_rates("connections", self.clients.into(), empty, joined);
        report.add_bytes_each("bytes_per_client", self.clients.into(), empty, rested);
        if let Some((before, after)) = kernel_before.zip(run.meter.kernel_memory()) {
            let each = |bytes: f64| bytes / f64::from(self.clients);
            report.add("slab_bytes_per_client", each(after.slab_bytes - before.slab_bytes));
            report.add(
                "tcp_bytes_per_client",
                each(after.tcp_buffer_bytes - before.tcp_buffer_bytes),
            );
        }
        report.add_broker(joined, rested);

        self.call_roll(run, &mut crowd, &mut bystander)?;
        let present = run.meter.read()?;
        let stall = self.leave(&mut crowd, &mut bystander)?;
        report.add_rates("departures", self.clients.into(), present, run.meter.read()?);
        report.add("departure_stall_us", stall.as_secs_f64() * 1e6);
        bystander.disconnect(0..1)?;
        Ok(report)
    }

    fn topic_number(&self, slot: usize) -> usize {
        if self.one_filter { 0 } else { slot }
    }

    fn topic(&self, run: &Run, slot: usize) -> String {
        format!("{}/i/{}", run.prefix, self.topic_number(slot))
    }

    /// Shows that the broker still serves every one of them.
    fn call_roll(&self, run: &Run, crowd: &mut Fleet, caller: &mut Fleet) -> Outcome {
        let (stamper, clients) =
            (Stamper::new(run.nonce, PAYLOAD_BYTES_MIN), self.clients as usize);
        let stamp = |slot| Stamp { sender: 0, number: self.topic_number(slot) as u64, time_ns: 0 };
        let (mut answered, mut missing) = (vec![false; clients], clients);
        for slot in 0..=self.topic_number(clients - 1) {
            let (topic, bytes) = (self.topic(run, slot), stamper.payload_bytes());
            let out = caller.link(0)?.publish(topic.as_bytes(), QoS::AtMostOnce, false, bytes);
            stamper.write(out, stamp(slot));
        }
        crowd.renew_patience();
        while missing > 0 {
            caller.turn(Duration::ZERO, Event::nothing_delivered)?;
            crowd.turn(Duration::from_millis(1), |slot, event| {
                let Event::Delivery(delivery) = event else { return Ok(()) };
                let is_ours = delivery.topic == self.topic(run, slot).as_bytes();
                if !is_ours || stamper.read(delivery.payload) != Some(stamp(slot)) {
                    return Err(delivery.corrupt("topic or payload"));
                }
                if std::mem::replace(&mut answered[slot], true) {
                    return Err(format!("repeated: the message on {}", delivery.quoted_topic()));
                }
                missing -= 1;
                Ok(())
            })?;
            if let Err(silence) = crowd.check_patience("them") {
                return Err(format!("lost: {missing} of {clients} deliveries; {silence}"));
            }
        }
        Ok(())
    }

    /// They hang up with no DISCONNECT, and the broker is done when it has closed its ends and
    /// answered one more ping. Returns the longest that the bystander waited for such an answer.
    fn leave(&self, crowd: &mut Fleet, bystander: &mut Fleet) -> Outcome<Duration> {
        let (mut leavers, mut open) = (0..self.clients as usize, self.clients);
        let (mut asked, mut stall, mut is_last) = (Instant::now(), Duration::ZERO, false);
        crowd.renew_patience();
        loop {
            if bystander.unanswered() == 0 {
                stall = stall.max(asked.elapsed());
                if is_last {
                    return Ok(stall);
                }
                (asked, is_last) = (Instant::now(), open == 0);
                bystander.ping(0)?;
            }
            let wait = if leavers.is_empty() { Duration::from_millis(1) } else { Duration::ZERO };
            bystander.turn(wait, Event::nothing_delivered)?;
            for slot in leavers.by_ref().take(LEAVERS_PER_TURN) {
                crowd.link(slot)?.hang_up();
            }
            crowd.turn(Duration::ZERO, |slot, event| {
                open -= u32::from(matches!(event, Event::Closed));
                Event::nothing_delivered(slot, event)
            })?;
            crowd.check_patience("the end of the connections that hung up")?;
        }
    }
}
