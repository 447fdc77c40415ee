//! The task that moves a node's traffic: from its shards and from NATS into its exchange, and out again.

use super::directory::{ClaimQuery, Directory};
use super::rounds::Round;
use super::{Members, Node, wait_for};
use crate::cluster::exchange::ExchangeEvent;
use crate::cluster::exchange::wire::{PeerReply, PeerRequest};
use crate::model::{Epoch, ShardId, SyncPoint};
use crate::shard::{ClusterCommand, ClusterOutput, TurnOutput};
use bytes::Bytes;
use futures_util::future::{join, join_all};
use futures_util::{FutureExt, Stream, StreamExt};
use std::mem;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{MissedTickBehavior, interval};

const TICK: Duration = Duration::from_millis(200);
/// A recovery leaves a long queue of inputs, which must not hold up the heartbeats.
const INPUTS_PER_YIELD: usize = 128;
const WARN_INTERVAL_MS: u64 = 10_000;

/// What other threads send to the traffic task. The shards' credit and the links' windows bound it.
pub enum NodeInput {
    ClusterOutput(ClusterOutput),
    Synced(SyncPoint),
    /// With when the membership list was last read.
    Members(Members, u64),
}

pub type NodeInputs = UnboundedSender<NodeInput>;

struct TrafficTask {
    node: Rc<Node>,
    directory: Directory,
    shutdown_markers: usize,
    warned_at_ms: Option<u64>,
}

impl Node {
    /// Moves the node's traffic. It never returns.
    pub async fn run_traffic(
        self: Rc<Self>,
        mut frames: impl Stream<Item = Bytes> + Unpin,
        mut input_queue: UnboundedReceiver<NodeInput>,
    ) {
        let mut task = TrafficTask {
            node: self.clone(),
            directory: Directory::default(),
            shutdown_markers: 0,
            warned_at_ms: None,
        };
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut is_tick = false;
            tokio::select! {
                biased;
                _ = ticks.tick() => is_tick = true,
                Some(input) = input_queue.recv() => task.handle_input(input),
                Some(frame) = frames.next() => task.handle_frame(&frame, true),
                () = self.has_output.notified() => {}
            }
            while let Some(Some(frame)) = frames.next().now_or_never() {
                task.handle_frame(&frame, true);
            }
            for _ in 0..input_queue.len() / INPUTS_PER_YIELD {
                task.handle_inputs(&mut input_queue, INPUTS_PER_YIELD);
                tokio::task::yield_now().await;
            }
            // Last, and with no yield before the flush: a request or an answer has to go out behind all
            // that was handed over before it, such as the filters of a session that moves here.
            let count = input_queue.len();
            task.handle_inputs(&mut input_queue, count);
            if is_tick {
                task.tick();
            }
            task.flush();
            tokio::task::yield_now().await;
        }
    }
}

impl TrafficTask {
    fn handle_inputs(&mut self, queue: &mut UnboundedReceiver<NodeInput>, count: usize) {
        for input in (0..count).map_while(|_| queue.try_recv().ok()) {
            self.handle_input(input);
        }
    }

    fn handle_input(&mut self, input: NodeInput) {
        let node = self.node.clone();
        match input {
            NodeInput::ClusterOutput(ClusterOutput::Turn(turn)) => self.handle_shard_output(turn),
            NodeInput::ClusterOutput(ClusterOutput::Claim { shard, key, connect, handle }) => {
                node.spawn(|node| node.claim_for_connection(shard, key, connect, handle));
            }
            NodeInput::ClusterOutput(ClusterOutput::Announce {
                shard,
                key,
                mut announcement,
                has_groups,
            }) => node.spawn(|node| async move {
                wait_for(&node.is_open).await;
                // An absent node sends every message here, but cannot guess at a group.
                let round = node.round(if has_groups { Round::Ping } else { Round::PingPresent });
                let read = node.read_first_pages(announcement.filters().to_vec());
                ((), announcement.first_pages) = join(round, read).await;
                node.catch_up().await;
                node.tell(shard, ClusterCommand::Announced(key, announcement));
            }),
            NodeInput::ClusterOutput(ClusterOutput::ReadRetained(read)) => {
                node.queue_retained_read(read)
            }
            NodeInput::Synced(sync_point) => node.exchange.borrow_mut().handle_synced(sync_point),
            NodeInput::Members(members, read_at_ms) => {
                node.exchange.borrow_mut().set_nodes(&members.terms, read_at_ms, self.now_ms());
                node.members.set(Rc::new(members));
            }
        }
    }

    fn now_ms(&self) -> u64 {
        self.node.environment.now().ms
    }

    fn handle_shard_output(&mut self, mut turn: TurnOutput) {
        let node = &self.node;
        node.dispatcher.borrow_mut().note_finished(turn.shard, turn.finished);
        if turn.finished > 0 {
            node.check_recent_writes();
        }
        node.releases.add(turn.ended.drain(..));
        node.orphans.borrow_mut().append(&mut turn.orphans);
        self.shutdown_markers += usize::from(turn.shutdown_marker);
        if turn.shutdown_marker && self.shutdown_markers == node.engine.shards.len() {
            node.spawn(|node| async move {
                node.request(node.id, &PeerRequest::Ping).await;
                for shard in 0..node.engine.shards.len() as ShardId {
                    node.in_order(shard, ClusterCommand::ShutdownMarker);
                }
            });
        }
        node.exchange.borrow_mut().handle_shard_output(turn);
    }

