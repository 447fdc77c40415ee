//! Connections on one `epoll`, in slots that the caller numbers.

use super::event::Event;
use super::link::Link;
use super::pipe::Level;
use super::target::{Hello, KEEP_ALIVE_S};
use super::{Outcome, Run, Target};
use crate::codec::QoS;
use mio::{Events, Interest, Poll, Token};
use std::io::ErrorKind;
use std::mem;
use std::ops::Range;
use std::time::{Duration, Instant};

/// Both keep a turn short, so that the broker is not left without work.
const EVENTS_PER_TURN: usize = 64;
const READ_BYTES: usize = 64 << 10;
/// Below Mosquitto's listen backlog of 100. A dropped SYN costs a second.
const CONNECTING_MAX: usize = 64;

pub struct Fleet<'a> {
    run: &'a Run,
    poll: Poll,
    events: Events,
    links: Vec<Option<Link<'a>>>,
    to_flush: Vec<usize>,
    to_read: Vec<usize>,
    reading: Vec<usize>,
    raw: Box<[u8]>,
    plain: Vec<u8>,
    /// Requests other than PUBLISH.
    unanswered: usize,
    heard: Instant,
    last_heartbeat: Instant,
    keep_alive_s: u16,
}

impl<'a> Fleet<'a> {
    pub fn new(run: &'a Run) -> Outcome<Self> {
        Ok(Self {
            run,
            poll: Poll::new().map_err(epoll_failure)?,
            events: Events::with_capacity(EVENTS_PER_TURN),
            links: Vec::new(),
            to_flush: Vec::new(),
            to_read: Vec::new(),
            reading: Vec::new(),
            raw: vec![0; READ_BYTES].into(),
            plain: Vec::new(),
            unanswered: 0,
            heard: Instant::now(),
            last_heartbeat: Instant::now(),
            keep_alive_s: KEEP_ALIVE_S,
        })
    }

    pub fn open(&mut self, slot: usize, target: &'a Target, hello: Hello) -> Outcome {
        let (mut link, interest) =
            (Link::open(target, hello)?, Interest::READABLE | Interest::WRITABLE);
        self.poll
            .registry()
            .register(&mut link.pipe.socket, Token(slot), interest)
            .map_err(epoll_failure)?;
        self.links.resize_with(self.links.len().max(slot + 1), || None);
        self.links[slot] = Some(link);
        self.ask(slot, |_| {})
    }

    /// Clean sessions at the run's broker.
    pub fn open_all(&mut self, slots: Range<usize>, role: &str) -> Outcome {
        let run = self.run;
        let hello = |slot| Hello::new(run.client_id(role, slot));
        self.open_each(slots, &run.target, hello, Event::nothing_delivered)
    }

    pub fn open_each(
        &mut self,
        slots: Range<usize>,
        target: &'a Target,
        hello: impl Fn(usize) -> Hello,
        mut handle: impl FnMut(usize, Event) -> Outcome,
    ) -> Outcome {
        for slot in slots {
            self.open(slot, target, hello(slot))?;
            self.settle_to(CONNECTING_MAX - 1, "CONNACK", &mut handle)?;
        }
        self.settle("CONNACK", handle)
    }

