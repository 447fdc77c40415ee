//! The binary's webhooks through restarts, crashes, refusals and the death of a node.

mod common;

mod answers;
mod cluster;
mod restarts;
mod session;
