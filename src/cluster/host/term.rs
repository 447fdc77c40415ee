//! One term of a node on this host, from fencing its log to the end of its store.

use super::engine::Booted;
use super::roster::Entry;
use super::{Engine, Host, blocking, persist};
use crate::cluster::exchange::{self, Exchange};
use crate::cluster::nats::Log;
use crate::cluster::node::{self, Node, Signal, Signals, wait_for};
use crate::shard::Uplink;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{sleep, timeout};

pub const OUTRANKED: &str = "a later term has opened its log";

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
/// The log counts as unable to write after this long.
const STALL: Duration = Duration::from_secs(1);
/// Between compactions for the sake of a replica, and before the first, which would hold up wills.
const MENDING_INTERVAL: Duration = Duration::from_secs(3);
/// At a shutdown, for other nodes to confirm, and again for the log. A stand-in does what is left.
const PARTING: Duration = Duration::from_secs(1);

impl Host {
    /// Returns when the node has another term, its log is lost, or this process stops. An error says
    /// why it could not begin.
    pub(super) async fn run_term(
        self: &Rc<Self>,
        name: &str,
        entry: &Entry,
        engine: &Engine,
    ) -> Result<(), String> {
        let (nats, mirror) = (&self.cluster.nats, self.mirrors.join(entry.term.to_string()));
        let open = persist("a node's log cannot be opened", || async {
            match Log::open(nats, name, entry.term, &mirror).await {
                Err(error) if error.is_lasting() => Ok(Err(error.to_string())),
                opened => opened.map(Ok),
            }
        });
        let log = tokio::select! {
            log = open => log?.ok_or(OUTRANKED)?,
            () = self.term_ends(name, entry.term) => return Ok(()),
        };
        let subject = Node::subject(&self.cluster, entry.number, entry.term);
        let frames = nats.client.subscribe(subject).await.map_err(|error| error.to_string())?;

        let (signals, signalled) = unbounded_channel();
        let up = signals.clone();
        let uplink = Arc::new(Uplink::new(
            move |up_| _ = up.send(Signal::ClusterOutput(up_)),
            self.stamps.clone(),
            self.buffer_bytes,
        ));
        let parts = (
            engine.clone(),
            log.clone(),
            self.store.clone(),
            self.rules.clone(),
            uplink.clone(),
            signals.clone(),
        );
        let boot = blocking(move || {
            let (engine, log, store, rules, uplink, signals) = parts;
            engine.boot(log, &store, &rules(), &uplink, signals)
        });
        tokio::pin!(boot);
        let booted = tokio::select! {
            booted = &mut boot => booted,
            () = self.term_ends(name, entry.term) => {
                log.abort();
                boot.await
            }
        };
        let Booted { store, loads, wal, dealt } = match booted {
            Ok(booted) => booted,
            Err(error) => {
                engine.halt().await;
                return if log.is_lost() || self.has_ended(name, entry.term) {
                    Ok(())
                } else {
                    Log::distrust(nats, name).await;
                    Err(format!("its log: {error}"))
                };
            }
        };

        let (id, term, cluster) = (entry.number, entry.term, self.cluster.clone());
        let (frame_bytes, stamps, counters) =
            (nats.chunk_bytes(), self.stamps.clone(), cluster.counters.clone());
        let exchange = Exchange::new(exchange::Parts {
            own: id,
            term,
            frame_bytes,
            stamps,
            counters,
            wal,
            dealt,
        });
        let (engine, owners) = (engine.clone(), self.owners.clone());
        let node = Node::new(node::Parts {
            id,
            term,
            is_seeded: entry.seeded,
            cluster,
            engine: engine.clone(),
            uplink,
            loads,
            owners,
            exchange,
        });
        self.running.borrow_mut().insert(name.into(), node.clone());
        self.apply_lease();
        node.start_chores();
        let serve = async {
            tokio::select! {
                () = self.term_ends(name, term) => {}
                () = self.open_up(name, entry, &node) => {}
                () = self.tell_roster(&signals) => {}
                () = mend_replicas(&log, &engine) => {}
                () = watch_log(&log, &engine) => log::warn!("node {name:?} has lost its log"),
            }
            if self.register.roster.borrow().is_at(name, term) && !log.is_lost() {
                let _ = timeout(PARTING, async { tokio::join!(node.flush(), node.give_up_keys()) })
                    .await;
            } else {
                log.abort();
            }
        };
        tokio::select! {
            () = serve => {}
            () = node.clone().pump(frames, signals.clone(), signalled) => {}
        }

        self.running.borrow_mut().remove(name);
        node.stop().await;
        drop(node);
        engine.halt().await;
        let stop = blocking(|| store.stop());
        tokio::pin!(stop);
        if timeout(PARTING, &mut stop).await.is_err() {
            log.abort();
            // What it could not write was never acknowledged.
            let _ = stop.await;
        }
        Ok(())
    }

    fn has_ended(&self, name: &str, term: u64) -> bool {
        *self.is_stopping.borrow() || !self.register.roster.borrow().is_at(name, term)
    }

    pub(super) async fn term_ends(&self, name: &str, term: u64) {
        let mut roster = self.register.roster.subscribe();
        tokio::select! {
            _ = roster.wait_for(|roster| !roster.is_at(name, term)) => {}
            () = wait_for(&self.is_stopping) => {}
        }
    }

    /// It never returns.
    async fn open_up(&self, name: &str, entry: &Entry, node: &Node) {
        let prepare = node.prepare();
        tokio::pin!(prepare);
        while timeout(PROGRESS_INTERVAL, &mut prepare).await.is_err() {
            log::info!(
                "node {name:?} is still joining: it waits for JetStream or another node, or copies state"
            );
        }
        if !entry.seeded {
            let edit = || {
                self.register.change(|roster| {
                    let entry = roster.nodes.get_mut(name).filter(|entry| entry.term == node.term);
                    entry.map(|entry| entry.seeded = true).is_some()
                })
            };
            persist("the roster cannot be changed", edit).await;
        }
        node.is_open.send_replace(true);
        if name == self.lease.host {
            log::info!("node {name:?} has joined the cluster");
            self.update_view();
            self.has_joined
                .take()
                .into_iter()
                .for_each(|joined| _ = joined.send(Ok(self.cluster.clone())));
        } else {
            log::warn!("this process stands in for node {name:?}");
        }
        std::future::pending().await
    }

    /// It never returns.
    async fn tell_roster(&self, signals: &Signals) {
        let mut roster = self.register.roster.subscribe();
        loop {
            let _ = signals.send(Signal::Nodes(roster.borrow_and_update().terms()));
            let _ = roster.changed().await;
        }
    }
}

/// It never returns.
async fn mend_replicas(log: &Log, engine: &Engine) {
    loop {
        sleep(MENDING_INTERVAL).await;
        if log.take_doubt() {
            engine.write_queue.ask_for_compaction();
        }
    }
}

/// Returns when it is lost.
async fn watch_log(log: &Log, engine: &Engine) {
    while !log.is_lost() {
        // The store's thread takes this back when it has written.
        if log.waiting() > STALL && !engine.write_queue.is_stalled() {
            log::error!(
                "JetStream does not answer, so nothing durable is acknowledged until it does"
            );
            engine.write_queue.set_stalled(true);
        }
        sleep(WATCH_INTERVAL).await;
    }
}
