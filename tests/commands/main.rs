//! What an operator runs: the commands on the admin API, `doctor`, the package, the OpenAPI document.

#[path = "../support/mod.rs"]
mod support;

mod clients;
#[cfg(feature = "cluster")]
mod cluster;
mod common;
mod doctor;
mod drain;
mod finding;
mod messages;
mod openapi;
mod package;
mod streams;
