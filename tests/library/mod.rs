//! The broker as a library: its builder and handle, interceptors, observers and the webhook.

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
