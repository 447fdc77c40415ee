//! An MQTT 3.1, 3.1.1 and 5.0 broker.
//!
//! It runs one thread for each shard. A shard has its own `epoll` loop and owns the client ids that
//! hash to it: their connections, sessions, subscriptions and timers, with no lock on any of them.
//! Shards send each other batches of messages. Side threads write, compact and read the log.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! let broker = batonmq::Broker::builder()
//!     .listen("mqtt://127.0.0.1:0")
//!     .data_dir(folder.path())
//!     .start()?;
//! println!("serving on {}", broker.addresses()[0]);
//! broker.shutdown()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The library logs through the `log` crate, and installs no logger and no signal handler.

// Much that shards can tell is only asked for through the admin port, or by a cluster.
#![cfg_attr(not(all(feature = "admin", feature = "cluster")), allow(dead_code, unused_imports))]

// Each uses only those above it.
mod topic;

mod codec;

mod model;

mod wal;

mod history;

mod access;

mod session;

mod routing;

mod transport;

mod shard;

mod store;

mod reactor;

pub mod client;

mod connector;

#[cfg(feature = "cluster")]
mod cluster;

mod control;

#[cfg(feature = "admin")]
mod admin;

mod bench;
mod broker;
mod cli;
mod config;
mod error;
mod import;

pub use access::api::{Authenticator, Authorizer, Certificate, Denial, Exchange, Grant, Identity};
pub use access::api::{Login, Permissions, Step, Verdict};
pub use access::hooks::{Action, Connection, Ending, Interceptor, Observer};
pub use access::{ClientLimits, OverRate};
pub use broker::{Broker, Builder};
pub use client::Subscription;
pub use codec::{DisallowedText, QoS, Version};
pub use config::Config;
pub use control::Reloaded;
pub use error::Error;
pub use model::{Class, DropReason, InvalidTopic, Message, Stats};

pub use store::{Disk, DiskSpace, StoreError};

/// The whole of the `batonmq` binary. Not a stable interface.
#[doc(hidden)]
pub fn run_command_line() -> std::process::ExitCode {
    cli::main()
}

/// For this repository's simulator and benchmarks. Not a stable interface.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::access::{Admission, Attempt, AuthChain, Outcome, Presumed};
    pub use crate::{codec::*, model::*, routing::*, shard::*, store::*, topic::*, wal::*};

    pub fn settings(config: &crate::Config) -> (Settings, StoreSettings) {
        (config.shard_settings(), config.store.clone())
    }
}
