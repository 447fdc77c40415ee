//! The task that moves a node's traffic: from its shards and from NATS into its exchange, and out again.

use super::{Node, wait_for};
use crate::cluster::exchange::Event;
use crate::cluster::exchange::wire::Request;
use crate::model::{ShardId, SyncPoint};
use crate::shard::{ClusterCommand, ClusterInput, ClusterOutput, Reply, TurnOutput};
use async_nats::connection::State;
use async_nats::{Subject, Subscriber};
use futures_util::{FutureExt, StreamExt};
use std::collections::BTreeMap;
use std::mem;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{MissedTickBehavior, interval};

const TICK: Duration = Duration::from_millis(200);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

/// What reaches the pump from other threads. Shards' credit and the links' windows bound it.
pub enum Signal {
    ClusterOutput(ClusterOutput),
    Synced(SyncPoint),
    /// The first shard has taken in the oldest packet of this node and term.
    Confirm(u32, u64),
    /// All nodes, with their terms.
    Nodes(BTreeMap<u32, u64>),
}

pub type Signals = UnboundedSender<Signal>;

struct Pump {
    node: Rc<Node>,
    signals: Signals,
    outgoing: UnboundedSender<(Subject, Vec<u8>)>,
    /// What the exchange held when the shards' count was last corrected, and what they have added.
    counted_bytes: usize,
    farewells: usize,
    complained_at: Option<Instant>,
}

impl Node {
    pub fn subject(cluster: &crate::cluster::Cluster, node: u32, term: u64) -> Subject {
        cluster.nats.subject(&format!("node.{node}.{term}"))
    }

    /// It never returns.
    pub async fn pump(
        self: Rc<Self>,
        mut frames: Subscriber,
        signals: Signals,
        mut signalled: UnboundedReceiver<Signal>,
    ) {
        let (outgoing, mut to_send) = unbounded_channel::<(Subject, Vec<u8>)>();
        self.spawn(|node| async move {
            while let Some((subject, frame)) = to_send.recv().await {
                // A frame that is lost here is sent again like any other.
                let _ = node.cluster.nats.client.publish(subject, frame.into()).await;
            }
        });
        let mut pump = Pump {
            node: self.clone(),
            signals,
            outgoing,
            counted_bytes: 0,
            farewells: 0,
            complained_at: None,
        };
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut is_tick = false;
            tokio::select! {
                Some(signal) = signalled.recv() => pump.handle_signal(signal),
                Some(frame) = frames.next() => pump.handle_frame(&frame.payload, true),
                () = self.stirred.notified() => {}
                _ = ticks.tick() => is_tick = true,
            }
            while let Some(Some(frame)) = frames.next().now_or_never() {
                pump.handle_frame(&frame.payload, true);
            }
            // Last, so that an answer to a frame goes out behind all that shards had handed over by then.
            for _ in 0..signalled.len() {
                signalled.try_recv().into_iter().for_each(|signal| pump.handle_signal(signal));
            }
            if is_tick {
                pump.tick();
            }
            pump.flush();
            tokio::task::yield_now().await;
        }
    }
}

impl Pump {
    fn handle_signal(&mut self, signal: Signal) {
        let node = self.node.clone();
        match signal {
            Signal::ClusterOutput(ClusterOutput::Turn(turn)) => self.handle_turn(turn),
            Signal::ClusterOutput(ClusterOutput::Claim { shard, key, newcomer, held, decided }) => {
                node.spawn(|node| node.claim_for_connection(shard, key, newcomer, held, decided));
            }
            Signal::ClusterOutput(ClusterOutput::Announce { shard, key, announcement }) => node
                .spawn(|node| async move {
                    wait_for(&node.is_open).await;
                    node.request_all(Request::Ping, true).await;
                    node.in_order(shard, ClusterCommand::Announced(key, announcement));
                }),
            Signal::Synced(sync_point) => node.exchange.borrow_mut().handle_synced(sync_point),
            Signal::Confirm(from, term) => node.exchange.borrow_mut().confirm(from, term),
            Signal::Nodes(nodes) => node.exchange.borrow_mut().set_nodes(&nodes, Instant::now()),
        }
    }

