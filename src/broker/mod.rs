//! The library's front: a builder, and the handle of a running broker.

mod builder;
mod relog;
mod start;

pub use builder::Builder;

use crate::access::ObserverThreads;
use crate::client::Embedded;
use crate::connector::bridge::Bridges;
use crate::connector::webhook::Webhooks;
use crate::control::{Control, Statistics, Watcher};
use crate::model::{ClientId, Stats};
use crate::reactor::ReactorInput;
use crate::shard::Command;
use crate::store::Service;
use crate::{Config, Error, Message, QoS, Reloaded, Subscription};
use builder::{Overridden, Overrides};
use parking_lot::Mutex;
use std::cell::Cell;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

thread_local! {
    /// Whether this thread is a reactor, of any broker.
    static IS_REACTOR: Cell<bool> = const { Cell::new(false) };
}

/// A running broker, which threads can share. Dropping it shuts it down.
///
/// `publish`, `subscribe`, `disconnect`, `reload` and `shutdown` wait for a reactor, so in a hook
/// that runs on one they fail with [`Error::OnReactor`]. Observers and hooks that may block can call
/// them all.
pub struct Broker {
    addresses: Vec<SocketAddr>,
    admin_url: Option<String>,
    overrides: Overrides,
    pub(crate) control: Arc<Control>,
    threads: Mutex<Threads>,
    observers: Arc<ObserverThreads>,
}

#[derive(Default)]
struct Threads {
    reactors: Vec<JoinHandle<()>>,
    store: Option<Service>,
    statistics: Option<Statistics>,
    watcher: Option<Watcher>,
    #[cfg(feature = "cluster")]
    cluster: Option<crate::cluster::Joined>,
    #[cfg(feature = "admin")]
    admin: Option<crate::admin::Server>,
}

impl Broker {
    /// Starts from the default [`Config`].
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The addresses listened on, in the order of the listeners.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// The same, with their schemes and paths.
    pub fn urls(&self) -> &[String] {
        &self.control.urls
    }

    /// That of the admin port, if there is one.
    pub fn admin_url(&self) -> Option<&str> {
        self.admin_url.as_deref()
    }

    /// The counts so far. It waits for no reactor, and works after a shutdown too.
    pub fn stats(&self) -> Stats {
        self.control.shared.stats()
    }

    /// Publishes past all rules and hooks, and returns when a client would have its acknowledgement.
    /// Messages keep the order of the calls.
    ///
    /// A message that cannot be kept, because a queue or the disk budget is full, gives
    /// [`Error::Refused`] with 0x97. It has gone to nobody, and may be published again later.
    pub fn publish(&self, message: &Message) -> Result<(), Error> {
        may_wait()?;
        self.control.publish(message)
    }

    /// Subscribes past all rules. Retained messages come first, and then all that is published from
    /// now on.
    pub fn subscribe(&self, filter: &str, qos: QoS) -> Result<Subscription, Error> {
        may_wait()?;
        Embedded::connect(&self.control.mailboxes[0])?.subscribe(filter, qos)
    }

    /// Ends a client's connection with reason code 0x98, and says whether it had one. Its will goes
    /// out, and a persistent session stays.
    pub fn disconnect(&self, client_id: &str) -> Result<bool, Error> {
        may_wait()?;
        let client_id = ClientId::new(client_id);
        self.control.ask(self.control.owner(&client_id), |reply| Command::Kick(client_id, reply))
    }

    /// Changes to these settings, reads the files that they name again, and returns when connected
    /// clients have met the new rules. After an error nothing has changed.
    pub fn reload(&self, config: Config) -> Result<Reloaded, Error> {
        may_wait()?;
        self.control.reload(Some(Arc::new(Overridden(Arc::new(config), self.overrides.clone()))))
    }

    /// Stops accepting, sends clients what they are owed, closes them, syncs the log, and waits
    /// until observers have been told all. Returns the final counts.
    ///
    /// It may be called again, and from several threads: each call waits for the end, and the first
    /// reports a failure of the log. An observer's call does not wait for observers.
    pub fn shutdown(&self) -> Result<Stats, Error> {
        may_wait()?;
        self.control.bridges.get().into_iter().for_each(Bridges::stop);
        self.begin_shutdown();
        let stopped = self.threads.lock().join();
        self.control.webhooks.get().into_iter().for_each(Webhooks::stop);
        drop(self.control.live.lock().take());
        self.observers.finish();
        stopped.map_err(|error| Error::Store {
            path: self.control.data_dir.clone(),
            source: error.into(),
        })?;
        Ok(self.stats())
    }

    fn begin_shutdown(&self) {
        // They stay connected for the events of the shutdown itself.
        self.control.webhooks.get().into_iter().for_each(Webhooks::begin_stop);
        // The drain would wait for its end to be closed.
        self.control.publisher.try_lock().map(|mut publisher| publisher.take());
        self.control.mailboxes.iter().for_each(|mailbox| mailbox.send(ReactorInput::Stop));
    }
}

impl Threads {
    fn join(&mut self) -> std::io::Result<()> {
        let mut threads = std::mem::take(self);
        drop(threads.statistics.take());
        drop(threads.watcher.take());
        threads.reactors.drain(..).for_each(|reactor| drop(reactor.join()));
        #[cfg(feature = "cluster")]
        drop(threads.cluster.take());
        threads.store.take().map_or(Ok(()), Service::stop)
    }
}

/// A reactor that waited for a reactor might be waiting for itself.
fn may_wait() -> Result<(), Error> {
    if IS_REACTOR.get() { Err(Error::OnReactor) } else { Ok(()) }
}

impl Drop for Broker {
    fn drop(&mut self) {
        match self.shutdown() {
            Ok(_) => {}
            // A hook held the last reference, so another thread has to see the shutdown through.
            Err(Error::OnReactor) => {
                self.begin_shutdown();
                let mut threads = std::mem::take(self.threads.get_mut());
                let observers = self.observers.clone();
                let _ = thread::Builder::new().name("shutdown".into()).spawn(move || {
                    if let Err(error) = threads.join() {
                        log::error!("the log could not be closed: {error}");
                    }
                    observers.finish();
                });
            }
            Err(error) => log::error!("{error}"),
        }
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("urls", &self.urls()).finish_non_exhaustive()
    }
}
