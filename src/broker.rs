//! Wires store, shards and reactors into a running broker.

use crate::Error;
use crate::config::{Config, ListenerSettings};
use crate::model::{Recovered, SHARDS_MAX, ShardId, Stats, spawn_vital};
use crate::reactor::{self, Address, Clock, Letter, Mailbox, Parts, Reactor};
use crate::shard::{self, Commons, Mail};
use crate::store::{self, Disk, Folder, Service, Storage, StoreError, Trigger, Writer};
use crate::transport::ListenUrl;
use mio::Poll;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

/// Sets up a [`Broker`]. What is set here wins over the [`Config`], in whatever order.
#[derive(Default)]
#[must_use]
pub struct Builder {
    config: Config,
    listen: Vec<String>,
    threads: Option<usize>,
    data_dir: Option<PathBuf>,
    disk: Option<Arc<dyn Disk>>,
}

/// A running broker. Dropping it shuts it down.
pub struct Broker {
    addresses: Vec<SocketAddr>,
    commons: Arc<Commons>,
    mailboxes: Arc<[Address]>,
    reactors: Vec<JoinHandle<()>>,
    store: Option<Service>,
    data_dir: PathBuf,
}

impl Builder {
    pub fn config(self, config: Config) -> Self {
        Self { config, ..self }
    }

    /// Adds a listener, such as `mqtt://127.0.0.1:1883`. Port 0 picks a free one.
    pub fn listen(mut self, url: impl Into<String>) -> Self {
        self.listen.push(url.into());
        self
    }

    /// The number of shards; 0 is one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    pub fn data_dir(self, path: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(path.into()), ..self }
    }

    /// Keeps the log on `disk`, and not in the data folder.
    pub fn disk(self, disk: Arc<dyn Disk>) -> Self {
        Self { disk: Some(disk), ..self }
    }

    /// Recovers what the log holds, and returns once the broker is serving.
    pub fn start(self) -> Result<Broker, Error> {
        let Self { mut config, listen, threads, data_dir, disk } = self;
        if !listen.is_empty() {
            let listener =
                |url: &String| Ok(ListenerSettings { url: url.parse().map_err(Error::Config)? });
            config.listeners = listen.iter().map(listener).collect::<Result<_, Error>>()?;
        }
        config.threads = threads.unwrap_or(config.threads);
        config.data_dir = data_dir.unwrap_or(config.data_dir);
        config.validate().map_err(Error::Config)?;
        if config.threads == 0 {
            config.threads = thread::available_parallelism()?.get().min(SHARDS_MAX);
        }
        Broker::start(&config, disk)
    }
}

impl Broker {
    pub fn builder() -> Builder {
        Builder::default()
    }

    fn start(config: &Config, disk: Option<Arc<dyn Disk>>) -> Result<Self, Error> {
        let store_error = |source| Error::Store { path: config.data_dir.clone(), source };
        let (addresses, listeners) = listen(config)?;
        let mut clock = Clock::start();
        let (recovered, mut writer) = open_store(config, disk, &mut clock).map_err(store_error)?;

        let commons = Arc::new(Commons::new(
            config.shard_settings(),
            config.threads,
            ahash::RandomState::new(),
        ));
        let intake = writer.as_ref().map(|writer| writer.intake.clone());
        let shards = shard::boot(&commons, intake.as_ref(), recovered, clock.read());
        // The new epoch ceiling, and the wills of the last run. A full disk is for the service to report.
        if let Some(writer) = &mut writer
            && writer.write().is_ok()
        {
            writer.sync().map_err(|error| store_error(error.into()))?;
            writer.mark();
        }

        let polls = (0..config.threads).map(|_| Poll::new()).collect::<Result<Vec<_>, _>>()?;
        let mailboxes = polls.iter().map(Mailbox::new).collect::<Result<Vec<_>, _>>()?;
        let (mailboxes, peers): (Vec<_>, Vec<_>) = mailboxes.into_iter().unzip();
        let peers: Arc<[Address]> = peers.into();
        let (data_dir, reactors) = (config.data_dir.clone(), Vec::new());
        let mut broker =
            Self { addresses, commons, mailboxes: peers.clone(), reactors, store: None, data_dir };

        let mut loads = None;
        if let Some(writer) = writer {
            let (peers, trigger) = (peers.clone(), Trigger::new(config.store.segment_bytes.0));
            let synced = move |shard: ShardId, ticket| {
                peers[usize::from(shard)].send(Letter::Mail(Mail::Synced(ticket)))
            };
            let (service, sender) = Service::start(writer, config.sync, trigger, synced)?;
            (broker.store, loads) = (Some(service), Some(sender));
        }
        let cores =
            config.pin_threads.then(core_affinity::get_core_ids).flatten().unwrap_or_default();
        let parts = polls.into_iter().zip(mailboxes).zip(listeners);
        for ((id, shard), ((poll, mailbox), listeners)) in (0..).zip(shards).zip(parts) {
            let (peers, loads) = (peers.clone(), loads.clone());
            let reactor =
                Reactor::new(shard, Parts { id, poll, clock, mailbox, peers, loads, listeners })?;
            let core = cores.iter().copied().cycle().nth(id.into());
            broker.reactors.push(spawn_vital(&format!("shard-{id}"), move || {
                if core.is_some_and(|core| !core_affinity::set_for_current(core)) {
                    log::warn!("shard {id} could not be pinned to its core");
                }
                reactor.run();
            })?);
        }
        Ok(broker)
    }

