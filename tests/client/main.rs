//! `batonmq::client`, and the commands `pub` and `sub` that are built on it.

#[path = "../bridges/peers.rs"]
mod peers;
#[path = "../support/mod.rs"]
mod support;

mod basics;
mod commands;
mod common;
mod reconnect;
