//! The limits of a NATS account or server that can stop a node.

use parking_lot::Mutex;
use std::time::{Duration, Instant};

/// What was refused is tried again well within this time.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(3);

/// The last limit that JetStream has refused something for, and when.
#[derive(Default)]
pub struct ReachedLimit(Mutex<Option<(&'static str, Instant)>>);

impl ReachedLimit {
    /// Notes one of JetStream's error codes, and logs a limit that it newly names.
    pub fn note(&self, code: u32) {
        let Some(advice) = advice(code) else { return };
        if self.current() != Some(advice) {
            log::error!("{advice}");
        }
        *self.0.lock() = Some((advice, Instant::now()));
    }

    pub fn current(&self) -> Option<&'static str> {
        let (advice, at) = (*self.0.lock())?;
        (at.elapsed() < REFUSAL_LIFETIME).then_some(advice)
    }
}

/// Returns the limit behind one of JetStream's error codes, and what to do about it.
pub fn advice(code: u32) -> Option<&'static str> {
    Some(match code {
        10002 => "the NATS account has reached its JetStream limit max_file; raise it",
        10023 => "a NATS server has reached its JetStream limit max_file_store; raise it",
        10026 => "the NATS account has reached its JetStream limit max_consumers; raise it",
        10027 => {
            "the NATS account has reached its JetStream limit max_streams; a cluster needs two \
             streams, and one more for each node"
        }
        10047 => {
            "the NATS account's JetStream limit max_file, or a server's max_file_store, leaves no \
             room; raise it"
        }
        10113 | 10122 => {
            "the NATS account's JetStream limit max_bytes_required or disk_max_stream_bytes asks \
             for streams of a bounded size, which a log cannot be; remove that limit"
        }
        10120 => {
            "the NATS account's JetStream limits have no tier for this number of replicas; add \
             one, or set cluster.replicas"
        }
        _ => return None,
    })
}
