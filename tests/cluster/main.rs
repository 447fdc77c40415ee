//! A cluster as its clients and operators meet it: broker processes on real NATS servers.

#![cfg(all(feature = "admin", feature = "cluster"))]

#[path = "../support/mod.rs"]
mod support;

// A cluster keeps the promises of one broker, so its scenarios use the same words.
#[allow(dead_code, reason = "this program uses a part")]
#[path = "../durability/scenario.rs"]
mod durability;
#[allow(dead_code, unused_imports, reason = "this program uses a part")]
#[path = "../protocol/common.rs"]
mod protocol;

mod busy;
mod common;
mod consumer;
mod orders;
mod rig;

mod backlogs;
mod deaths;
mod embedded;
mod fencing;
mod full_queues;
mod garbage;
mod interest;
mod joining;
mod messages;
mod migration;
mod outages;
mod replicas;
mod retained;
mod sessions;
mod shared;
mod takeover;
mod text;
