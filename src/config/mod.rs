//! The settings of a whole broker, and the TOML file that they come from.

mod validate;

use crate::Error;
use crate::session::QueueSettings;
use crate::shard::{self, LimitSettings, MqttSettings, ShutdownSettings};
use crate::store::{Storage, StoreSettings, SyncMode};
use crate::transport::ListenUrl;
use serde::Deserialize;
use std::fs;
use std::path::{Path, PathBuf};

/// A broker's settings, as docs/configuration.md lists them. The default is that of the daemon
/// without arguments.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub(crate) node: String,
    /// 0 is one for each core.
    pub(crate) threads: usize,
    pub(crate) pin_threads: bool,
    pub(crate) allow_anonymous: bool,
    pub(crate) data_dir: PathBuf,
    pub(crate) storage: Storage,
    pub(crate) sync: SyncMode,
    #[serde(rename = "listener")]
    pub(crate) listeners: Vec<ListenerSettings>,
    pub(crate) mqtt: MqttSettings,
    pub(crate) limits: LimitSettings,
    pub(crate) queue: QueueSettings,
    pub(crate) store: StoreSettings,
    pub(crate) shutdown: ShutdownSettings,
}

/// A `[[listener]]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ListenerSettings {
    pub url: ListenUrl,
}

impl Default for Config {
    fn default() -> Self {
        let shard::Settings { node, mqtt, limits, queue, shutdown } = shard::Settings::default();
        let url = "mqtt://127.0.0.1:1883".parse().expect("the default listener is valid");
        Self {
            node,
            threads: 0,
            pin_threads: false,
            allow_anonymous: false,
            data_dir: "batonmq-data".into(),
            storage: Storage::default(),
            sync: SyncMode::default(),
            listeners: vec![ListenerSettings { url }],
            mqtt,
            limits,
            queue,
            store: StoreSettings::default(),
            shutdown,
        }
    }
}

impl Config {
    /// Reads settings from TOML text. An unknown key is an error.
    pub fn from_toml(text: &str) -> Result<Self, Error> {
        let config: Self =
            toml::from_str(text).map_err(|error| Error::Config(error.to_string()))?;
        config.validate().map_err(Error::Config)?;
        Ok(config)
    }

    /// Reads settings from a TOML file. Relative paths in it count from the working directory.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let named = |error: &dyn std::fmt::Display| {
            Error::Config(format!("{}: {}", path.as_ref().display(), error.to_string().trim_end()))
        };
        let text = fs::read_to_string(&path).map_err(|error| named(&error))?;
        Self::from_toml(&text).map_err(|error| named(&error))
    }

    pub(crate) fn shard_settings(&self) -> shard::Settings {
        let Self { node, mqtt, limits, queue, shutdown, .. } = self.clone();
        shard::Settings { node, mqtt, limits, queue, shutdown }
    }
}
