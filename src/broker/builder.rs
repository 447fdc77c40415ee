use super::listeners::Extensions;
use super::{Broker, ConfigSource, ServeAdmin};
use crate::model::SHARDS_MAX;
use crate::transport::ListenUrl;
use crate::{Authenticator, Authorizer, Config, Disk, Error, Interceptor, Observer};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::thread;

static CORES: LazyLock<usize> = LazyLock::new(|| {
    thread::available_parallelism().map_or(1, |cores| cores.get().min(SHARDS_MAX))
});

/// Sets up a [`Broker`]. What is set here wins over the [`Config`], in whatever order.
#[derive(Default)]
#[must_use]
pub struct Builder {
    config: Config,
    overrides: Overrides,
    plugins: Plugins,
    source: Option<Arc<dyn ConfigSource>>,
}

/// What wins over a [`Config`], also over one that a reload brings.
#[derive(Clone, Default)]
pub(super) struct Overrides {
    listen: Vec<String>,
    threads: Option<usize>,
    data_dir: Option<PathBuf>,
    admin: Option<String>,
}

/// The embedding program's own parts.
#[derive(Default)]
pub(super) struct Plugins {
    pub disk: Option<Arc<dyn Disk>>,
    pub extensions: Extensions,
    pub interceptors: Vec<Arc<dyn Interceptor>>,
    pub observers: Vec<Box<dyn Observer>>,
}

/// Settings from a source, with the overrides.
pub(super) struct Overridden {
    pub source: Arc<dyn ConfigSource>,
    pub overrides: Overrides,
}

impl Builder {
    /// Sets all settings, as a file would give them.
    pub fn config(self, config: Config) -> Self {
        Self { config, ..self }
    }

    /// Adds a listener, such as `mqtt://127.0.0.1:1883`. Port 0 picks a free one. Listeners added
    /// here replace those of the [`Config`].
    pub fn listen(mut self, url: impl Into<String>) -> Self {
        self.overrides.listen.push(url.into());
        self
    }

    /// Sets the number of shards; 0 is one for each core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.overrides.threads = Some(threads);
        self
    }

    /// Sets the folder for sessions, queued and retained messages. One broker at a time can use it.
    pub fn data_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.overrides.data_dir = Some(path.into());
        self
    }

    /// Serves the admin API, the console and the metrics on an address such as `127.0.0.1:18083`.
    /// Port 0 picks a free one.
    pub fn admin(mut self, address: impl Into<String>) -> Self {
        self.overrides.admin = Some(address.into());
        self
    }

    /// Takes the settings from there, at the start and at each reload, in place of a [`Config`].
    pub(crate) fn source(self, source: Arc<dyn ConfigSource>) -> Self {
        Self { source: Some(source), ..self }
    }

    /// Keeps the log on `disk`, and not in the data folder.
    pub fn disk(mut self, disk: Arc<dyn Disk>) -> Self {
        self.plugins.disk = Some(disk);
        self
    }

    /// Adds an authenticator to the end of every listener's auth chain.
    pub fn authenticator(mut self, link: impl Authenticator) -> Self {
        self.plugins.extensions.authenticators.push(Arc::new(link));
        self
    }

    /// Adds an authorizer. It, the ACL file and the earlier authorizers all have to allow an action.
    pub fn authorizer(mut self, authorizer: impl Authorizer) -> Self {
        self.plugins.extensions.authorizers.push(Arc::new(authorizer));
        self
    }

    /// Adds an interceptor, which gets what the earlier ones leave.
    pub fn interceptor(mut self, interceptor: impl Interceptor) -> Self {
        self.plugins.interceptors.push(Arc::new(interceptor));
        self
    }

    /// Adds an observer, with a thread and a queue of its own.
    pub fn observer(mut self, observer: impl Observer) -> Self {
        self.plugins.observers.push(Box::new(observer));
        self
    }

    /// Implements [`Builder::start`], which the crate's root gives the admin port's server.
    pub(crate) fn start_with(self, serve_admin: Option<ServeAdmin>) -> Result<Broker, Error> {
        let source = self.source.unwrap_or_else(|| Arc::new(self.config));
        super::start::start(
            Overridden { source, overrides: self.overrides },
            self.plugins,
            serve_admin,
        )
    }

    /// Does what `start` does up to the point where something would be bound or written.
    pub(crate) fn check(self) -> Result<Config, Error> {
        let source = self.source.unwrap_or_else(|| Arc::new(self.config));
        let config = Overridden { source, overrides: self.overrides }.read()?;
        super::start::check(&config, &self.plugins).map(|_| config)
    }
}

impl ConfigSource for Overridden {
    fn read(&self) -> Result<Config, Error> {
        let mut config = self.source.read()?;
        let Overrides { listen, threads, data_dir, admin } = self.overrides.clone();
        if !listen.is_empty() {
            let listeners = listen.iter().map(|url| url.parse::<ListenUrl>().map(Into::into));
            config.listeners = listeners.collect::<Result<_, _>>().map_err(Error::config)?;
        }
        if let Some(address) = admin {
            config.admin.address = Some(address.parse()?);
        }
        config.threads = threads.unwrap_or(config.threads);
        config.data_dir = data_dir.unwrap_or(config.data_dir);
        config.validate()?;
        if config.threads == 0 {
            config.threads = *CORES;
        }
        Ok(config)
    }

    fn applied(&self, config: &Config) {
        self.source.applied(config);
    }
}
