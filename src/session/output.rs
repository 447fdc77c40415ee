use crate::model::{HeldBy, MemoryTally, SharedBytes};
use std::collections::VecDeque;
use std::mem;

/// Bytes to send. Small pieces are copied into one buffer, and large payloads are shared.
#[derive(Default)]
pub struct Output {
    pub bytes: Vec<u8>,
    shared: VecDeque<Shared>,
    /// What is left to send of the shared pieces.
    shared_bytes: usize,
    /// The whole size of their messages.
    body_bytes: usize,
}

struct Shared {
    /// It goes out before this index of `bytes`.
    at: usize,
    message: SharedBytes,
    /// How much of the message's tail is left to send.
    left: usize,
}

impl Output {
    /// `buffer` is empty.
    pub fn over(buffer: Vec<u8>) -> Self {
        Self { bytes: buffer, ..Self::default() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() + self.shared_bytes
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Appends the last `length` bytes of `message`.
    pub fn share(&mut self, message: SharedBytes, length: usize, memory: &mut MemoryTally) {
        memory.count_body(&message, HeldBy::Outbox, 1);
        self.body_bytes += message.len();
        self.shared_bytes += length;
        self.shared.push_back(Shared { at: self.bytes.len(), message, left: length });
    }

    pub fn append(&mut self, other: &mut Self) {
        let offset = self.bytes.len();
        self.bytes.append(&mut other.bytes);
        self.shared_bytes += mem::take(&mut other.shared_bytes);
        self.body_bytes += mem::take(&mut other.body_bytes);
        let moved = other.shared.drain(..).map(|s| Shared { at: s.at + offset, ..s });
        self.shared.extend(moved);
    }

    /// Returns the memory of its own buffers.
    #[inline]
    pub fn capacity_bytes(&self) -> usize {
        self.bytes.capacity() + self.shared.capacity() * size_of::<Shared>()
    }

    #[inline]
    pub fn body_bytes(&self) -> usize {
        self.body_bytes
    }

    pub fn bodies(&self) -> impl Iterator<Item = &SharedBytes> {
        self.shared.iter().map(|shared| &shared.message)
    }

    /// All of it, unless a payload is shared.
    #[inline]
    pub fn as_contiguous(&self) -> Option<&[u8]> {
        self.shared.is_empty().then_some(&self.bytes)
    }

    /// Returns what is to be sent, in order.
    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let mut from = 0;
        let heads = self.shared.iter().flat_map(move |shared| {
            let whole = &shared.message[..];
            let before = &self.bytes[mem::replace(&mut from, shared.at)..shared.at];
            [before, &whole[whole.len() - shared.left..]]
        });
        let tail = &self.bytes[self.shared.back().map_or(0, |shared| shared.at)..];
        heads.chain([tail]).filter(|slice| !slice.is_empty())
    }

    /// Forgets the first `sent` bytes.
    pub fn advance(&mut self, mut sent: usize, memory: &mut MemoryTally) {
        let mut copied = 0;
        while let Some(shared) = self.shared.front_mut().filter(|s| s.at - copied < sent) {
            sent -= shared.at - copied;
            copied = shared.at;
            let taken = sent.min(shared.left);
            sent -= taken;
            shared.left -= taken;
            self.shared_bytes -= taken;
            if shared.left == 0 {
                memory.count_body(&shared.message, HeldBy::Outbox, -1);
                self.body_bytes -= shared.message.len();
                self.shared.pop_front();
            }
        }
        copied += sent;
        self.bytes.drain(..copied);
        for shared in &mut self.shared {
            shared.at -= copied;
        }
    }

    #[inline]
    pub fn clear(&mut self, memory: &mut MemoryTally) {
        self.bytes.clear();
        while let Some(shared) = self.shared.pop_front() {
            memory.count_body(&shared.message, HeldBy::Outbox, -1);
        }
        self.shared_bytes = 0;
        self.body_bytes = 0;
    }

    pub fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
        self.shared.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::QoS;
    use crate::model::MessageRef;
    use crate::topic::TopicName;

    #[test]
    fn any_partial_writes_give_the_same_bytes() {
        let topic = TopicName::new(b"t").unwrap();
        let message = MessageRef::new(topic, b"PAYLOAD", QoS::AtMostOnce).to_message();
        let memory = &mut MemoryTally::default();
        for step in 1..30 {
            let mut output = Output::default();
            let mut later = Output::default();
            output.bytes.extend(b"ab");
            output.share(message.clone().into(), 7, memory);
            later.share(message.clone().into(), 4, memory);
            later.bytes.extend(b"cde");
            output.append(&mut later);
            let mut sent = Vec::<u8>::new();
            while !output.is_empty() {
                let rest: Vec<u8> = output.slices().flat_map(|slice| slice.to_vec()).collect();
                let count = step.min(rest.len());
                sent.extend(&rest[..count]);
                output.advance(count, memory);
            }
            assert_eq!(sent, b"abPAYLOADLOADcde");
            assert_eq!(*memory.by_use(), Default::default());
        }
    }
}
