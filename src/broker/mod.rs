//! The library's front: a builder, and the handle of a running broker.

mod builder;
mod doors;
mod start;

pub use builder::Builder;

use crate::access::ObserverThreads;
use crate::client::Embedded;
use crate::client::bridge::Bridges;
use crate::model::{ClientId, Stats};
use crate::reactor::{Address, Letter};
use crate::shard::{Commons, Mail};
use crate::store::Service;
use crate::transport::Renewal;
use crate::{Error, Message, QoS, Subscription};
use parking_lot::Mutex;
use std::cell::Cell;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

thread_local! {
    /// Whether this thread is a reactor, of any broker.
    static IS_REACTOR: Cell<bool> = const { Cell::new(false) };
}

/// A running broker, which threads can share. Dropping it shuts it down.
///
/// `publish`, `subscribe`, `disconnect` and `shutdown` wait for a reactor, so in a hook that runs on
/// one they fail with [`Error::OnReactor`]. Observers and hooks that may block can call them all.
pub struct Broker {
    addresses: Vec<SocketAddr>,
    urls: Vec<String>,
    data_dir: PathBuf,
    commons: Arc<Commons>,
    mailboxes: Arc<[Address]>,
    publisher: Mutex<Option<Embedded>>,
    bridges: Option<Bridges>,
    threads: Mutex<Threads>,
    observers: Arc<ObserverThreads>,
}

#[derive(Default)]
struct Threads {
    reactors: Vec<JoinHandle<()>>,
    store: Option<Service>,
    _renewal: Option<Renewal>,
}

impl Broker {
    /// Starts from the default [`Config`](crate::Config).
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The addresses listened on, in the order of the listeners.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// The same, with their schemes and paths.
    pub fn urls(&self) -> &[String] {
        &self.urls
    }

    /// The counts so far. It waits for no reactor, and works after a shutdown too.
    pub fn stats(&self) -> Stats {
        self.commons.stats()
    }

    /// Publishes past all rules and hooks, and returns when a client would have its acknowledgement.
    /// Messages keep the order of the calls.
    pub fn publish(&self, message: &Message) -> Result<(), Error> {
        may_wait()?;
        let mut publisher = self.publisher.lock();
        let mut client =
            publisher.take().map_or_else(|| Embedded::connect(&self.mailboxes[0]), Ok)?;
        // After an error the connection may be closed, so the next call makes a new one.
        client.publish(message).map(|()| *publisher = Some(client))
    }

    /// Subscribes past all rules. Retained messages come first, and then all that is published from
    /// now on.
    pub fn subscribe(&self, filter: &str, qos: QoS) -> Result<Subscription, Error> {
        may_wait()?;
        Embedded::connect(&self.mailboxes[0])?.subscribe(filter, qos)
    }

    /// Ends a client's connection with reason code 0x98, and says whether it had one. Its will goes
    /// out, and a persistent session stays.
    pub fn disconnect(&self, client_id: &str) -> Result<bool, Error> {
        may_wait()?;
        let (client_id, (answer, answered)) =
            (ClientId::new(client_id), crossbeam_channel::bounded(1));
        let owner = &self.mailboxes[usize::from(self.commons.owner(&client_id))];
        owner.send(Letter::Mail(Mail::Kick(
            client_id,
            Box::new(move |found| _ = answer.send(found)),
        )));
        answered.recv().map_err(|_| Error::Stopped)
    }

    /// Stops accepting, sends clients what they are owed, closes them, syncs the log, and waits
    /// until observers have been told all. Returns the final counts.
    ///
    /// It may be called again, and from several threads: each call waits for the end, and the first
    /// reports a failure of the log. An observer's call does not wait for observers.
    pub fn shutdown(&self) -> Result<Stats, Error> {
        may_wait()?;
        self.bridges.iter().for_each(Bridges::stop);
        self.begin_shutdown();
        let stopped = self.threads.lock().join();
        self.observers.finish();
        stopped
            .map_err(|error| Error::Store { path: self.data_dir.clone(), source: error.into() })?;
        Ok(self.stats())
    }

    fn begin_shutdown(&self) {
        // The drain would wait for its end to be closed.
        self.publisher.try_lock().map(|mut publisher| publisher.take());
        self.mailboxes.iter().for_each(|mailbox| mailbox.send(Letter::Stop));
    }
}

impl Threads {
    fn join(&mut self) -> std::io::Result<()> {
        let mut threads = std::mem::take(self);
        threads.reactors.drain(..).for_each(|reactor| drop(reactor.join()));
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
        f.debug_struct("Broker").field("urls", &self.urls).finish_non_exhaustive()
    }
}