    /// What the caller adds to it is sent in the next turn.
    #[inline]
    pub fn link(&mut self, slot: usize) -> Outcome<&mut Link<'a>> {
        let link = self.links.get_mut(slot).and_then(Option::as_mut);
        let link = link.ok_or_else(|| format!("connection {slot} ended too early"))?;
        enlist(&mut self.to_flush, &mut link.is_to_flush, slot);
        Ok(link)
    }

    pub fn subscribe(&mut self, slot: usize, filters: &[String], qos: QoS) -> Outcome {
        self.ask(slot, |link| link.subscribe(filters, qos))
    }

    pub fn unsubscribe(&mut self, slot: usize, filter: &str) -> Outcome {
        self.ask(slot, |link| link.unsubscribe(filter))
    }

    pub fn ping(&mut self, slot: usize) -> Outcome {
        self.ask(slot, Link::ping)
    }

    /// Returns when the broker has closed those of `slots` that are open.
    pub fn disconnect(&mut self, slots: Range<usize>) -> Outcome {
        let mut open = 0;
        for slot in slots {
            open += usize::from(self.link(slot).map(Link::disconnect).is_ok());
        }
        while open > 0 {
            self.expect("the broker to close after DISCONNECT", |_, event| {
                open = open.saturating_sub(matches!(event, Event::Closed).into());
                Ok(())
            })?;
        }
        Ok(())
    }

    pub fn unanswered(&self) -> usize {
        self.unanswered
    }

    /// Goes on until every request has its answer.
    pub fn settle(&mut self, what: &str, handle: impl FnMut(usize, Event) -> Outcome) -> Outcome {
        self.settle_to(0, what, handle)
    }

    pub fn settle_to(
        &mut self,
        unanswered: usize,
        what: &str,
        mut handle: impl FnMut(usize, Event) -> Outcome,
    ) -> Outcome {
        while self.unanswered > unanswered {
            self.expect(what, &mut handle)?;
        }
        Ok(())
    }

    /// Goes on until something happens.
    pub fn expect(
        &mut self,
        what: &str,
        mut handle: impl FnMut(usize, Event) -> Outcome,
    ) -> Outcome {
        self.renew_patience();
        let since = self.heard;
        while self.heard == since {
            self.check_patience(what)?;
            self.turn(Duration::from_millis(20), &mut handle)?;
        }
        Ok(())
    }

    pub fn renew_patience(&mut self) {
        self.heard = Instant::now();
    }

    pub fn check_patience(&self, what: &str) -> Outcome {
        let timeout = self.run.timeout;
        if self.heard.elapsed() > timeout {
            return Err(format!(
                "the broker was silent for {timeout:?} while we waited for {what}"
            ));
        }
        Ok(())
    }

    /// Writes what is waiting, and reads once from the sockets that are ready within `wait`.
    pub fn turn(
        &mut self,
        wait: Duration,
        mut handle: impl FnMut(usize, Event) -> Outcome,
    ) -> Outcome {
        if self.last_heartbeat.elapsed() > Duration::from_secs(self.keep_alive_s.into()) / 2 {
            self.last_heartbeat = Instant::now();
            (0..self.links.len()).for_each(|slot| drop(self.link(slot).map(Link::send_heartbeat)));
        }
        self.flush();
        let wait = if self.to_read.is_empty() { wait } else { Duration::ZERO };
        match self.poll.poll(&mut self.events, Some(wait)) {
            Err(error) if error.kind() != ErrorKind::Interrupted => {
                return Err(epoll_failure(error));
            }
            _ => {}
        }
        for event in &self.events {
            let Token(slot) = event.token();
            let Some(link) = &mut self.links[slot] else { continue };
            link.is_read_closed |= event.is_read_closed() || event.is_error();
            if event.is_readable() || link.is_read_closed {
                enlist(&mut self.to_read, &mut link.is_to_read, slot);
            } else {
                enlist(&mut self.to_flush, &mut link.is_to_flush, slot);
            }
        }
        mem::swap(&mut self.reading, &mut self.to_read);
        for at in 0..self.reading.len() {
            self.read(self.reading[at], &mut handle)?;
        }
        self.reading.clear();
        Ok(())
    }

    fn ask(&mut self, slot: usize, request: impl FnOnce(&mut Link<'a>)) -> Outcome {
        self.unanswered += 1;
        self.link(slot).map(request)
    }

    fn flush(&mut self) {
        for slot in self.to_flush.drain(..) {
            let Some(link) = &mut self.links[slot] else { continue };
            link.is_to_flush = false;
            if !link.pipe.flush() {
                enlist(&mut self.to_read, &mut link.is_to_read, slot);
            }
        }
    }

    fn read(&mut self, slot: usize, handle: &mut impl FnMut(usize, Event) -> Outcome) -> Outcome {
        let Some(link) = &mut self.links[slot] else { return Ok(()) };
        link.is_to_read = false;
        let (bytes, level) = link.pipe.read(&mut self.raw, &mut self.plain);
        let now = Instant::now();
        link.receive(bytes, (now - self.run.began).as_nanos() as u64, &mut |event| {
            self.heard = now;
            self.unanswered -= usize::from(matches!(event, Event::Admitted | Event::Answered));
            handle(slot, event)
        })?;
        self.keep_alive_s = self.keep_alive_s.min(link.keep_alive_s);
        match level {
            Level::Drained if !link.is_read_closed => {}
            Level::Drained | Level::More => enlist(&mut self.to_read, &mut link.is_to_read, slot),
            Level::Ended(cause) if !link.expects_close => return Err(link.failure(cause)),
            Level::Ended(_) => {
                (self.links[slot], self.heard) = (None, now);
                return handle(slot, Event::Closed);
            }
        }
        if link.pipe.has_unsent() {
            enlist(&mut self.to_flush, &mut link.is_to_flush, slot);
        }
        Ok(())
    }
}

#[inline]
fn enlist(list: &mut Vec<usize>, is_listed: &mut bool, slot: usize) {
    if !mem::replace(is_listed, true) {
        list.push(slot);
    }
}

fn epoll_failure(error: std::io::Error) -> String {
    format!("epoll failed: {error}")
}
