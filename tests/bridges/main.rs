//! Bridges between batonmq and a real Mosquitto, and between two batonmq.

#[path = "../support/mod.rs"]
mod support;

mod common;
mod forwarding;
mod from_mosquitto;
mod outages;
mod peers;
mod refusals;
mod settings;
mod status;