    fn handle_turn(&mut self, mut turn: TurnOutput) {
        let node = &self.node;
        self.counted_bytes += turn.messages.len();
        node.ended.borrow_mut().append(&mut turn.ended);
        node.orphans.borrow_mut().append(&mut turn.orphans);
        self.farewells += usize::from(turn.shutdown_marker);
        if turn.shutdown_marker && self.farewells == node.engine.mailboxes.len() {
            node.spawn(|node| async move {
                node.request(node.id, &Request::Ping).await;
                (0..node.engine.mailboxes.len() as ShardId)
                    .for_each(|shard| node.in_order(shard, ClusterCommand::ShutdownMarker));
            });
        }
        node.exchange.borrow_mut().handle_turn(turn);
    }

    fn handle_frame(&mut self, frame: &[u8], is_from_nats: bool) {
        let (now, counters) = (Instant::now(), &self.node.cluster.counters);
        counters.bytes_received.add(if is_from_nats { frame.len() as u64 } else { 0 });
        let Err(why) = self.node.exchange.borrow_mut().handle_frame(frame, now) else { return };
        counters.frames_refused.add(1);
        if self.complained_at.is_none_or(|at| at + COMPLAINT_INTERVAL < now) {
            self.complained_at = Some(now);
            log::warn!("a frame from the cluster was refused: {why}");
        }
    }

    fn tick(&mut self) {
        let mut exchange = self.node.exchange.borrow_mut();
        let misses_a_node = exchange.handle_timeout(Instant::now());
        self.node
            .misses_a_node
            .send_if_modified(|old| mem::replace(old, misses_a_node) != misses_a_node);
        drop(exchange);
        self.node.count_drops();
        self.node.tasks.check();
    }

    fn flush(&mut self) {
        let node = self.node.clone();
        let (cluster, mut own) = (&node.cluster, Vec::new());
        let is_connected = cluster.nats.client.connection_state() == State::Connected;
        loop {
            self.handle_events();
            let mut exchange = node.exchange.borrow_mut();
            // Before a node is told that its filters are known here.
            node.uplink.set_wants_system(exchange.may_want_system());
            exchange.advance();
            exchange.transmit(Instant::now(), is_connected, |to, term, frame| {
                if to == node.id {
                    return own.push(frame);
                }
                cluster.counters.bytes_sent.add(frame.len() as u64);
                let _ = self.outgoing.send((Node::subject(cluster, to, term), frame));
            });
            drop(exchange);
            if own.is_empty() {
                break;
            }
            own.drain(..).for_each(|frame| self.handle_frame(&frame, false));
        }
        let bytes = node.exchange.borrow().message_bytes();
        let change = bytes as isize - mem::replace(&mut self.counted_bytes, bytes) as isize;
        if node.uplink.count_bytes(change) {
            node.engine.mailboxes.iter().for_each(|mailbox| mailbox.tell(ClusterCommand::Wake));
        }
        node.buffered_bytes.set(bytes);
    }

    fn handle_events(&mut self) {
        let events = mem::take(&mut self.node.exchange.borrow_mut().events);
        for event in events {
            match event {
                Event::Messages { node: from, term, packet } => self.take_in(from, term, packet),
                Event::Request { node: from, term, id, request } => {
                    self.node.spawn(|node| async move {
                        let reply = node.answer(request).await;
                        node.exchange().reply(from, term, id, reply);
                    })
                }
                Event::Reply { id, reply } => {
                    let asker = self.node.requests.borrow_mut().remove(&id);
                    asker
                        .into_iter()
                        .zip([reply])
                        .for_each(|((_, asker), reply)| _ = asker.send(reply));
                }
                Event::Full { node, filter, is_full } => {
                    self.node.engine.shared.large_queues.set_remote(node, filter, is_full)
                }
                Event::Lost { node } => {
                    self.node.engine.shared.large_queues.forget_node(node);
                    self.node.requests.borrow_mut().retain(|_, request| request.0 != node)
                }
                Event::Gather(filter) => self.node.gather(filter),
                Event::Ready => _ = self.node.is_linked.send_replace(true),
            }
        }
    }

    fn take_in(&mut self, from: u32, term: u64, packet: Vec<u8>) {
        let (signals, is_own) = (self.signals.clone(), from == self.node.id);
        let counters = self.node.cluster.counters.clone();
        let reply = Reply::new(move |count| {
            counters.messages_received.add(if is_own { 0 } else { count });
            // The term may have ended.
            let _ = signals.send(Signal::Confirm(from, term));
        });
        self.node.engine.mailboxes[0].tell(ClusterInput::Messages {
            from,
            bytes: packet,
            offset: 1,
            reply,
        });
    }
}