    fn handle_frame(&mut self, frame: &[u8], is_from_nats: bool) {
        let counters = &self.node.counters;
        counters.bytes_received.add(if is_from_nats { frame.len() as u64 } else { 0 });
        let now_ms = self.now_ms();
        let Err(reason) = self.node.exchange.borrow_mut().handle_frame(frame, now_ms) else {
            return;
        };
        counters.frames_refused.add(1);
        if self.warned_at_ms.is_none_or(|at_ms| at_ms + WARN_INTERVAL_MS < now_ms) {
            self.warned_at_ms = Some(now_ms);
            log::warn!("a frame from the cluster was refused: {reason}");
        }
    }

    fn tick(&mut self) {
        self.node.exchange.borrow_mut().handle_timeout(self.now_ms());
        self.node.count_drops();
        self.node.tasks.check();
    }

    fn flush(&mut self) {
        let node = self.node.clone();
        let mut own = Vec::new();
        let is_connected = node.environment.is_connected();
        let now_ms = self.now_ms();
        // Before a node that is back gets an answer.
        let absent = node.exchange.borrow().absent_nodes(now_ms);
        node.absent_nodes.set(absent);
        loop {
            self.handle_events();
            self.answer_claims();
            let mut exchange = node.exchange.borrow_mut();
            node.dispatcher.borrow_mut().advance(
                |shard, input| node.engine.shards[usize::from(shard)].tell(input),
                |(from, term)| exchange.confirm(from, term),
            );
            exchange.advance(now_ms);
            exchange.transmit(now_ms, is_connected, |to, term, frame| {
                if to == node.id {
                    return own.push(frame);
                }
                node.counters.bytes_sent.add(frame.len() as u64);
                node.environment.send(to, term, frame);
            });
            if own.is_empty() && exchange.events.is_empty() {
                break;
            }
            drop(exchange);
            for frame in own.drain(..) {
                self.handle_frame(&frame, false);
            }
        }
        node.buffered_bytes.set(node.exchange.borrow().message_bytes());
    }

    fn answer_claims(&mut self) {
        let clock = &self.node.uplink.hybrid_clock;
        let mut exchange = self.node.exchange.borrow_mut();
        for (ClaimQuery { node, term, request, .. }, holders) in self.directory.take_answers() {
            // One epoch is left free below it, for a session that has come and is still without its
            // client.
            let free = clock.next(self.node.environment.now().wall_us);
            let epoch = Epoch(clock.next(free));
            exchange.reply(node, term, request, PeerReply::Claimed { epoch, holders });
        }
    }

    fn handle_events(&mut self) {
        let events = mem::take(&mut self.node.exchange.borrow_mut().events);
        for event in events {
            match event {
                ExchangeEvent::Messages { node: from, term, packet } => {
                    self.node.dispatcher.borrow_mut().push_packet((from, term), packet)
                }
                // These two are handled in the order in which they were sent, which tasks are not.
                ExchangeEvent::Directory { node, generation, update } => {
                    self.directory.update(node, generation, update)
                }
                ExchangeEvent::Request {
                    node,
                    term,
                    id,
                    request: PeerRequest::Claim { generation, key },
                } => self.directory.claim(generation, ClaimQuery { key, node, term, request: id }),
                ExchangeEvent::Confirmed(shard, sync_point) => {
                    self.node.tell(shard, ClusterCommand::Confirmed(sync_point))
                }
                ExchangeEvent::Room => {
                    for shard in self.node.engine.shards.iter() {
                        shard.tell(ClusterCommand::Wake);
                    }
                }
                ExchangeEvent::CatchUp { node: other, absence } => {
                    self.node.spawn(|node| async move {
                        node.request(other, &PeerRequest::Ping).await;
                        node.exchange().note_caught_up(other, absence);
                    })
                }
                ExchangeEvent::Request { node: from, term, id, request } => {
                    self.node.spawn(|node| async move {
                        let reply = node.answer(request).await;
                        node.exchange().reply(from, term, id, reply);
                    })
                }
                ExchangeEvent::Reply { id, reply } => {
                    let waiter = self.node.requests.borrow_mut().remove(&id);
                    if let Some((_, waiter)) = waiter {
                        let _ = waiter.send(reply);
                    }
                }
                ExchangeEvent::Full { node, filter, is_full } => {
                    self.node.engine.shared.large_queues.set_remote(node, filter, is_full)
                }
                ExchangeEvent::Lost { node } => {
                    // Its next term sends by other shards, and must not overtake this one.
                    self.node.in_order(0, ClusterCommand::Wake);
                    self.node.engine.shared.large_queues.forget_node(node);
                    self.node.requests.borrow_mut().retain(|_, request| request.0 != node)
                }
                ExchangeEvent::CollectBacklog(filter) => self.node.collect_backlog(filter),
                ExchangeEvent::Linked => self.node.spawn(|node| async move {
                    // The first shard has what the last term left unsent, which has to arrive first.
                    node.ask(0, ClusterCommand::StartRouting).await;
                    let others = 1..node.engine.shards.len() as ShardId;
                    if !others.is_empty() {
                        node.await_confirmation().await;
                    }
                    join_all(others.map(|shard| node.ask(shard, ClusterCommand::StartRouting)))
                        .await;
                    node.is_linked.set(true);
                }),
            }
        }
    }
}
