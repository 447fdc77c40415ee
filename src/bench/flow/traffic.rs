//! The publishers and subscribers of a flow. Publishers have the fleet's first slots.

use super::books::Books;
use super::ledger::Shape;
use super::schedule::Schedule;
use crate::bench::event::Event;
use crate::bench::fleet::Fleet;
use crate::bench::stamp::Stamp;
use crate::bench::target::Hello;
use crate::bench::{Outcome, Run, Target};
use crate::codec::QoS;
use std::ops::Range;
use std::time::{Duration, Instant};

/// Who sends what to whom.
pub struct Messages {
    pub shape: Shape,
    pub qos: QoS,
    pub payload_bytes: u32,
    /// At least one for each publisher.
    pub topics: u32,
    /// Of the subscribers' sessions.
    pub persistent: bool,
    /// Where subscribers connect, if not where publishers do.
    pub subscribe_at: Option<Target>,
}

/// How far a publisher may go.
pub enum Pace {
    /// So many messages beyond the first that a recipient lacks.
    Window(u64),
    Rate(Box<Schedule>),
    /// So many in all, of which `window` may be unacknowledged.
    Count {
        each: u64,
        window: u64,
    },
    Stopped,
}

pub struct Traffic<'a> {
    run: &'a Run,
    messages: &'a Messages,
    fleet: Fleet<'a>,
    pub pace: Pace,
    pub books: Books,
}

impl<'a> Traffic<'a> {
    /// Connects everyone, and subscribes.
    pub fn join(run: &'a Run, messages: &'a Messages) -> Outcome<Self> {
        let publishers = messages.shape.publishers();
        let books = Books::new(run, messages);
        let mut traffic =
            Self { run, messages, fleet: Fleet::new(run)?, pace: Pace::Stopped, books };
        traffic.fleet.open_all(0..publishers as usize, "pub")?;
        traffic.connect_subscribers(messages.persistent)?;
        for (subscriber, slot) in (0..).zip(traffic.subscriber_slots()) {
            let topics = &traffic.books.topics;
            let filter = match messages.shape {
                Shape::Pairs(_) => topics.filter_for(subscriber),
                Shape::FanOut(_) => topics.filter_for(0),
                Shape::FanIn(_) => topics.filter_for_all(),
                Shape::Shared { groups, .. } => {
                    format!("$share/g{}/{}", subscriber % groups, topics.filter_for_all())
                }
            };
            traffic.fleet.subscribe(slot, &[filter], messages.qos)?;
        }
        traffic.fleet.settle("SUBACK", Event::nothing_delivered)?;
        Ok(traffic)
    }

    pub fn connect_subscribers(&mut self, persistent: bool) -> Outcome {
        let (run, slots) = (self.run, self.subscriber_slots());
        let target = self.messages.subscribe_at.as_ref().unwrap_or(&run.target);
        let hello =
            |slot| Hello { persistent, ..Hello::new(run.client_id("sub", slot - slots.start)) };
        self.fleet
            .open_each(slots.clone(), target, hello, |slot, event| self.books.note(slot, event))
    }

    pub fn disconnect_subscribers(&mut self) -> Outcome {
        self.fleet.disconnect(self.subscriber_slots())
    }

    pub fn start(&mut self, pace: Pace) {
        self.pace = pace;
        (0..self.messages.shape.publishers()).for_each(|publisher| self.books.stir(publisher));
    }

    /// Sends what the pace allows, and takes what arrives within `wait`.
    pub fn turn(&mut self, mut wait: Duration) -> Outcome {
        let now_ns = self.run.now_ns();
        if let Pace::Rate(schedule) = &mut self.pace {
            let due = schedule.advance(now_ns, self.books.measured_from_ns);
            due.for_each(|publisher| self.books.stir(publisher));
            wait = wait.min(schedule.slack(now_ns));
        }
        while let Some(publisher) = self.books.stirred.pop() {
            self.send(publisher, now_ns)?;
        }
        self.fleet.turn(wait, |slot, event| self.books.note(slot, event))
    }

    /// Goes on until all that the pace calls for is sent and acknowledged.
    pub fn finish_sending(&mut self) -> Outcome {
        let deadline = Instant::now() + self.run.timeout;
        self.fleet.renew_patience();
        loop {
            self.turn(Duration::from_millis(1))?;
            let unsent = match &self.pace {
                Pace::Rate(schedule) => schedule.due - self.books.sent,
                Pace::Count { each, .. } => {
                    each * self.books.publishers.len() as u64 - self.books.sent
                }
                Pace::Window(_) | Pace::Stopped => 0,
            };
            if unsent == 0 && self.books.unacknowledged == 0 {
                return Ok(());
            }
            if unsent > 0 && matches!(self.pace, Pace::Rate(_)) && Instant::now() > deadline {
                return Err(format!(
                    "too slow: {unsent} messages were still unsent {:?} after the end; lower --rate",
                    self.run.timeout
                ));
            }
            self.fleet.check_patience("the acknowledgement of a PUBLISH")?;
        }
    }

    /// Goes on until all that was sent is delivered.
    pub fn finish_receiving(&mut self) -> Outcome {
        let owed = self.books.sent * u64::from(self.messages.shape.copies());
        self.fleet.renew_patience();
        while self.books.ledger.deliveries < owed {
            self.turn(Duration::from_millis(1))?;
            if let Err(silence) = self.fleet.check_patience("them") {
                return Err(format!("{}; {silence}", self.books.describe_loss(owed)));
            }
        }
        // A repeat of the last message would be ahead of the answer.
        for slot in self.subscriber_slots() {
            self.fleet.ping(slot)?;
        }
        self.fleet.settle("PINGRESP", |slot, event| self.books.note(slot, event))
    }

    pub fn leave(mut self) -> Outcome {
        self.fleet.disconnect(0..self.subscriber_slots().end)?;
        if self.messages.persistent && !self.run.keep {
            self.connect_subscribers(false)?;
            self.disconnect_subscribers()?;
        }
        Ok(())
    }

    fn send(&mut self, publisher: u32, now_ns: u64) -> Outcome {
        let Books { ledger, topics, stamper, publishers, sent, unacknowledged, .. } =
            &mut self.books;
        let (state, qos) = (&mut publishers[publisher as usize], self.messages.qos);
        state.is_stirred = false;
        let link = self.fleet.link(publisher as usize)?;
        let end = match &self.pace {
            // Refilling message by message would break the batches up.
            Pace::Window(window) => match ledger.first_missing(publisher) {
                settled if state.sent - settled <= window / 2 => settled + window,
                _ => 0,
            },
            Pace::Rate(schedule) => schedule.due_from(publisher),
            Pace::Count { each, window } => {
                (state.sent - link.unacknowledged() + window).min(*each)
            }
            Pace::Stopped => 0,
        };
        while state.sent < end && link.has_room() {
            let number = state.sent;
            let time_ns = match &self.pace {
                Pace::Rate(schedule) => schedule.time_ns(publisher, number),
                _ => now_ns,
            };
            let out =
                link.publish(topics.of(publisher, number), qos, false, stamper.payload_bytes());
            stamper.write(out, Stamp { sender: publisher, number, time_ns });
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
