//! A broker's health and metrics, as a monitoring system reads them.

use crate::support::{Daemon, PATIENCE, batonmq, wait_for};
use std::path::Path;
use ureq::Agent;

pub struct Watch {
    url: String,
    agent: Agent,
}

impl Watch {
    /// Starts the broker with an admin port.
    #[track_caller]
    pub fn launch(broker: &mut Daemon, config: &str) -> Self {
        let mut command = batonmq();
        command.args(["--admin", "127.0.0.1:0"]);
        broker.launch_with(command, config);
        Self::of(&broker.data_dir())
    }

    pub fn of(data_dir: &Path) -> Self {
        let url = std::fs::read_to_string(data_dir.join("admin-url")).unwrap().trim().into();
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        Self { url, agent: config.timeout_global(Some(PATIENCE)).build().into() }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut response = self.agent.get(format!("{}{path}", self.url)).call().unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    #[track_caller]
    pub fn metric(&self, name: &str) -> u64 {
        let (_, text) = self.get("/metrics");
        let prefix = format!("batonmq_{name} ");
        let value = text.lines().find_map(|line| line.strip_prefix(&prefix));
        value.unwrap_or_else(|| panic!("no {name} in {text}")).parse().unwrap()
    }

    #[track_caller]
    pub fn await_metric(&self, name: &str, value: u64) {
        wait_for(&format!("{name} to be {value}"), || (self.metric(name) == value).then_some(()));
    }

    /// Until `/healthz` fails with `text`.
    #[track_caller]
    pub fn await_problem(&self, text: &str) {
        wait_for(text, || {
            let (code, body) = self.get("/healthz");
            (code == 503 && body.contains(text)).then_some(())
        });
    }

    #[track_caller]
    pub fn await_health(&self) {
        wait_for("health", || (self.get("/healthz").0 == 200).then_some(()));
    }
}
