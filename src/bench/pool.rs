//! Connections on one `epoll`, in slots that the caller numbers.

use super::client::BenchClient;
use super::event::PoolEvent;
use super::socket::ReadStatus;
use super::target::{ConnectParams, KEEP_ALIVE_S};
use super::{BenchError, BenchResult, BenchRun, BenchTarget};
use crate::codec::QoS;
use mio::{Events, Interest, Poll, Token};
use std::io::ErrorKind;
use std::mem;
use std::ops::Range;
use std::time::{Duration, Instant};

/// This and `READ_BYTES` keep a turn short, so that the broker is not left without work.
const EVENTS_PER_TURN: usize = 64;
const READ_BYTES: usize = 64 << 10;
/// This is below Mosquitto's listen backlog of 100. A dropped SYN costs a second.
const CONNECTING_MAX: usize = 64;

pub struct ClientPool<'a> {
    run: &'a BenchRun,
    poll: Poll,
    events: Events,
    clients: Vec<Option<BenchClient<'a>>>,
    to_flush: Vec<usize>,
    to_read: Vec<usize>,
    reading: Vec<usize>,
    raw: Box<[u8]>,
    plain: Vec<u8>,
    /// How many requests other than PUBLISH await their reply.
    unanswered: usize,
    last_event_at: Instant,
    last_heartbeat: Instant,
    keep_alive_s: u16,
}

#[derive(Debug, thiserror::Error)]
#[error("the broker was silent for {timeout:?} while we waited for {waiting_for}")]
pub struct TimeoutError {
    timeout: Duration,
    waiting_for: &'static str,
}

impl<'a> ClientPool<'a> {
    pub fn new(run: &'a BenchRun) -> BenchResult<Self> {
        Ok(Self {
            run,
            poll: Poll::new().map_err(BenchError::Epoll)?,
            events: Events::with_capacity(EVENTS_PER_TURN),
            clients: Vec::new(),
            to_flush: Vec::new(),
            to_read: Vec::new(),
            reading: Vec::new(),
            raw: vec![0; READ_BYTES].into(),
            plain: Vec::new(),
            unanswered: 0,
            last_event_at: Instant::now(),
            last_heartbeat: Instant::now(),
            keep_alive_s: KEEP_ALIVE_S,
        })
    }

    pub fn open(
        &mut self,
        slot: usize,
        target: &'a BenchTarget,
        params: ConnectParams,
    ) -> BenchResult {
        let mut client = BenchClient::open(target, params)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll
            .registry()
            .register(&mut client.socket.stream, Token(slot), interest)
            .map_err(BenchError::Epoll)?;
        self.clients.resize_with(self.clients.len().max(slot + 1), || None);
        self.clients[slot] = Some(client);
        self.request_with(slot, |_| {})
    }

    /// Connects a client with a clean session to the run's broker in each of `slots`.
    pub fn open_all(&mut self, slots: Range<usize>, role: &str) -> BenchResult {
        let run = self.run;
        let params = |slot| ConnectParams::new(run.client_id(role, slot));
        self.open_each(slots, &run.target, params, PoolEvent::reject_delivery)
    }

    pub fn open_each(
        &mut self,
        slots: Range<usize>,
        target: &'a BenchTarget,
        params: impl Fn(usize) -> ConnectParams,
        mut handle: impl FnMut(usize, PoolEvent) -> BenchResult,
    ) -> BenchResult {
        for slot in slots {
            self.open(slot, target, params(slot))?;
            self.await_replies_until(CONNECTING_MAX - 1, "CONNACK", &mut handle)?;
        }
        self.await_replies("CONNACK", handle)
    }

