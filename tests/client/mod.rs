//! `batonmq::client`, and the commands `pub` and `sub` that are built on it.

mod basics;
mod commands;
mod common;
mod reconnect;