    /// The addresses listened on, in the order of the listeners.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    pub fn stats(&self) -> Stats {
        self.commons.stats()
    }

    /// Stops accepting, sends clients what they are owed, closes them, and syncs the log.
    /// Returns the final counts.
    pub fn shutdown(mut self) -> Result<Stats, Error> {
        self.stop().map(|()| self.stats())
    }

    fn stop(&mut self) -> Result<(), Error> {
        self.mailboxes.iter().for_each(|mailbox| mailbox.send(Letter::Stop));
        self.reactors.drain(..).for_each(|reactor| drop(reactor.join()));
        let stopped = self.store.take().map_or(Ok(()), Service::stop);
        stopped.map_err(|error| Error::Store { path: self.data_dir.clone(), source: error.into() })
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            log::error!("{error}");
        }
    }
}

/// The addresses, and each shard's socket for each of them.
fn listen(config: &Config) -> Result<(Vec<SocketAddr>, Vec<Vec<TcpListener>>), Error> {
    let mut addresses = Vec::new();
    let mut by_shard: Vec<Vec<_>> = (0..config.threads).map(|_| Vec::new()).collect();
    let failed = |url: &ListenUrl, source| Error::Listen { url: url.to_string(), source };
    let mut wanted = Vec::new();
    for ListenerSettings { url } in &config.listeners {
        let resolved = url.resolve().map_err(|error| failed(url, error))?;
        if !config.allow_anonymous && !resolved.iter().all(|address| address.ip().is_loopback()) {
            return Err(Error::Config(format!(
                "{url} is not on loopback and no authenticator is set, so anyone could connect; \
                 pass --allow-anonymous if that is meant"
            )));
        }
        wanted.extend(resolved.into_iter().map(|address| (url, address)));
    }
    for (url, address) in wanted {
        let sockets = reactor::bind(address, config.threads).map_err(|error| failed(url, error))?;
        addresses.push(sockets[0].local_addr()?);
        by_shard.iter_mut().zip(sockets).for_each(|(list, socket)| list.push(socket));
    }
    Ok((addresses, by_shard))
}

fn open_store(
    config: &Config,
    disk: Option<Arc<dyn Disk>>,
    clock: &mut Clock,
) -> Result<(Recovered, Option<Writer>), StoreError> {
    let disk = match (disk, config.storage) {
        (Some(disk), _) => disk,
        (None, Storage::Disk) => Arc::new(Folder::create(&config.data_dir)?),
        (None, Storage::Memory) => return Ok((Recovered::default(), None)),
    };
    let (recovered, writer) = store::recover(disk, &config.store, clock.read().wall_ms())?;
    let sessions =
        recovered.sessions.iter().filter(|(_, session)| session.expiry_s.is_some()).count();
    log::info!(
        "the store has {sessions} sessions and {} retained messages",
        recovered.retained.len()
    );
    Ok((recovered, Some(writer)))
}
