//! Connections that take each other's client ids over, while a watcher follows their status.
//!
//! Each has a will on `PREFIX/s/ID`, and publishes there that it is online. An id is taken over
//! again once the watcher has that message and the broker has closed the previous connection.

use super::event::{PoolEvent, ReceivedMessage};
use super::payload::{PAYLOAD_BYTES_MIN, PayloadCodec, PayloadHeader};
use super::pool::ClientPool;
use super::target::ConnectParams;
use super::{BackgroundLoad, BenchReport, BenchResult, BenchRun, due};
use crate::codec::QoS;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A connection takes tens of microseconds to open, and a flow may be waiting for its turn.
const OPENS_PER_STEP: usize = 4;
/// A status payload has `ONLINE` or `OFFLINE` in its header's time field.
const ONLINE: u64 = 1;
const OFFLINE: u64 = 0;

pub struct StormBench {
    pub client_ids: u32,
    /// Takeovers a second. `None` means as fast as the broker allows.
    pub per_s: Option<u32>,
    pub length: Duration,
}

/// A running storm. Id `n` alternates between slots `2n` and `2n + 1`, and the watcher has the last slot.
pub struct TakeoverLoad<'a> {
    run: &'a BenchRun,
    pool: ClientPool<'a>,
    statuses: StatusChecker<'a>,
    per_s: Option<u32>,
    started_at: Instant,
    last_step: Duration,
    opened: u64,
}

struct StatusChecker<'a> {
    prefix: &'a str,
    payloads: PayloadCodec,
    ids: Vec<IdStatus>,
    idle_ids: VecDeque<usize>,
    /// Slots that have had their CONNACK, and have yet to publish their status.
    connected: Vec<usize>,
    takeovers: u64,
    wills: u64,
    late_wills: u64,
}

#[derive(Clone, Default)]
struct IdStatus {
    connections: u64,
    /// How many of the connections the watcher has seen online.
    announced: u64,
    closed: u64,
    last_will: Option<u64>,
}

impl StormBench {
    pub fn run(&self, run: &BenchRun) -> BenchResult<BenchReport> {
        let mut load = self.start(run)?;
        let mut report = BenchReport::default();
        let from = run.meter.read()?;
        while from.at.elapsed() < self.length {
            load.turn(Duration::from_millis(1))?;
        }
        let to = run.meter.read()?;
        report.add_rates("takeovers", load.statuses.takeovers, from, to);
        report.add_broker_usage(from, to);
        load.stop(&mut report)?;
        Ok(report)
    }

    pub(super) fn start<'a>(&self, run: &'a BenchRun) -> BenchResult<TakeoverLoad<'a>> {
        let mut pool = ClientPool::new(run)?;
        let ids = self.client_ids as usize;
        pool.open_all(2 * ids..2 * ids + 1, "watch")?;
        pool.subscribe(2 * ids, &[format!("{}/s/+", run.prefix)], QoS::AtMostOnce)?;
        pool.await_replies("SUBACK", PoolEvent::reject_delivery)?;
        let statuses = StatusChecker {
            prefix: &run.prefix,
            payloads: PayloadCodec::new(run.nonce, PAYLOAD_BYTES_MIN),
            ids: vec![IdStatus::default(); ids],
            idle_ids: (0..ids).collect(),
            connected: Vec::new(),
            takeovers: 0,
            wills: 0,
            late_wills: 0,
        };
        Ok(TakeoverLoad {
            run,
            pool,
            statuses,
            per_s: self.per_s,
            started_at: Instant::now(),
            last_step: Duration::ZERO,
            opened: 0,
        })
    }
}

