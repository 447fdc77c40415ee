//! The library's front: a builder, and the handle of a running broker.

mod builder;
mod doors;
mod start;

pub use builder::Builder;

use crate::access::ObserverThreads;
use crate::client::Embedded;
use crate::model::{ClientId, Stats};
use crate::reactor::{Address, Letter};
use crate::shard::{Commons, Mail};
use crate::store::Service;
use crate::transport::Renewal;
use crate::{Error, Message, QoS, Subscription};
use parking_lot::Mutex;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;

/// A running broker, which threads can share. Dropping it shuts it down.
///
/// `publish`, `subscribe`, `disconnect` and `shutdown` wait for a reactor, so a hook that runs on
/// one (whose `may_block` is false) must not call them.
pub struct Broker {
    addresses: Vec<SocketAddr>,
    urls: Vec<String>,
    data_dir: PathBuf,
    commons: Arc<Commons>,
    mailboxes: Arc<[Address]>,
    publisher: Mutex<Option<Embedded>>,
    threads: Mutex<Threads>,
}

#[derive(Default)]
struct Threads {
    reactors: Vec<JoinHandle<()>>,
    store: Option<Service>,
    _renewal: Option<Renewal>,
    _observers: Option<ObserverThreads>,
}

impl Broker {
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

    pub fn stats(&self) -> Stats {
        self.commons.stats()
    }

    /// Publishes past all rules and hooks, and returns when a client would have its acknowledgement.
    /// Messages keep the order of the calls.
    pub fn publish(&self, message: &Message) -> Result<(), Error> {
        let mut publisher = self.publisher.lock();
        let mut client =
            publisher.take().map_or_else(|| Embedded::connect(&self.mailboxes[0]), Ok)?;
        // After an error the connection may be closed, so the next call makes a new one.
        client.publish(message).map(|()| *publisher = Some(client))
    }

    /// Subscribes past all rules. Retained messages come first, and then all that is published from
    /// now on.
    pub fn subscribe(&self, filter: &str, qos: QoS) -> Result<Subscription, Error> {
        Embedded::connect(&self.mailboxes[0])?.subscribe(filter, qos)
    }

    /// Ends a client's connection with reason code 0x98, and says whether it had one. Its will goes
    /// out, and a persistent session stays.
    pub fn disconnect(&self, client_id: &str) -> bool {
        let (client_id, (answer, answered)) =
            (ClientId::new(client_id), crossbeam_channel::bounded(1));
        let owner = &self.mailboxes[usize::from(self.commons.owner(&client_id))];
        owner.send(Letter::Mail(Mail::Kick(
            client_id,
            Box::new(move |found| _ = answer.send(found)),
        )));
        answered.recv().unwrap_or(false)
    }

    /// Stops accepting, sends clients what they are owed, closes them, syncs the log, and waits
    /// until observers have been told all. Returns the final counts.
    pub fn shutdown(&self) -> Result<Stats, Error> {
        // The drain would wait for its end to be closed.
        self.publisher.try_lock().map(|mut publisher| publisher.take());
        let mut running = self.threads.lock();
        let mut threads = std::mem::take(&mut *running);
        self.mailboxes.iter().for_each(|mailbox| mailbox.send(Letter::Stop));
        threads.reactors.drain(..).for_each(|reactor| drop(reactor.join()));
        let stopped = threads.store.take().map_or(Ok(()), Service::stop);
        // An observer may be about to call this too.
        drop(running);
        drop(threads);
        stopped
            .map_err(|error| Error::Store { path: self.data_dir.clone(), source: error.into() })?;
        Ok(self.stats())
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Err(error) = self.shutdown() {
            log::error!("{error}");
        }
    }
}
