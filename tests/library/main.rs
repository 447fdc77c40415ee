//! The broker as a library: its builder and handle, interceptors, observers and the webhook.

#[path = "../support/mod.rs"]
mod support;

mod common;
mod full_queues;
mod handle;
mod interceptors;
mod observers;
mod permissions;
mod process;
mod shutdown;
mod text;
mod webhook;
