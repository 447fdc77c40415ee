//! Running it in production: the admin port, histories, bans, metrics, logs and reloads.

mod bans;
mod clients;
#[cfg(feature = "cluster")]
mod cluster;
pub mod common;
mod credentials;
mod drain;
mod events;
mod flapping;
mod health;
mod history;
mod messages;
mod metrics;
mod port;
mod process;
mod reload;
mod text;
mod trace;
