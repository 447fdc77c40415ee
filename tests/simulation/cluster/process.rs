//! One term of one node: its shards, and the real tasks of its cluster thread on a paused runtime.

use super::network::{Address, Connection, Network};
use crate::simulation::disk::LossyDisk;
use crate::simulation::node::{Node, Pipe};
use crate::simulation::world::Plan;
use batonmq::internals::cluster::{self, Clock, Engine, Environment, Mailbox, NodeInput};
use batonmq::internals::cluster::{NodeInputs, NodeParts, ReactorInput};
use batonmq::internals::{LoadRequest, Loads, LogWriter, Now, ShardId, Uplink, restore_node};
use bytes::Bytes;
use fastrand::Rng;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::{JoinHandle, LocalSet};

/// Small enough that packets take several frames, and that publishers are paused.
const FRAME_BYTES: usize = 2048;
const BUFFER_BYTES: usize = 64 << 10;

pub struct Process {
    pub address: Address,
    pub driver: Node,
    /// A node that has failed over has none.
    pub has_listeners: bool,
    /// From when until when it is stopped.
    pub frozen_ms: Option<(u64, u64)>,
    node: Rc<cluster::Node>,
    connection: Connection,
    inputs: NodeInputs,
    frames: UnboundedSender<Bytes>,
    mailboxes: Vec<Mailbox>,
    loads: (Loads, crossbeam_channel::Receiver<LoadRequest>),
    traffic: JoinHandle<()>,
    /// The time that the runtime has reached.
    runtime_ms: u64,
    tasks: LocalSet,
    runtime: Runtime,
}

/// What a term begins with.
pub struct Term {
    pub address: Address,
    pub disk: Arc<LossyDisk>,
    pub has_merged_retained: bool,
    pub has_listeners: bool,
}

impl Process {
    pub fn start(
        Term { address, disk, has_merged_retained, has_listeners }: Term,
        (plan, config): (Plan, &batonmq::Config),
        network: &Rc<Network>,
        rng: &mut Rng,
    ) -> Self {
        let skew_us = rng.u64(..200_000);
        let connect = || Connection { network: network.clone(), address, skew_us };
        let now = connect().now();
        let (inputs, input_queue) = unbounded_channel();
        let outputs = inputs.clone();
        let send = move |output| drop(outputs.send(NodeInput::ClusterOutput(output)));
        let uplink = Arc::new(Uplink::new(address.0, send, Arc::default(), BUFFER_BYTES));
        let mut write_queue = None;
        let driver = Node::start_with(plan, config, &disk, now, rng, |shared, queue, log| {
            write_queue = queue.cloned();
            restore_node(shared, queue.unwrap(), log, &[], now, &uplink).finish(now)
        });
        let driver = driver.expect("its disk is sound");

        let poll = || Mailbox::new(&mio::Poll::new().unwrap()).unwrap();
        let (mailboxes, shards): (Vec<_>, Vec<_>) =
            (0..driver.shared.shards()).map(|_| poll()).unzip();
        let wal = LogWriter::new(write_queue.clone(), shards.len() as ShardId, 0);
        let engine =
            Engine::new(driver.shared.clone(), shards.into(), write_queue.unwrap(), Clock::start());
        let loads = crossbeam_channel::unbounded();
        let (frames, mut frame_queue) = unbounded_channel();
        let frame_stream = futures_util::stream::poll_fn(move |cx| frame_queue.poll_recv(cx));
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        let tasks = LocalSet::new();
        let node = tasks.block_on(&runtime, async {
            cluster::Node::new(NodeParts {
                id: address.0,
                term: address.1,
                has_merged_retained,
                environment: Box::new(connect()),
                frame_bytes: FRAME_BYTES,
                counters: Arc::default(),
                engine,
                uplink,
                loads: loads.0.clone(),
                wal,
            })
        });
        node.start_periodic_tasks();
        node.spawn(|node| async move {
            node.prepare().await;
            node.is_open.send_replace(true);
        });
        let traffic = tasks.spawn_local(node.clone().run_traffic(frame_stream, input_queue));
        network.listen(address);
        let process = Self {
            address,
            driver,
            has_listeners,
            frozen_ms: None,
            node,
            connection: connect(),
            inputs,
            frames,
            mailboxes,
            loads,
            traffic,
            runtime_ms: now.ms,
            tasks,
            runtime,
        };
        process.read_membership();
        process
    }

    pub fn now(&self) -> Now {
        self.connection.now()
    }

    pub fn is_open(&self) -> bool {
        *self.node.is_open.borrow()
    }

    pub fn read_membership(&self) {
        let members = self.connection.network.members();
        let _ = self.inputs.send(NodeInput::Members(members, self.now().ms));
    }

    /// One thing that one of its threads might do next.
    pub fn step(&mut self, pipes: &mut [Pipe], rng: &mut Rng) {
        self.driver.is_store_stalled = self.connection.network.is_isolated(self.address);
        match rng.u8(..100) {
            0..12 => self.receive(rng.usize(1..8), rng),
            12..28 => self.run_cluster_thread(),
            28..31 => drop(self.catch_up(pipes, rng)),
            _ => self.driver.step(pipes, self.now(), rng),
        }
    }

    /// Does most of what is waiting, without letting time pass. Returns whether its shards had any.
    pub fn catch_up(&mut self, pipes: &mut [Pipe], rng: &mut Rng) -> bool {
        self.driver.is_store_stalled = self.connection.network.is_isolated(self.address);
        self.receive(usize::MAX, rng);
        self.run_cluster_thread();
        self.run_cluster_thread();
        self.driver.catch_up(pipes, self.now(), rng)
    }

    fn receive(&mut self, count: usize, rng: &mut Rng) {
        let network = &self.connection.network;
        for frame in (0..count).map_while(|_| network.receive(self.address, rng)) {
            let _ = self.frames.send(frame.into());
        }
    }

    /// Polls each task that is ready.
    fn run_cluster_thread(&mut self) {
        for sync_point in self.driver.cluster_sync_points.drain(..) {
            let _ = self.inputs.send(NodeInput::Synced(sync_point));
        }
        for request in self.loads.1.try_iter().collect::<Vec<_>>() {
            match self.driver.read_bodies(&request.ids) {
                Some(bodies) => (request.answer)(bodies),
                None => self.loads.0.send(request).unwrap(),
            }
        }
        let now_ms = self.now().ms;
        let passed =
            Duration::from_millis(now_ms - std::mem::replace(&mut self.runtime_ms, now_ms));
        self.tasks.block_on(&self.runtime, tokio::time::advance(passed));
        assert!(
            !self.traffic.is_finished(),
            "violation: a task of {:?} has panicked",
            self.address
        );
        for (shard, mailbox) in self.mailboxes.iter().enumerate() {
            while let Some((_, ReactorInput::Shard(input))) = mailbox.take() {
                self.driver.tell(shard, input);
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.connection.network.stop_listening(self.address);
    }
}
