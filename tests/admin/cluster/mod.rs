//! The admin port of a cluster's node.

mod access;
mod files;
mod flapping;
mod streams;
mod views;

use crate::admin::common::*;
use crate::support::nats::NatsServers;

/// With messages so small that a page of a list needs several.
fn servers() -> NatsServers {
    NatsServers::with_config(1, "max_payload: 16384")
}

fn settings(nats: &NatsServers, name: &str) -> String {
    format!(
        "threads = 2\nnode = '{name}'\nmqtt.connect_timeout = '60s'\ncluster.servers = {:?}\n",
        nats.urls()
    )
}

/// Returns when each knows all.
fn nodes<const N: usize>(nats: &NatsServers, names: [&str; N]) -> [(Daemon, Api); N] {
    let nodes = names.map(|name| start(&settings(nats, name)));
    for (_, api) in nodes.iter() {
        await_states(api, &["serving"; N]);
    }
    nodes
}

#[track_caller]
fn await_states(api: &Api, states: &[&str]) {
    let has_them = || (texts(&api.list("/nodes"), "state") == states).then_some(());
    wait_for(&format!("the nodes to be {states:?}"), has_them);
}

fn login(daemon: &Daemon, user: &str, password: &str) -> Result<Client, u8> {
    Client::try_connect(daemon.address(), &Connect::new(5, user).login(user, password))
}

fn credential(name: &str) -> Value {
    json!({"name": name, "username": name, "password": "word"})
}
