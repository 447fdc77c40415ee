//! Bridges between batonmq and a real Mosquitto, and between two batonmq.

mod common;
mod forwarding;
mod from_mosquitto;
mod full_queues;
mod local;
mod outages;
mod refusals;
mod scripted_remote;
mod settings;
mod status;
mod text;
