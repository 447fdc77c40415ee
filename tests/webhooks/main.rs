//! The binary's webhooks through restarts, crashes, refusals and the death of a node.

#![cfg(all(feature = "admin", feature = "cluster"))]

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, unused_imports, reason = "this program uses a part")]
#[path = "../admin/common.rs"]
mod admin;
#[allow(dead_code, reason = "this program uses a part")]
#[path = "../cluster/rig.rs"]
mod rig;

mod common;
mod endpoint;

mod answers;
mod cluster;
mod restarts;
mod session;
