//! Running it in production: the admin port, histories, bans, metrics, logs and reloads.

#[path = "../support/mod.rs"]
mod support;

mod bans;
mod clients;
mod common;
mod credentials;
mod events;
mod flapping;
mod health;
mod history;
mod messages;
mod metrics;
mod port;
mod process;
mod reload;
mod trace;
