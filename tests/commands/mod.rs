//! What an operator runs: the commands on the admin API, `doctor`, the package, the OpenAPI
//! document.

mod clients;
#[cfg(feature = "cluster")]
mod cluster;
mod common;
mod discovery;
mod doctor;
mod drain;
mod messages;
mod openapi;
mod package;
mod streams;
