use super::{ConnectionRef, Harness};
use crate::wire::{Connect, Publish};

/// Bursts of messages, encoded ahead and sent in rotation, of which every delivery is checked.
pub struct Traffic {
    pub harness: Harness,
    /// How many clients get each message.
    pub copies: u64,
    /// How many bursts arrive together.
    pub together: usize,
    bursts: Vec<Burst>,
    next: usize,
}

struct Burst {
    publisher: ConnectionRef,
    packets: Vec<u8>,
    messages: u64,
}

/// Returns a message with a payload of 64 bytes.
pub fn message(topic: &str, qos: u8) -> Publish {
    Publish::new(topic, [0; 64], qos)
}

impl Traffic {
    pub fn new(harness: Harness) -> Self {
        Self { harness, copies: 1, together: 1, bursts: Vec::new(), next: 0 }
    }

    /// Connects a publisher, which sends `messages` in bursts of `burst`.
    pub fn publisher(
        mut self,
        connect: &Connect,
        burst: usize,
        messages: impl IntoIterator<Item = Publish>,
    ) -> Self {
        let publisher = self.harness.connect(connect, &[]);
        let mut messages = messages.into_iter().peekable();
        while messages.peek().is_some() {
            let numbered = messages.by_ref().take(burst).zip(1..);
            let encode = |(message, id)| Publish { id, ..message }.encode(connect.version);
            let packets: Vec<_> = numbered.map(encode).collect();
            let messages = packets.len() as u64;
            let packets = packets.concat();
            self.bursts.push(Burst { publisher, packets, messages });
        }
        self
    }

    /// Sends the next bursts, and runs until all is acknowledged. Returns the number of messages.
    pub fn step(&mut self) -> u64 {
        let before = self.harness.counters.deliveries;
        let mut messages = 0;
        for _ in 0..self.together {
            let burst = &self.bursts[self.next];
            self.harness.send(burst.publisher, &burst.packets);
            messages += burst.messages;
            self.next = (self.next + 1) % self.bursts.len();
        }
        self.harness.settle();
        assert_eq!(self.harness.counters.deliveries - before, messages * self.copies, "deliveries");
        messages
    }

    /// Steps until at least so many messages are through, and returns how many were.
    pub fn run(&mut self, at_least: u64) -> u64 {
        let mut messages = 0;
        while messages < at_least {
            messages += self.step();
        }
        messages
    }
}
