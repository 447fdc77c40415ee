//! Many clients that connect, subscribe, stay silent, get one message each, and leave at once.

use super::event::PoolEvent;
use super::payload::{PAYLOAD_BYTES_MIN, PayloadCodec, PayloadHeader};
use super::pool::ClientPool;
use super::{BenchError, BenchReport, BenchResult, BenchRun};
use crate::codec::QoS;
use std::time::{Duration, Instant};

const UNANSWERED_MAX: usize = 256;
/// How many clients close between two polls of the probe, the client that measures stalls.
const CLOSES_PER_TURN: usize = 64;

pub struct IdleBench {
    pub clients: u32,
    /// Whether all subscribe to the same filter. Otherwise each has its own.
    pub one_filter: bool,
    pub length: Duration,
}

impl IdleBench {
    pub fn run(&self, run: &BenchRun) -> BenchResult<BenchReport> {
        let mut report = BenchReport::default();
        let clients = self.clients as usize;
        let mut pool = ClientPool::new(run)?;
        let mut probe = ClientPool::new(run)?;
        probe.open_all(0..1, "by")?;
        let empty = run.meter.read()?;
        let kernel_before = run.meter.kernel_memory();
        pool.open_all(0..clients, "idle")?;
        for slot in 0..clients {
            pool.subscribe(slot, &[self.topic(run, slot)], QoS::AtMostOnce)?;
            pool.await_replies_until(UNANSWERED_MAX, "SUBACK", PoolEvent::reject_delivery)?;
        }
        pool.await_replies("SUBACK", PoolEvent::reject_delivery)?;
        let joined = run.meter.read()?;
        while joined.at.elapsed() < self.length {
            pool.turn(Duration::from_millis(20), PoolEvent::reject_delivery)?;
            probe.turn(Duration::ZERO, PoolEvent::reject_delivery)?;
        }
        let held = run.meter.read()?;
        report.add_rates("connections", self.clients.into(), empty, joined);
        report.add_bytes_each("bytes_per_client", self.clients.into(), empty, held);
        if let Some((before, after)) = kernel_before.zip(run.meter.kernel_memory()) {
            let each = |bytes: f64| bytes / f64::from(self.clients);
            report.add("slab_bytes_per_client", each(after.slab_bytes - before.slab_bytes));
            report.add(
                "tcp_bytes_per_client",
                each(after.tcp_buffer_bytes - before.tcp_buffer_bytes),
            );
        }
        report.add_broker_usage(joined, held);

        self.check_all_served(run, &mut pool, &mut probe)?;
        let present = run.meter.read()?;
        let stall = self.close_all(&mut pool, &mut probe)?;
        report.add_rates("departures", self.clients.into(), present, run.meter.read()?);
        report.add("departure_stall_us", stall.as_secs_f64() * 1e6);
        probe.disconnect(0..1)?;
        Ok(report)
    }

    fn topic_number(&self, slot: usize) -> usize {
        if self.one_filter { 0 } else { slot }
    }

    fn topic(&self, run: &BenchRun, slot: usize) -> String {
        format!("{}/i/{}", run.prefix, self.topic_number(slot))
    }

    /// Checks that every client still receives a message.
    fn check_all_served(
        &self,
        run: &BenchRun,
        pool: &mut ClientPool,
        probe: &mut ClientPool,
    ) -> BenchResult {
        let payloads = PayloadCodec::new(run.nonce, PAYLOAD_BYTES_MIN);
        let clients = self.clients as usize;
        let header =
            |slot| PayloadHeader { sender: 0, number: self.topic_number(slot) as u64, time_ns: 0 };
        let mut answered = vec![false; clients];
        let mut missing = clients;
        for slot in 0..=self.topic_number(clients - 1) {
            let topic = self.topic(run, slot);
            let bytes = payloads.payload_bytes();
            let out = probe.client(0)?.publish(topic.as_bytes(), QoS::AtMostOnce, false, bytes);
            payloads.write(out, header(slot));
        }
        pool.reset_timeout();
        while missing > 0 {
            probe.turn(Duration::ZERO, PoolEvent::reject_delivery)?;
            pool.turn(Duration::from_millis(1), |slot, event| {
                let PoolEvent::Delivery(delivery) = event else { return Ok(()) };
                let is_ours = delivery.topic == self.topic(run, slot).as_bytes();
                if !is_ours || payloads.read(delivery.payload) != Some(header(slot)) {
                    return Err(delivery.corrupt("topic or payload"));
                }
                if std::mem::replace(&mut answered[slot], true) {
                    return Err(delivery.repeated("the message on"));
                }
                missing -= 1;
                Ok(())
            })?;
            if let Err(timeout) = pool.check_timeout("them") {
                return Err(BenchError::LostDeliveries {
                    missing: missing as u64,
                    expected: clients as u64,
                    example: None,
                    timeout,
                });
            }
        }
        Ok(())
    }

    /// Closes every client's socket without DISCONNECT, and waits until the broker has closed its
    /// ends and answered one more ping. Returns the longest that the probe waited for a PINGRESP.
    fn close_all(&self, pool: &mut ClientPool, probe: &mut ClientPool) -> BenchResult<Duration> {
        let mut to_close = 0..self.clients as usize;
        let mut open = self.clients;
        let mut asked = Instant::now();
        let mut stall = Duration::ZERO;
        let mut is_last = false;
        pool.reset_timeout();
        loop {
            if probe.unanswered() == 0 {
                stall = stall.max(asked.elapsed());
                if is_last {
                    return Ok(stall);
                }
                asked = Instant::now();
                is_last = open == 0;
                probe.ping(0)?;
            }
            let wait = if to_close.is_empty() { Duration::from_millis(1) } else { Duration::ZERO };
            probe.turn(wait, PoolEvent::reject_delivery)?;
            for slot in to_close.by_ref().take(CLOSES_PER_TURN) {
                pool.client(slot)?.hang_up();
            }
            pool.turn(Duration::ZERO, |slot, event| {
                open -= u32::from(matches!(event, PoolEvent::Closed));
                PoolEvent::reject_delivery(slot, event)
            })?;
            pool.check_timeout("the end of the connections that hung up")?;
        }
    }
}
