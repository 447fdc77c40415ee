//! What the nodes know of NATS: frames that are delayed, repeated or lost, and a membership list.

use batonmq::internals::Now;
use batonmq::internals::cluster::{Environment, Members};
use fastrand::Rng;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

/// A term of a node.
pub type Address = (u32, u64);

/// With its sender.
type Frame = (Address, Vec<u8>);

#[derive(Default)]
pub struct Network {
    now: Cell<Now>,
    /// By receiver.
    frames: RefCell<BTreeMap<Address, VecDeque<Frame>>>,
    /// Until when nothing passes between two nodes, or between one and all of NATS.
    pub cuts: RefCell<BTreeMap<[u32; 2], u64>>,
    pub isolated: RefCell<BTreeMap<Address, u64>>,
    pub is_lossy: Cell<bool>,
    pub terms: RefCell<BTreeMap<u32, u64>>,
}

/// One process's connection, and its clock.
pub struct Connection {
    pub network: Rc<Network>,
    pub address: Address,
    pub skew_us: u64,
}

impl Network {
    pub fn now(&self) -> Now {
        self.now.get()
    }

    pub fn pass(&self, ms: u64) {
        let now = self.now.get();
        self.now.set(Now { ms: now.ms + ms, wall_us: now.wall_us + ms * 1000 });
    }

    pub fn starting_at(now: Now) -> Rc<Self> {
        Rc::new(Self { now: now.into(), ..Self::default() })
    }

    pub fn members(&self) -> Members {
        let terms = self.terms.borrow().clone();
        Members { generation: terms.len() as u64, terms }
    }

    pub fn is_isolated(&self, address: Address) -> bool {
        self.isolated.borrow().get(&address).is_some_and(|&until_ms| until_ms > self.now().ms)
    }

    pub fn listen(&self, address: Address) {
        self.frames.borrow_mut().insert(address, VecDeque::new());
    }

    pub fn stop_listening(&self, address: Address) {
        self.frames.borrow_mut().remove(&address);
    }

    pub fn lose_frames_from(&self, node: u32) {
        for frames in self.frames.borrow_mut().values_mut() {
            frames.retain(|(from, _)| from.0 != node);
        }
    }

    /// Returns the next frame that reaches a process.
    pub fn receive(&self, to: Address, rng: &mut Rng) -> Option<Vec<u8>> {
        let mut all = self.frames.borrow_mut();
        let frames = all.get_mut(&to)?;
        loop {
            let chance = if self.is_lossy.get() { rng.u8(..60) } else { u8::MAX };
            let (from, frame) = match chance {
                0 => frames.front()?.clone(),
                1 if frames.len() > 1 => frames.remove(1)?,
                _ => frames.pop_front()?,
            };
            let pair = [from.0.min(to.0), from.0.max(to.0)];
            let is_cut = self.cuts.borrow().get(&pair).is_some_and(|&until| until > self.now().ms);
            if chance != 2 && !is_cut && !self.is_isolated(to) {
                return Some(frame);
            }
        }
    }
}

impl Environment for Connection {
    fn now(&self) -> Now {
        let now = self.network.now();
        Now { wall_us: now.wall_us + self.skew_us, ..now }
    }

    fn is_connected(&self) -> bool {
        true
    }

    fn send(&self, node: u32, term: u64, frame: Vec<u8>) {
        if !self.network.is_isolated(self.address)
            && let Some(frames) = self.network.frames.borrow_mut().get_mut(&(node, term))
        {
            frames.push_back((self.address, frame));
        }
    }
}
