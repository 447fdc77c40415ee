//! What the test programs share: MQTT from a client's side, a socket client, and a broker process.

#![allow(dead_code, unused_imports, reason = "each test program uses a part")]

mod client;
mod daemon;
pub mod nats;
pub mod pki;
pub mod tools;
pub mod wire;

pub use client::Client;
pub use daemon::{Daemon, batonmq};
pub use wire::{Connect, Packet, Properties, Publish};

use std::time::{Duration, Instant};

/// How long anything may take that is bound to happen. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
