//! Connections that take each other's client ids over, while a watcher follows their status.
//!
//! Each has a will on `PREFIX/s/ID`, and publishes there that it is online. An id is taken over
//! again once the watcher has that message and the broker has closed the connection before.

use super::event::{Delivery, Event};
use super::fleet::Fleet;
use super::stamp::{PAYLOAD_BYTES_MIN, Stamp, Stamper};
use super::target::Hello;
use super::{Outcome, Report, Run, Side, due};
use crate::codec::QoS;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A connection takes tens of microseconds to open, and a flow may be waiting for its turn.
const OPENS_PER_STEP: usize = 4;
/// In place of a stamp's time.
const ONLINE: u64 = 1;
const OFFLINE: u64 = 0;

pub struct Storm {
    pub client_ids: u32,
    /// `None` is as fast as the broker allows.
    pub per_s: Option<u32>,
    pub length: Duration,
}

/// Id `n` alternates between slots `2n` and `2n + 1`. The watcher's is behind them.
pub struct Rivals<'a> {
    run: &'a Run,
    fleet: Fleet<'a>,
    statuses: Statuses<'a>,
    per_s: Option<u32>,
    began: Instant,
    stepped: Duration,
    opened: u64,
}

struct Statuses<'a> {
    prefix: &'a str,
    stamper: Stamper,
    ids: Vec<Status>,
    at_rest: VecDeque<usize>,
    /// Slots that have had their CONNACK, and owe their status.
    admitted: Vec<usize>,
    takeovers: u64,
    wills: u64,
    late_wills: u64,
}

#[derive(Clone, Default)]
struct Status {
    connections: u64,
    /// How many of them the watcher has seen online, and how many the broker has closed.
    announced: u64,
    closed: u64,
    last_will: Option<u64>,
}

impl Storm {
    pub fn run(&self, run: &Run) -> Outcome<Report> {
        let (mut rivals, mut report) = (self.gather(run)?, Report::default());
        let from = run.meter.read()?;
        while from.at.elapsed() < self.length {
            rivals.turn(Duration::from_millis(1))?;
        }
        let to = run.meter.read()?;
        report.add_rates("takeovers", rivals.statuses.takeovers, from, to);
        report.add_broker(from, to);
        rivals.disperse(&mut report)?;
        Ok(report)
    }

    pub(super) fn gather<'a>(&self, run: &'a Run) -> Outcome<Rivals<'a>> {
        let (mut fleet, ids) = (Fleet::new(run)?, self.client_ids as usize);
        fleet.open_all(2 * ids..2 * ids + 1, "watch")?;
        fleet.subscribe(2 * ids, &[format!("{}/s/+", run.prefix)], QoS::AtMostOnce)?;
        fleet.settle("SUBACK", Event::nothing_delivered)?;
        let statuses = Statuses {
            prefix: &run.prefix,
            stamper: Stamper::new(run.nonce, PAYLOAD_BYTES_MIN),
            ids: vec![Status::default(); ids],
            at_rest: (0..ids).collect(),
            admitted: Vec::new(),
            takeovers: 0,
            wills: 0,
            late_wills: 0,
        };
        let (per_s, began) = (self.per_s, Instant::now());
        Ok(Rivals { run, fleet, statuses, per_s, began, stepped: Duration::ZERO, opened: 0 })
    }
}