impl TakeoverLoad<'_> {
    fn turn(&mut self, wait: Duration) -> BenchResult {
        self.last_step = self.started_at.elapsed();
        let due = self.per_s.map_or(u64::MAX, |per_s| due(per_s, self.last_step));
        for _ in (self.opened..due).take(OPENS_PER_STEP) {
            let Some(id) = self.statuses.idle_ids.pop_front() else { break };
            self.take_over(id)?;
        }
        let has_more = self.opened < due && !self.statuses.idle_ids.is_empty();
        self.poll(if has_more { Duration::ZERO } else { wait })
    }

    fn take_over(&mut self, id: usize) -> BenchResult {
        let number = self.statuses.ids[id].connections;
        let slot = 2 * id + number as usize % 2;
        if number > 0 {
            self.pool.client(slot ^ 1)?.expects_close = true;
        }
        let will = Some((self.statuses.topic(id), self.statuses.payload(id, number, OFFLINE)));
        let params = ConnectParams { will, ..ConnectParams::new(self.run.client_id("rival", id)) };
        self.statuses.ids[id].connections += 1;
        self.opened += 1;
        self.pool.open(slot, &self.run.target, params)
    }

    fn poll(&mut self, wait: Duration) -> BenchResult {
        self.pool.turn(wait, |slot, event| self.statuses.handle(slot, event))?;
        while let Some(slot) = self.statuses.connected.pop() {
            let id = slot / 2;
            let payload = self.statuses.payload(id, self.statuses.ids[id].connections - 1, ONLINE);
            let topic = self.statuses.topic(id);
            let client = self.pool.client(slot)?;
            client.publish(topic.as_bytes(), QoS::AtMostOnce, false, payload.len()).extend(payload);
        }
        Ok(())
    }

    fn stop(mut self, report: &mut BenchReport) -> BenchResult {
        self.pool.reset_timeout();
        while self.statuses.idle_ids.len() < self.statuses.ids.len() {
            self.poll(Duration::from_millis(1))?;
            let is_status_missing =
                self.statuses.ids.iter().any(|id| id.announced < id.connections);
            self.pool.check_timeout(if is_status_missing {
                "the status of a new connection, which is lost"
            } else {
                "the end of a connection that was taken over"
            })?;
        }
        report.add("wills", self.statuses.wills as f64);
        report.add("wills_after_successor", self.statuses.late_wills as f64);
        self.pool.disconnect(0..2 * self.statuses.ids.len() + 1)
    }
}

impl BackgroundLoad for TakeoverLoad<'_> {
    fn step(&mut self) -> BenchResult {
        self.turn(Duration::ZERO)
    }

    fn finish(self: Box<Self>, report: &mut BenchReport) -> BenchResult {
        report
            .add("takeovers_per_s", self.statuses.takeovers as f64 / self.last_step.as_secs_f64());
        self.stop(report)
    }
}

impl StatusChecker<'_> {
    fn topic(&self, id: usize) -> String {
        format!("{}/s/{id}", self.prefix)
    }

    fn payload(&self, id: usize, number: u64, state: u64) -> Vec<u8> {
        let mut payload = Vec::new();
        self.payloads
            .write(&mut payload, PayloadHeader { sender: id as u32, number, time_ns: state });
        payload
    }

    fn handle(&mut self, slot: usize, event: PoolEvent) -> BenchResult {
        match event {
            PoolEvent::Delivery(delivery) if slot / 2 == self.ids.len() => {
                return self.check(delivery);
            }
            PoolEvent::Delivery(_) => return PoolEvent::reject_delivery(slot, event),
            PoolEvent::Connected => self.connected.push(slot),
            PoolEvent::Closed => {
                self.ids[slot / 2].closed += 1;
                self.finish_takeover_if_done(slot / 2);
            }
            PoolEvent::Acknowledged | PoolEvent::Answered => {}
        }
        Ok(())
    }

    fn check(&mut self, delivery: ReceivedMessage) -> BenchResult {
        let header =
            self.payloads.read(delivery.payload).ok_or_else(|| delivery.corrupt("payload"))?;
        let id = header.sender as usize;
        if id >= self.ids.len() || delivery.topic != self.topic(id).as_bytes() {
            return Err(delivery.corrupt("topic"));
        }
        let status = &mut self.ids[id];
        if header.time_ns == ONLINE && header.number == status.announced {
            status.announced += 1;
            self.finish_takeover_if_done(id);
        } else if header.time_ns == OFFLINE
            && status.last_will.replace(header.number) != Some(header.number)
        {
            // Brokers differ on whether a takeover sends the will, and MQTT sets no order between
            // two connections, so these are counted and do not fail the run.
            self.wills += 1;
            self.late_wills += u64::from(status.announced > header.number + 1);
        } else {
            return Err(delivery.repeated("a status on"));
        }
        Ok(())
    }

    fn finish_takeover_if_done(&mut self, id: usize) {
        let status = &self.ids[id];
        if status.announced == status.connections && status.closed + 1 == status.connections {
            self.takeovers += u64::from(status.closed > 0);
            self.idle_ids.push_back(id);
        }
    }
}
