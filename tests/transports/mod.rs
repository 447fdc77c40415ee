//! TLS, WebSocket and the PROXY protocol, on a broker whose three shards hand connections on.

mod common;

mod client_certificates;
mod every_way;
mod files;
mod origins;
mod proxy;
mod stalls;
mod tls;
mod upgrade;
mod websocket;
mod withdrawal;
