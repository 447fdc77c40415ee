//! A cluster as its clients and operators meet it: broker processes on real NATS servers.

mod busy;
mod common;
mod consumer;
mod orders;
pub mod rig;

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
mod storm;
mod takeover;
mod text;