impl Rivals<'_> {
    fn turn(&mut self, wait: Duration) -> Outcome {
        self.stepped = self.began.elapsed();
        let due = self.per_s.map_or(u64::MAX, |per_s| due(per_s, self.stepped));
        for _ in (self.opened..due).take(OPENS_PER_STEP) {
            let Some(id) = self.statuses.at_rest.pop_front() else { break };
            self.take_over(id)?;
        }
        let has_more = self.opened < due && !self.statuses.at_rest.is_empty();
        self.listen(if has_more { Duration::ZERO } else { wait })
    }

    fn take_over(&mut self, id: usize) -> Outcome {
        let number = self.statuses.ids[id].connections;
        let slot = 2 * id + number as usize % 2;
        if number > 0 {
            self.fleet.link(slot ^ 1)?.expects_close = true;
        }
        let will = Some((self.statuses.topic(id), self.statuses.payload(id, number, OFFLINE)));
        let hello = Hello { will, ..Hello::new(self.run.client_id("rival", id)) };
        self.statuses.ids[id].connections += 1;
        self.opened += 1;
        self.fleet.open(slot, &self.run.target, hello)
    }

    fn listen(&mut self, wait: Duration) -> Outcome {
        self.fleet.turn(wait, |slot, event| self.statuses.note(slot, event))?;
        while let Some(slot) = self.statuses.admitted.pop() {
            let id = slot / 2;
            let payload = self.statuses.payload(id, self.statuses.ids[id].connections - 1, ONLINE);
            let (topic, link) = (self.statuses.topic(id), self.fleet.link(slot)?);
            link.publish(topic.as_bytes(), QoS::AtMostOnce, false, payload.len()).extend(payload);
        }
        Ok(())
    }

    fn disperse(mut self, report: &mut Report) -> Outcome {
        self.fleet.renew_patience();
        while self.statuses.at_rest.len() < self.statuses.ids.len() {
            self.listen(Duration::from_millis(1))?;
            let is_unheard = self.statuses.ids.iter().any(|id| id.announced < id.connections);
            self.fleet.check_patience(if is_unheard {
                "the status of a new connection, which is lost"
            } else {
                "the end of a connection that was taken over"
            })?;
        }
        report.add("wills", self.statuses.wills as f64);
        report.add("wills_after_successor", self.statuses.late_wills as f64);
        self.fleet.disconnect(0..2 * self.statuses.ids.len() + 1)
    }
}

impl Side for Rivals<'_> {
    fn step(&mut self) -> Outcome {
        self.turn(Duration::ZERO)
    }

    fn finish(self: Box<Self>, report: &mut Report) -> Outcome {
        report.add("takeovers_per_s", self.statuses.takeovers as f64 / self.stepped.as_secs_f64());
        self.disperse(report)
    }
}

impl Statuses<'_> {
    fn topic(&self, id: usize) -> String {
        format!("{}/s/{id}", self.prefix)
    }

    fn payload(&self, id: usize, number: u64, state: u64) -> Vec<u8> {
        let mut payload = Vec::new();
        self.stamper.write(&mut payload, Stamp { sender: id as u32, number, time_ns: state });
        payload
    }

    fn note(&mut self, slot: usize, event: Event) -> Outcome {
        match event {
            Event::Delivery(delivery) if slot / 2 == self.ids.len() => return self.check(delivery),
            Event::Delivery(_) => return Event::nothing_delivered(slot, event),
            Event::Admitted => self.admitted.push(slot),
            Event::Closed => {
                self.ids[slot / 2].closed += 1;
                self.rest_if_done(slot / 2);
            }
            Event::Acknowledged | Event::Answered => {}
        }
        Ok(())
    }

    fn check(&mut self, delivery: Delivery) -> Outcome {
        let stamp =
            self.stamper.read(delivery.payload).ok_or_else(|| delivery.corrupt("payload"))?;
        let id = stamp.sender as usize;
        if id >= self.ids.len() || delivery.topic != self.topic(id).as_bytes() {
            return Err(delivery.corrupt("topic"));
        }
        let status = &mut self.ids[id];
        if stamp.time_ns == ONLINE && stamp.number == status.announced {
            status.announced += 1;
            self.rest_if_done(id);
        } else if stamp.time_ns == OFFLINE
            && status.last_will.replace(stamp.number) != Some(stamp.number)
        {
            // Brokers differ on whether a takeover sends the will, and MQTT sets no order between
            // two connections, so these are figures and not failures.
            self.wills += 1;
            self.late_wills += u64::from(status.announced > stamp.number + 1);
        } else {
            return Err(format!("repeated: a status on {}", delivery.quoted_topic()));
        }
        Ok(())
    }

    fn rest_if_done(&mut self, id: usize) {
        let status = &self.ids[id];
        if status.announced == status.connections && status.closed + 1 == status.connections {
            self.takeovers += u64::from(status.closed > 0);
            self.at_rest.push_back(id);
        }
    }
}
