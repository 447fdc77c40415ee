//! What the tests and benchmarks share: clients, launchers and network faults, one of each.

pub mod api;
mod client;
pub mod codes;
mod daemon;
mod embedded;
pub mod endpoint;
mod isolation;
mod mosquitto;
#[allow(dead_code, reason = "the unit tests in src use the rest")]
pub mod nats;
pub mod pki;
mod process;
mod relay;
mod scripted_broker;
pub mod tools;
pub mod websocket;
pub mod wire;

pub use api::Api;
pub use client::Client;
pub use daemon::{Daemon, after_shell, batonmq, listener_address, run};
pub use embedded::Embedded;
pub use isolation::{is_child_process, rerun_current_test, run_in_own_process};
pub use mosquitto::Mosquitto;
pub use process::Process;
pub use relay::Relay;
pub use rustix::process::Signal;
pub use scripted_broker::ScriptedBroker;
pub use wire::{Connect, Packet, Properties, Publish};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::time::{Duration, Instant};

/// How long anything may take that is bound to happen. Only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Raises this process's limit on open files as far as it may, and returns the new limit.
pub fn raise_file_limit() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    maximum.unwrap_or(u64::MAX)
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
