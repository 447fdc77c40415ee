//! The broker with clients that others wrote, and under the storm script.

#[path = "../support/mod.rs"]
mod support;

mod mosquitto;
mod paho;
mod storm;
