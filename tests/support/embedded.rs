//! A broker that runs in the test's own process.

use super::{Api, Client, Connect};
use batonmq::{Broker, Builder, Config};
use std::net::SocketAddr;
use tempfile::TempDir;

/// An embedded broker with a temporary data folder.
pub struct Embedded {
    pub address: SocketAddr,
    /// It is declared before `folder`, so that it stops before the folder is removed.
    pub handle: Broker,
    pub folder: TempDir,
}

impl Embedded {
    /// Starts a broker with three shards on a free port. `config` is TOML.
    pub fn start(builder: Builder, config: &str) -> Self {
        Self::launch(Self::configure(builder, config).threads(3))
    }

    /// Gives `builder` the settings in `config`, which is TOML, and a listener on a free port.
    pub fn configure(builder: Builder, config: &str) -> Builder {
        builder.config(Config::from_toml(config).unwrap()).listen("mqtt://127.0.0.1:0")
    }

    /// Starts a builder that is already configured.
    pub fn launch(builder: Builder) -> Self {
        let folder = TempDir::new().unwrap();
        let handle = builder.data_dir(folder.path()).start().unwrap();
        Self { address: handle.addresses()[0], handle, folder }
    }

    #[track_caller]
    pub fn connect(&self, connect: &Connect) -> Client {
        Client::connect(self.address, connect)
    }

    pub fn api(&self) -> Api {
        Api::of(self.folder.path())
    }
}
