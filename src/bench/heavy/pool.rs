//! Heavy clients on one `epoll`. They take turns, one in each step.

use super::client::{HeavyClient, StepBuffers};
use super::script::Script;
use crate::bench::{BenchError, BenchResult, BenchRun};
use mio::{Events, Poll, Token};
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::mem;
use std::ops::Range;
use std::time::{Duration, Instant};

const EVENTS_PER_STEP: usize = 64;
/// This is below Mosquitto's listen backlog of 100.
const CONNECTING_MAX: usize = 64;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How many clients a step looks at for a heartbeat.
const HEARTBEATS_PER_STEP: usize = 64;

pub struct HeavyPool<'a> {
    run: &'a BenchRun,
    poll: Poll,
    events: Events,
    scripts: Box<dyn Iterator<Item = Script> + 'a>,
    has_started_all: bool,
    clients: Vec<HeavyClient>,
    ready: ReadyQueue,
    buffers: StepBuffers,
    connecting: usize,
    unfinished: usize,
    last_progress_at: Instant,
    last_heartbeat: Instant,
    /// The clients that the current round of heartbeats has not reached.
    heartbeats: Range<usize>,
}

/// The clients that can take a step, each at most once.
#[derive(Default)]
struct ReadyQueue {
    slots: VecDeque<usize>,
    is_queued: Vec<bool>,
}

impl<'a> HeavyPool<'a> {
    pub fn new(run: &'a BenchRun, scripts: impl Iterator<Item = Script> + 'a) -> BenchResult<Self> {
        Ok(Self {
            run,
            poll: Poll::new().map_err(BenchError::Epoll)?,
            events: Events::with_capacity(EVENTS_PER_STEP),
            scripts: Box::new(scripts),
            has_started_all: false,
            clients: Vec::new(),
            ready: ReadyQueue::default(),
            buffers: StepBuffers::default(),
            connecting: 0,
            unfinished: 0,
            last_progress_at: Instant::now(),
            last_heartbeat: Instant::now(),
            heartbeats: 0..0,
        })
    }

    /// Returns the clients that have started, in the order of their scripts.
    pub fn clients(&self) -> &[HeavyClient] {
        &self.clients
    }

    pub fn is_busy(&self) -> bool {
        self.can_start() || !self.ready.slots.is_empty()
    }

    /// Starts one client, or lets one take a step. If none can, this waits for at most `wait`.
    pub fn step(&mut self, wait: Duration) -> BenchResult {
        if self.can_start() {
            return self.start_client();
        }
        self.send_heartbeats();
        let wait = if self.is_busy() { Duration::ZERO } else { wait };
        if let Err(error) = self.poll.poll(&mut self.events, Some(wait))
            && error.kind() != ErrorKind::Interrupted
        {
            return Err(BenchError::Epoll(error));
        }
        for event in &self.events {
            let Token(slot) = event.token();
            self.clients[slot].handle_event(event);
            self.ready.push(slot);
        }
        if let Some(slot) = self.ready.pop() {
            self.step_client(slot);
        }
        Ok(())
    }

    /// Takes steps until all clients have finished, or none has advanced for the run's timeout.
    pub fn finish(&mut self) -> BenchResult {
        self.last_progress_at = Instant::now();
        while (!self.has_started_all || self.unfinished > 0)
            && self.last_progress_at.elapsed() <= self.run.timeout
        {
            self.step(Duration::from_millis(20))?;
        }
        Ok(())
    }

    fn can_start(&self) -> bool {
        !self.has_started_all && self.connecting < CONNECTING_MAX
    }

    fn start_client(&mut self) -> BenchResult {
        let Some(script) = self.scripts.next() else {
            self.has_started_all = true;
            return Ok(());
        };
        let token = Token(self.clients.len());
        self.clients.push(HeavyClient::open(
            &self.run.target,
            script,
            self.poll.registry(),
            token,
        )?);
        self.ready.is_queued.push(false);
        self.connecting += 1;
        self.unfinished += 1;
        Ok(())
    }

    fn step_client(&mut self, slot: usize) {
        let client = &mut self.clients[slot];
        let was_connecting = client.is_connecting();
        let was_finished = client.is_finished();
        let before = (client.sent_bytes(), client.deliveries());
        if client.step(&mut self.buffers) {
            self.ready.push(slot);
        }
        let has_finished = !was_finished && client.is_finished();
        self.connecting -= usize::from(was_connecting && !client.is_connecting());
        self.unfinished -= usize::from(has_finished);
        if has_finished || before != (client.sent_bytes(), client.deliveries()) {
            self.last_progress_at = Instant::now();
        }
    }

    fn send_heartbeats(&mut self) {
        if self.heartbeats.is_empty() && self.last_heartbeat.elapsed() > HEARTBEAT_INTERVAL {
            self.last_heartbeat = Instant::now();
            self.heartbeats = 0..self.clients.len();
        }
        for slot in self.heartbeats.by_ref().take(HEARTBEATS_PER_STEP) {
            if self.clients[slot].send_heartbeat() {
                self.ready.push(slot);
            }
        }
    }
}

impl ReadyQueue {
    fn push(&mut self, slot: usize) {
        if !mem::replace(&mut self.is_queued[slot], true) {
            self.slots.push_back(slot);
        }
    }

    fn pop(&mut self) -> Option<usize> {
        let slot = self.slots.pop_front()?;
        self.is_queued[slot] = false;
        Some(slot)
    }
}
