//! One turn of a shard, in the reactor's order, and the clients' answers to what it writes.

use super::{Counters, Harness};
use crate::wire::{PUBACK, PUBCOMP, PUBREC, PUBREL};
use batonmq::internals::*;
use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::time::Instant;

/// As many as a reactor takes from one poll.
const INPUTS_PER_TURN: usize = 1024;

pub struct ShardDriver {
    pub shard: Shard,
    pub mailbox: VecDeque<ShardInput>,
    pub inputs: Inputs,
    pub habits: std::collections::BTreeMap<ConnectionKey, Habit>,
    /// Output that is in pieces, put together.
    gathered: Vec<u8>,
}

/// What a client does with what it is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Habit {
    Answers,
    AnswersNothing,
    ReadsNothing,
}

#[derive(Clone, Copy)]
pub enum Input {
    Accept,
    Read(ConnectionKey),
    Close(ConnectionKey),
}

/// What the sockets have for the shard, each with its part of `bytes`.
#[derive(Default)]
pub struct Inputs {
    list: VecDeque<(Input, Range<usize>)>,
    bytes: Vec<u8>,
}

impl ShardDriver {
    pub fn new(shard: Shard) -> Self {
        Self {
            shard,
            mailbox: VecDeque::new(),
            inputs: Inputs::default(),
            habits: Default::default(),
            gathered: Vec::new(),
        }
    }

    pub fn is_due(&self, now: Now) -> bool {
        !self.mailbox.is_empty()
            || !self.inputs.list.is_empty()
            || self.shard.next_turn_ms().is_some_and(|at| at <= now.ms)
    }

    fn write(&mut self, counters: &mut Counters) {
        while let Some((key, output)) = self.shard.poll_transmit() {
            let habit = self.habits.get(&key).copied().unwrap_or(Habit::Answers);
            if habit != Habit::Answers {
                let written = if habit == Habit::ReadsNothing { 0 } else { output.len() };
                self.shard.handle_written(key, written);
                continue;
            }
            let bytes = output.as_contiguous().unwrap_or_else(|| {
                self.gathered.clear();
                for slice in output.slices() {
                    self.gathered.extend_from_slice(slice);
                }
                &self.gathered
            });
            let written = bytes.len();
            let start = self.inputs.bytes.len();
            counters.deliveries += answer(bytes, &mut self.inputs.bytes);
            if self.inputs.bytes.len() > start {
                self.inputs.list.push_back((Input::Read(key), start..self.inputs.bytes.len()));
            }
            self.shard.handle_written(key, written);
        }
    }
}

impl Inputs {
    pub fn push(&mut self, input: Input, bytes: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        self.list.push_back((input, start..self.bytes.len()));
    }
}

impl Harness {
    pub fn turn(&mut self, at: usize) {
        let work_before = self.drivers[at].shard.work();
        let began = Instant::now();
        let delivered_before = self.counters.deliveries;
        self.drivers[at].shard.begin_turn(self.now);
        while let Some(input) = self.drivers[at].mailbox.pop_front() {
            self.drivers[at].shard.handle_input(input);
        }
        for _ in 0..self.drivers[at].inputs.list.len().min(INPUTS_PER_TURN) {
            self.read(at);
            if self.drivers[at].shard.wants_flush() {
                self.flush(at);
            }
            if self.drivers[at].shard.is_turn_spent() {
                break;
            }
        }
        let ShardDriver { shard, inputs, .. } = &mut self.drivers[at];
        if inputs.list.is_empty() {
            inputs.bytes.clear();
        }
        shard.handle_due();
        self.flush(at);
        self.counters.turns += 1;
        let work = self.drivers[at].shard.work() - work_before;
        self.counters.most_work_in_a_turn = self.counters.most_work_in_a_turn.max(work);
        let delivered = self.counters.deliveries - delivered_before;
        self.counters.most_deliveries_in_a_turn =
            self.counters.most_deliveries_in_a_turn.max(delivered);
        self.counters.longest_turn = self.counters.longest_turn.max(began.elapsed());
    }

    fn read(&mut self, at: usize) {
        let ShardDriver { shard, inputs, .. } = &mut self.drivers[at];
        let (input, range) = inputs.list.pop_front().unwrap();
        match input {
            Input::Accept => {
                let address = Ipv4Addr::LOCALHOST.into();
                let peer = Peer {
                    address,
                    port: 1,
                    listener: Some(0),
                    listener_port: 1883,
                    is_local: true,
                };
                let key = shard.accept(peer);
                shard.handle_bytes(key, &inputs.bytes[range]);
                self.accepted.push((at, key));
            }
            Input::Read(key) => shard.handle_bytes(key, &inputs.bytes[range]),
            Input::Close(key) => shard.handle_closed(key, EndReason::Closed),
        }
    }

    fn flush(&mut self, at: usize) {
        loop {
            self.apply_effects(at);
            self.drivers[at].shard.end_turn();
            if self.apply_effects(at) {
                continue;
            }
            self.drivers[at].write(&mut self.counters);
            if !self.apply_effects(at) {
                return;
            }
        }
    }

    /// Returns whether that changed the shard.
    fn apply_effects(&mut self, at: usize) -> bool {
        let mut changed = false;
        while let Some(effect) = self.drivers[at].shard.poll_effect() {
            let shard = &mut self.drivers[at].shard;
            changed |= matches!(effect, Effect::Login(..) | Effect::Claim(_));
            match effect {
                Effect::Login(key, _, attempt) => {
                    shard.handle_login(key, AuthChain::default().decide(attempt))
                }
                Effect::Claim(key) => shard.install(key),
                Effect::Send(to, input) => {
                    self.counters.shard_inputs += 1;
                    self.drivers[usize::from(to)].mailbox.push_back(input);
                }
                Effect::Load(target, ids) => self.loads.push((at, target, ids)),
                Effect::Probe(_) => unreachable!("no client falls silent"),
                Effect::Read(_) | Effect::TcpTimeout(..) | Effect::Linger(_) | Effect::Close(_) => {
                }
                _ => {
                    panic!("the harness moves no connection and has no interceptor")
                }
            }
        }
        changed
    }
}

/// Appends what a client answers to these packets, and returns how many were PUBLISH.
fn answer(mut packets: &[u8], answers: &mut Vec<u8>) -> u64 {
    let mut deliveries = 0;
    while let Some(&first) = packets.split_off_first() {
        let mut length = 0;
        for shift in (0..).step_by(7) {
            let byte = usize::from(*packets.split_off_first().unwrap());
            length |= (byte & 127) << shift;
            if byte < 128 {
                break;
            }
        }
        let body = packets.split_off(..length).unwrap();
        deliveries += u64::from(first >> 4 == 3);
        let behind_topic = || 2 + usize::from(u16::from_be_bytes([body[0], body[1]]));
        let (kind, id_at) = match first {
            0x32 | 0x33 => (PUBACK, behind_topic()),
            0x34 | 0x35 => (PUBREC, behind_topic()),
            PUBREC => (PUBREL, 0),
            PUBREL => (PUBCOMP, 0),
            _ => continue,
        };
        answers.extend([kind, 2, body[id_at], body[id_at + 1]]);
    }
    deliveries
}
