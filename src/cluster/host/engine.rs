//! A node's reactors, which outlast its terms, and the store that each term gives them.

use super::RecoveryRules;
use super::connectors::{Adopter, needs_adopting};
use crate::cluster::nats::{Log, LogCopy};
use crate::cluster::node::{NodeInput, NodeInputs};
use crate::model::{Now, ShardId, spawn_vital};
use crate::reactor::{
    self, Clock, Listeners, Mailbox, Reactor, ReactorInput, Resumption, ShardHandle,
};
use crate::shard::{
    self, HybridClock, Reply, RestoredShards, Shard, ShardInput, SharedState, Uplink,
};
use crate::store::{CommitPacer, Loads, ScannedLog, Service, StoreError, StoreSettings, SyncMode};
use crate::wal::{LogWriter, Recovered, WriteQueue};
use futures_util::future::join_all;
use mio::Poll;
use std::io;
use std::sync::Arc;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// The shards that run one node, with their shared state and write queue. They are halted between
/// terms, and each term recovers the node's log into them.
#[derive(Clone)]
pub struct Engine {
    pub shared: Arc<SharedState>,
    pub shards: Arc<[ShardHandle]>,
    pub write_queue: Arc<WriteQueue>,
    pub clock: Clock,
    /// Set once NATS is connected.
    pub(super) adopter: Option<Adopter>,
}

/// A log's state in shards that do not run yet.
pub struct Restored {
    shards: RestoredShards,
    log: ScannedLog,
    channels: Channels,
}

/// The ways to the cluster's thread, for one term.
pub struct Channels {
    pub uplink: Arc<Uplink>,
    pub inputs: NodeInputs,
    pub input_queue: UnboundedReceiver<NodeInput>,
}

/// A term whose shards are running.
pub struct Booted {
    pub store: Service,
    pub loads: Loads,
    /// The log writer of the cluster's thread.
    pub wal: LogWriter,
    pub channels: Channels,
}

impl Channels {
    pub fn new(node: u32, hybrid_clock: Arc<HybridClock>, buffer_bytes: usize) -> Self {
        let (inputs, input_queue) = unbounded_channel();
        let outputs = inputs.clone();
        let send = move |output| {
            let _ = outputs.send(NodeInput::ClusterOutput(output));
        };
        Self {
            uplink: Arc::new(Uplink::new(node, send, hybrid_clock, buffer_bytes)),
            inputs,
            input_queue,
        }
    }
}

impl Engine {
    pub fn new(
        shared: Arc<SharedState>,
        shards: Arc<[ShardHandle]>,
        write_queue: Arc<WriteQueue>,
        clock: Clock,
    ) -> Self {
        Self { shared, shards, write_queue, clock, adopter: None }
    }

    /// Starts one shard without listeners, for a failover. It runs until `stop`.
    pub(super) fn for_failover(
        &self,
        name: &str,
        rules: &RecoveryRules,
        store: &StoreSettings,
    ) -> io::Result<Self> {
        let settings = shard::Settings { node: name.into(), ..rules.settings.clone() };
        let shared = Arc::new(SharedState::new(
            settings,
            self.shared.hooks.clone(),
            1,
            ahash::RandomState::new(),
        ));
        let poll = Poll::new()?;
        let mut clock = self.clock;
        let (mailbox, address) = Mailbox::new(&poll)?;
        let shards = Arc::<[_]>::from([address]);
        let listeners = Arc::new(Listeners { listeners: Vec::new(), pool: None });
        let parts = reactor::Parts {
            id: 0,
            poll,
            clock,
            mailbox,
            peers: shards.clone(),
            loads: None,
            listeners,
            acceptors: Vec::new(),
        };
        let reactor = Reactor::new(shard::halted(0, &shared, clock.read()), parts)?;
        spawn_vital("failover", || reactor.run())?;
        Ok(Self {
            shared,
            shards,
            write_queue: Arc::new(WriteQueue::new(store.buffer_bytes.0)),
            clock,
            adopter: self.adopter.clone(),
        })
    }

