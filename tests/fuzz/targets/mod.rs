//! What is fuzzed. A target takes any bytes, and panics if a parser mishandles them.

pub mod acl;
pub mod boot;
pub mod codec;
pub mod log;
pub mod memory_disk;
pub mod mosquitto_db;
pub mod websocket;

pub struct Target {
    pub name: &'static str,
    /// Returns whether the parser accepted the input.
    pub run: fn(&[u8]) -> bool,
    /// Returns the inputs to start from, all of which are accepted.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const ALL: &[Target] = &[
    Target { name: "codec", run: codec::run, seeds: codec::seeds },
    Target { name: "websocket", run: websocket::run, seeds: websocket::seeds },
    Target { name: "log", run: log::run, seeds: log::seeds },
    Target { name: "boot", run: boot::run, seeds: log::seeds },
    Target { name: "acl", run: acl::run, seeds: acl::seeds },
    Target { name: "mosquitto_db", run: mosquitto_db::run, seeds: mosquitto_db::seeds },
];
