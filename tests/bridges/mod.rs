//! Bridges between batonmq and a real Mosquitto, and between two batonmq.

mod by_hand;
mod common;
mod forwarding;
mod from_mosquitto;
mod full_queues;
mod local;
mod outages;
mod refusals;
mod settings;
mod status;
mod text;
