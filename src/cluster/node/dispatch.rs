//! Shares out what comes from all nodes among this node's shards.
//!
//! What one shard of one node has sent goes to one shard here, so it keeps its order. Shards work side
//! by side, except at a command that is *in order*: it runs when all earlier packets have reached their
//! subscribers, and later packets wait for it.

use crate::cluster::exchange::wire;
use crate::model::ShardId;
use crate::shard::{ClusterCommand, ClusterInput, PacketPart, ingress_shard};
use crate::table::pop_front_if;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use tokio::sync::oneshot;

/// Its queues are bounded by what the senders may have unconfirmed.
pub struct Dispatcher {
    waiting: VecDeque<Job>,
    /// These are all packets or all commands. The first has the number `finished`.
    running: VecDeque<Running>,
    finished: u64,
    /// By shard, the numbers of the jobs that it has a part of.
    parts: Vec<VecDeque<u64>>,
    /// Each waits until so many jobs have finished.
    waiters: VecDeque<(u64, oneshot::Sender<()>)>,
}

/// The node and term that have sent a packet.
pub type Sender = (u32, u64);

enum Job {
    Packet(Sender, Vec<u8>),
    Command(ShardId, ClusterCommand),
}

struct Running {
    /// `None` for a command.
    sender: Option<Sender>,
    parts_left: usize,
}

impl Dispatcher {
    pub fn new(shards: usize) -> Self {
        Self {
            waiting: VecDeque::new(),
            running: VecDeque::new(),
            finished: 0,
            parts: vec![VecDeque::new(); shards],
            waiters: VecDeque::new(),
        }
    }

    pub fn push_packet(&mut self, sender: Sender, packet: Vec<u8>) {
        self.waiting.push_back(Job::Packet(sender, packet));
    }

    pub fn push_command(&mut self, shard: ShardId, command: ClusterCommand) {
        self.waiting.push_back(Job::Command(shard, command));
    }

    /// Returns what tells when all that has come so far has reached its subscribers, unless it has.
    pub fn when_caught_up(&mut self) -> Option<oneshot::Receiver<()>> {
        let unfinished = self.running.len() + self.waiting.len();
        (unfinished > 0).then(|| {
            let (waiter, is_caught_up) = oneshot::channel();
            self.waiters.push_back((self.finished + unfinished as u64, waiter));
            is_caught_up
        })
    }

    /// Notes that a shard has finished the oldest `count` of its parts.
    pub fn note_finished(&mut self, shard: ShardId, count: usize) {
        for number in self.parts[usize::from(shard)].drain(..count) {
            self.running[(number - self.finished) as usize].parts_left -= 1;
        }
    }

    /// Hands `send` each input that is due, and `confirm` the sender of each packet that is done.
    pub fn advance(
        &mut self,
        mut send: impl FnMut(ShardId, ClusterInput),
        mut confirm: impl FnMut(Sender),
    ) {
        loop {
            if let Some(done) = pop_front_if(&mut self.running, |job| job.parts_left == 0) {
                self.finished += 1;
                done.sender.into_iter().for_each(&mut confirm);
            } else if let Some(job) = self.next_job() {
                self.start(job, &mut send);
            } else {
                break;
            }
        }
        while let Some((_, waiter)) = pop_front_if(&mut self.waiters, |it| it.0 <= self.finished) {
            let _ = waiter.send(());
        }
    }

    fn next_job(&mut self) -> Option<Job> {
        let runs_packets = self.running.front().map(|job| job.sender.is_some());
        let is_of_that_kind = |job: &Job| {
            runs_packets.is_none_or(|runs_packets| runs_packets == matches!(job, Job::Packet(..)))
        };
        pop_front_if(&mut self.waiting, is_of_that_kind)
    }

    fn start(&mut self, job: Job, send: &mut impl FnMut(ShardId, ClusterInput)) {
        let number = self.finished + self.running.len() as u64;
        let (sender, inputs) = match job {
            Job::Command(shard, command) => (None, vec![(shard, ClusterInput::InOrder(command))]),
            Job::Packet(sender, packet) => {
                (Some(sender), split(sender.0, packet, self.parts.len()))
            }
        };
        self.running.push_back(Running { sender, parts_left: inputs.len() });
        for (shard, input) in inputs {
            self.parts[usize::from(shard)].push_back(number);
            send(shard, input);
        }
    }
}

/// Returns each shard's part of a packet from a node.
fn split(from: u32, packet: Vec<u8>, shards: usize) -> Vec<(ShardId, ClusterInput)> {
    let mut by_shard = BTreeMap::<_, VecDeque<_>>::new();
    for (sending_shard, section) in wire::sections(&packet) {
        let shard = ingress_shard(from, sending_shard.into(), shards);
        by_shard.entry(shard as ShardId).or_default().push_back(section);
    }
    let packet = Arc::new(packet);
    let part = |sections| PacketPart { from, packet: packet.clone(), sections };
    by_shard.into_iter().map(|(shard, it)| (shard, ClusterInput::Messages(part(it)))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packet(sending_shards: &[ShardId]) -> Vec<u8> {
        let mut packet = vec![wire::MESSAGES];
        for &shard in sending_shards {
            wire::put_section(&mut packet, shard, b"messages");
        }
        packet
    }

    /// Returns the shards that are sent something, and the nodes that get a confirmation.
    fn advance(dispatcher: &mut Dispatcher) -> (Vec<ShardId>, Vec<u32>) {
        let mut shards = Vec::new();
        let mut nodes = Vec::new();
        dispatcher.advance(|shard, _| shards.push(shard), |(node, _)| nodes.push(node));
        (shards, nodes)
    }

    #[test]
    fn all_shards_get_a_part_and_packets_are_confirmed_in_order() {
        let dispatcher = &mut Dispatcher::new(3);
        dispatcher.push_packet((1, 1), packet(&[0, 1, 0]));
        dispatcher.push_packet((3, 1), packet(&[0]));
        assert_eq!(advance(dispatcher), (vec![1, 2, 0], vec![]));
        dispatcher.note_finished(0, 1);
        dispatcher.note_finished(1, 1);
        assert_eq!(advance(dispatcher), (vec![], vec![]));
        dispatcher.note_finished(2, 1);
        assert_eq!(advance(dispatcher), (vec![], vec![1, 3]));
    }

    #[test]
    fn a_command_runs_alone_between_the_packets_around_it() {
        let dispatcher = &mut Dispatcher::new(3);
        dispatcher.push_packet((1, 1), packet(&[0]));
        let mut is_caught_up = dispatcher.when_caught_up().unwrap();
        dispatcher.push_command(0, ClusterCommand::Wake);
        dispatcher.push_packet((2, 1), packet(&[0]));
        assert_eq!(advance(dispatcher), (vec![1], vec![]));
        assert!(is_caught_up.try_recv().is_err());
        dispatcher.note_finished(1, 1);
        assert_eq!(advance(dispatcher), (vec![0], vec![1]));
        assert!(is_caught_up.try_recv().is_ok());
        dispatcher.note_finished(0, 1);
        assert_eq!(advance(dispatcher), (vec![2], vec![]));
    }
}
