use super::Broker;
use crate::model::SHARDS_MAX;
use crate::transport::ListenUrl;
use crate::{Authenticator, Authorizer, Config, Disk, Error, Interceptor, Observer};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

/// Sets up a [`Broker`]. What is set here wins over the [`Config`], in whatever order.
#[derive(Default)]
#[must_use]
pub struct Builder {
    config: Config,
    listen: Vec<String>,
    threads: Option<usize>,
    data_dir: Option<PathBuf>,
    plugins: Plugins,
}

/// The embedding program's own parts.
#[derive(Default)]
pub(super) struct Plugins {
    pub disk: Option<Arc<dyn Disk>>,
    pub authenticators: Vec<Arc<dyn Authenticator>>,
    pub authorizers: Vec<Arc<dyn Authorizer>>,
    pub interceptors: Vec<Arc<dyn Interceptor>>,
    pub observers: Vec<Box<dyn Observer>>,
}

impl Builder {
    /// All settings, as a file would give them.
    pub fn config(self, config: Config) -> Self {
        Self { config, ..self }
    }

    /// Adds a listener, such as `mqtt://127.0.0.1:1883`. Port 0 picks a free one. Listeners added
    /// here replace those of the [`Config`].
    pub fn listen(mut self, url: impl Into<String>) -> Self {
        self.listen.push(url.into());
        self
    }

    /// The number of shards; 0 is one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The folder of the log. One broker at a time can use it.
    pub fn data_dir(self, path: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(path.into()), ..self }
    }

    /// Keeps the log on `disk`, and not in the data folder.
    pub fn disk(mut self, disk: Arc<dyn Disk>) -> Self {
        self.plugins.disk = Some(disk);
        self
    }

    /// Adds a link to the end of every listener's chain.
    pub fn authenticator(mut self, link: impl Authenticator) -> Self {
        self.plugins.authenticators.push(Arc::new(link));
        self
    }

    /// Adds to the ACL file and to earlier authorizers: all of them have to agree.
    pub fn authorizer(mut self, authorizer: impl Authorizer) -> Self {
        self.plugins.authorizers.push(Arc::new(authorizer));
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

    /// Recovers what the log holds, and returns once the broker is serving.
    pub fn start(self) -> Result<Broker, Error> {
        let Self { mut config, listen, threads, data_dir, plugins } = self;
        if !listen.is_empty() {
            let listeners = listen.iter().map(|url| url.parse::<ListenUrl>().map(Into::into));
            config.listeners = listeners.collect::<Result<_, _>>().map_err(Error::Config)?;
        }
        config.threads = threads.unwrap_or(config.threads);
        config.data_dir = data_dir.unwrap_or(config.data_dir);
        config.validate().map_err(Error::Config)?;
        if config.threads == 0 {
            config.threads = thread::available_parallelism()?.get().min(SHARDS_MAX);
        }
        super::start::start(&config, plugins)
    }
}