    /// Returns the client in `slot`. What the caller writes to it is sent in the next turn.
    #[inline]
    pub fn client(&mut self, slot: usize) -> BenchResult<&mut BenchClient<'a>> {
        let Some(Some(client)) = self.clients.get_mut(slot) else {
            return Err(BenchError::EndedEarly { slot });
        };
        push_once(&mut self.to_flush, &mut client.is_queued_for_flush, slot);
        Ok(client)
    }

    pub fn subscribe(&mut self, slot: usize, filters: &[String], qos: QoS) -> BenchResult {
        self.request_with(slot, |client| client.subscribe(filters, qos))
    }

    pub fn unsubscribe(&mut self, slot: usize, filter: &str) -> BenchResult {
        self.request_with(slot, |client| client.unsubscribe(filter))
    }

    pub fn ping(&mut self, slot: usize) -> BenchResult {
        self.request_with(slot, BenchClient::ping)
    }

    /// Sends DISCONNECT on the open connections of `slots`, and waits until the broker has closed them.
    pub fn disconnect(&mut self, slots: Range<usize>) -> BenchResult {
        let mut open: usize = 0;
        for slot in slots {
            if let Ok(client) = self.client(slot) {
                client.disconnect();
                open += 1;
            }
        }
        while open > 0 {
            self.await_event("the broker to close after DISCONNECT", |_, event| {
                if matches!(event, PoolEvent::Closed) {
                    open = open.saturating_sub(1);
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    pub fn unanswered(&self) -> usize {
        self.unanswered
    }

    /// Runs turns until every request has its reply.
    pub fn await_replies(
        &mut self,
        waiting_for: &'static str,
        handle: impl FnMut(usize, PoolEvent) -> BenchResult,
    ) -> BenchResult {
        self.await_replies_until(0, waiting_for, handle)
    }

    /// Runs turns until at most `unanswered` requests await their reply.
    pub fn await_replies_until(
        &mut self,
        unanswered: usize,
        waiting_for: &'static str,
        mut handle: impl FnMut(usize, PoolEvent) -> BenchResult,
    ) -> BenchResult {
        while self.unanswered > unanswered {
            self.await_event(waiting_for, &mut handle)?;
        }
        Ok(())
    }

    /// Runs turns until there is an event.
    pub fn await_event(
        &mut self,
        waiting_for: &'static str,
        mut handle: impl FnMut(usize, PoolEvent) -> BenchResult,
    ) -> BenchResult {
        self.reset_timeout();
        let since = self.last_event_at;
        while self.last_event_at == since {
            self.check_timeout(waiting_for)?;
            self.turn(Duration::from_millis(20), &mut handle)?;
        }
        Ok(())
    }

    pub fn reset_timeout(&mut self) {
        self.last_event_at = Instant::now();
    }

    /// Fails if nothing has happened for the run's timeout.
    pub fn check_timeout(&self, waiting_for: &'static str) -> Result<(), TimeoutError> {
        let timeout = self.run.timeout;
        if self.last_event_at.elapsed() > timeout {
            return Err(TimeoutError { timeout, waiting_for });
        }
        Ok(())
    }

    /// Writes what is waiting, and reads once from the sockets that are ready within `wait`.
    pub fn turn(
        &mut self,
        wait: Duration,
        mut handle: impl FnMut(usize, PoolEvent) -> BenchResult,
    ) -> BenchResult {
        if self.last_heartbeat.elapsed() > Duration::from_secs(self.keep_alive_s.into()) / 2 {
            self.last_heartbeat = Instant::now();
            for slot in 0..self.clients.len() {
                if let Ok(client) = self.client(slot) {
                    client.send_heartbeat();
                }
            }
        }
        self.flush();
        let wait = if self.to_read.is_empty() { wait } else { Duration::ZERO };
        if let Err(error) = self.poll.poll(&mut self.events, Some(wait))
            && error.kind() != ErrorKind::Interrupted
        {
            return Err(BenchError::Epoll(error));
        }
        for event in &self.events {
            let Token(slot) = event.token();
            let Some(client) = &mut self.clients[slot] else { continue };
            client.is_read_closed |= event.is_read_closed() || event.is_error();
            if event.is_readable() || client.is_read_closed {
                push_once(&mut self.to_read, &mut client.is_queued_for_read, slot);
            } else {
                push_once(&mut self.to_flush, &mut client.is_queued_for_flush, slot);
            }
        }
        mem::swap(&mut self.reading, &mut self.to_read);
        for at in 0..self.reading.len() {
            self.read(self.reading[at], &mut handle)?;
        }
        self.reading.clear();
        Ok(())
    }

    fn request_with(
        &mut self,
        slot: usize,
        request: impl FnOnce(&mut BenchClient<'a>),
    ) -> BenchResult {
        self.unanswered += 1;
        self.client(slot).map(request)
    }

    fn flush(&mut self) {
        for slot in self.to_flush.drain(..) {
            let Some(client) = &mut self.clients[slot] else { continue };
            client.is_queued_for_flush = false;
            if !client.socket.flush() {
                push_once(&mut self.to_read, &mut client.is_queued_for_read, slot);
            }
        }
    }

    fn read(
        &mut self,
        slot: usize,
        handle: &mut impl FnMut(usize, PoolEvent) -> BenchResult,
    ) -> BenchResult {
        let Some(client) = &mut self.clients[slot] else { return Ok(()) };
        client.is_queued_for_read = false;
        let (bytes, status) = client.socket.read(&mut self.raw, &mut self.plain);
        let now = Instant::now();
        client.receive(bytes, (now - self.run.started_at).as_nanos() as u64, &mut |event| {
            self.last_event_at = now;
            self.unanswered -=
                usize::from(matches!(event, PoolEvent::Connected | PoolEvent::Answered));
            handle(slot, event)
        })?;
        self.keep_alive_s = self.keep_alive_s.min(client.keep_alive_s);
        match status {
            ReadStatus::Drained if !client.is_read_closed => {}
            ReadStatus::Drained | ReadStatus::More => {
                push_once(&mut self.to_read, &mut client.is_queued_for_read, slot)
            }
            ReadStatus::Ended(cause) if !client.expects_close => return Err(client.failure(cause)),
            ReadStatus::Ended(_) => {
                self.clients[slot] = None;
                self.last_event_at = now;
                return handle(slot, PoolEvent::Closed);
            }
        }
        if client.socket.has_unsent() {
            push_once(&mut self.to_flush, &mut client.is_queued_for_flush, slot);
        }
        Ok(())
    }
}

#[inline]
fn push_once(list: &mut Vec<usize>, is_listed: &mut bool, slot: usize) {
    if !mem::replace(is_listed, true) {
        list.push(slot);
    }
}