    /// Reads a log that this term has opened into new shards. It blocks.
    pub(super) fn restore(
        &self,
        log: &Log,
        rules: &RecoveryRules,
        channels: Channels,
    ) -> Result<Restored, StoreError> {
        let (mut recovered, log) = ScannedLog::read(log)?;
        if let Some(adopter) = &self.adopter {
            adopter.adopt(self.shared.node(), &mut recovered).map_err(io::Error::other)?;
        }
        Ok(Restored { shards: self.restore_shards(recovered, rules, &channels), log, channels })
    }

    /// Reads a copy of a log into new shards, and changes nothing outside this engine. Returns `None`
    /// if that is not possible. It blocks.
    pub(super) fn restore_copy(
        &self,
        copy: &LogCopy,
        rules: &RecoveryRules,
        channels: Channels,
    ) -> Option<Restored> {
        let (recovered, log) = ScannedLog::read(copy).ok().filter(|it| !needs_adopting(&it.0))?;
        Some(Restored { shards: self.restore_shards(recovered, rules, &channels), log, channels })
    }

    fn restore_shards(
        &self,
        recovered: Recovered,
        rules: &RecoveryRules,
        channels: &Channels,
    ) -> RestoredShards {
        let mut clock = self.clock;
        self.write_queue.reset();
        shard::restore_node(
            &self.shared,
            &self.write_queue,
            recovered,
            &rules.auth_chains,
            clock.read(),
            &channels.uplink,
        )
    }

    /// Finishes the recovery, and gives the shards to the halted reactors. It blocks.
    ///
    /// For a failover, `host` is the uplink of this process's own node.
    pub(super) fn boot(
        &self,
        restored: Restored,
        log: Arc<Log>,
        store: &StoreSettings,
        host: Option<&Uplink>,
    ) -> Result<Booted, StoreError> {
        let mut clock = self.clock;
        let mut writer = restored.log.open(log, store)?;
        writer.write_queue = self.write_queue.clone();

        let channels = restored.channels;
        let inputs = channels.inputs.clone();
        let shards = self.shards.clone();
        let synced = move |shard: ShardId, sync_point| match shards.get(usize::from(shard)) {
            Some(handle) => handle.tell(ShardInput::Synced(sync_point)),
            None => {
                let _ = inputs.send(NodeInput::Synced(sync_point));
            }
        };
        let booted = finish(restored.shards, &channels.uplink, host, clock.read());
        let (sending, all_sent) = crossbeam_channel::bounded(0);
        // The shards are sent before the store starts: a sync point must not reach a shard that is
        // about to be replaced.
        let (loads, requests) = crossbeam_channel::unbounded();
        for (handle, shard) in self.shards.iter().zip(booted) {
            handle.send(ReactorInput::Resume(Box::new(Resumption {
                shard,
                loads: loads.clone(),
                all_sent: all_sent.clone(),
            })));
        }
        drop(sending);
        let pacer = Some(CommitPacer::default());
        let store = Service::start(requests, writer, SyncMode::Always, pacer, None, synced)?;
        let wal = LogWriter::new(Some(self.write_queue.clone()), self.shards.len() as ShardId, 0);
        Ok(Booted { store, loads, wal, channels })
    }

    /// Closes all sockets and forgets all state.
    pub(super) async fn halt(&self) {
        let halt = |handle: &ShardHandle| {
            let (reply, is_halted) = Reply::channel();
            handle.send(ReactorInput::Halt(reply));
            is_halted.into_future()
        };
        join_all(self.shards.iter().map(halt)).await;
        self.shared.clear();
    }

    /// Stops the reactors, which must be halted.
    pub(super) fn stop(&self) {
        for handle in self.shards.iter() {
            handle.send(ReactorInput::Stop);
        }
    }
}

/// Finishes a recovery. Until a node has heard from the others, it logs every presence event in case
/// one of them wants it. Those are most of what a failover writes, so it asks its host instead.
fn finish(shards: RestoredShards, uplink: &Uplink, host: Option<&Uplink>, now: Now) -> Vec<Shard> {
    if host.is_none_or(|host| host.may_have_missed_filters(now.ms) || host.may_want_system()) {
        return shards.finish(now);
    }
    uplink.without_system_interest(now.ms, || shards.finish(now))
}
