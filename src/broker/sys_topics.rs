//! The thread that keeps `$SYS/broker/...` up to date, under Mosquitto's names and in its formats.

use super::{BrokerState, StatsSnapshot, resident_bytes};
use crate::shard::Command;
use crossbeam_channel::{RecvTimeoutError, Sender};
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// How soon it notices that a reload has changed the interval.
const RELOAD_CHECK: Duration = Duration::from_secs(1);
const LOAD_MINUTES: [u8; 3] = [1, 5, 15];

/// The thread ends when this is dropped.
pub struct SysTopics(Option<(Sender<()>, JoinHandle<()>)>);

/// The maximums and moving averages over all readings so far.
#[derive(Default)]
struct Averages {
    connections_max: u64,
    heap_max: u64,
    /// By topic: the last count, and its moving averages for each minute.
    loads: BTreeMap<&'static str, (u64, [f64; 3])>,
}

impl SysTopics {
    /// Sends the first values to the shard, and starts the thread.
    pub fn start(broker: Arc<BrokerState>) -> io::Result<Self> {
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let mut state = Averages::default();
        let mut last = None::<Instant>;
        let mut update = move || {
            broker.rates.lock().sample(&broker.shared.counters);
            if let Some(write_queue) = &broker.write_queue {
                write_queue.health.log_hang();
            }
            let interval = broker.current.read().sys_interval;
            if interval.is_zero() {
                if last.take().is_some() {
                    broker.shards[0].tell(Command::PublishStatistics(Vec::new()));
                }
                return RELOAD_CHECK;
            }
            let passed = last.map_or(interval, |last| last.elapsed());
            if passed < interval {
                return RELOAD_CHECK.min(interval - passed);
            }
            last = Some(Instant::now());
            let values = state.values(&broker.snapshot(), passed);
            broker.shards[0].tell(Command::PublishStatistics(values));
            RELOAD_CHECK.min(interval)
        };
        let mut rest = update();
        let thread = thread::Builder::new().name("statistics".into()).spawn(move || {
            while stopped.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
                rest = update();
            }
        })?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for SysTopics {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Averages {
    fn values(&mut self, snapshot: &StatsSnapshot, passed: Duration) -> Vec<(String, String)> {
        let stats = &snapshot.stats;
        let heap = resident_bytes();
        self.connections_max = self.connections_max.max(stats.connections);
        self.heap_max = self.heap_max.max(heap);
        let offline = stats.sessions.saturating_sub(stats.connections);
        let dropped = stats.drops.values().sum();
        let stored = snapshot.retained + snapshot.sum(|s| &s.queued);
        let shared = snapshot.sum(|s| &s.shared_subscriptions);
        let packets_in = snapshot.sum(|s| &s.packets_received);
        let packets_out = stats.sent + snapshot.sum(|s| &s.replies);
        let bytes_in = snapshot.sum(|s| &s.bytes_received);
        let bytes_out = snapshot.sum(|s| &s.bytes_sent);
        let counts = [
            ("clients/total", stats.sessions),
            ("clients/maximum", self.connections_max),
            ("clients/connected", stats.connections),
            ("clients/active", stats.connections),
            ("clients/disconnected", offline),
            ("clients/inactive", offline),
            ("clients/expired", snapshot.sum(|s| &s.sessions_expired)),
            ("connections/socket/count", snapshot.sum(|s| &s.sockets)),
            ("messages/stored", stored),
            ("store/messages/count", stored),
            ("store/messages/bytes", stats.retained_bytes + stats.queued_bytes),
            ("subscriptions/count", snapshot.sum(|s| &s.subscriptions).saturating_sub(shared)),
            ("shared_subscriptions/count", shared),
            ("retained messages/count", snapshot.retained),
            ("heap/current", heap),
            ("heap/maximum", self.heap_max),
            ("messages/received", packets_in),
            ("messages/sent", packets_out),
            ("bytes/received", bytes_in),
            ("bytes/sent", bytes_out),
            ("publish/messages/received", stats.received),
            ("publish/messages/sent", stats.sent),
            ("publish/messages/dropped", dropped),
            ("publish/bytes/received", snapshot.sum(|s| &s.payload_bytes_received)),
            ("publish/bytes/sent", snapshot.sum(|s| &s.payload_bytes_sent)),
        ];
        let loads = [
            ("messages/received", packets_in),
            ("messages/sent", packets_out),
            ("publish/received", stats.received),
            ("publish/sent", stats.sent),
            ("publish/dropped", dropped),
            ("bytes/received", bytes_in),
            ("bytes/sent", bytes_out),
            ("sockets", snapshot.sum(|s| &s.sockets)),
            ("connections", snapshot.sum(|s| &s.connects)),
        ];

        let mut values = Vec::new();
        let mut put =
            |topic: &str, value: String| values.push((format!("$SYS/broker/{topic}"), value));
        put("version", format!("batonmq version {}", env!("CARGO_PKG_VERSION")));
        put("uptime", format!("{} seconds", snapshot.uptime_s));
        for (topic, count) in counts {
            put(topic, count.to_string());
        }
        let passed_minutes = passed.as_secs_f64() / 60.0;
        for (topic, count) in loads {
            let (before, averages) = self.loads.entry(topic).or_default();
            let rate =
                count.saturating_sub(std::mem::replace(before, count)) as f64 / passed_minutes;
            for (average, minutes) in averages.iter_mut().zip(LOAD_MINUTES) {
                *average = rate + (*average - rate) * (-passed_minutes / f64::from(minutes)).exp();
                put(&format!("load/{topic}/{minutes}min"), format!("{average:.2}"));
            }
        }
        values
    }
}
