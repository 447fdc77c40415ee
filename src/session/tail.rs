use crate::codec::QoS;
use crate::model::MessageRef;
use crate::wal::{Expiry, QueueEntry};

/// Its size, its QoS and retain flag as the recipient gets them, and when it was queued.
const HEADER_BYTES: usize = 8;
/// A larger message is shared between queues, and not copied into each.
const MESSAGE_BYTES_MAX: usize = crate::model::SMALL_BODY_BYTES;
const TAIL_BYTES_MAX: usize = 4 << 20;

/// The newest messages of a queue, while they are small and not logged: one after another in one
/// buffer, so that a subscriber that is a little behind costs no allocation for each.
#[derive(Default)]
pub struct Tail {
    bytes: Vec<u8>,
    front: usize,
}

impl Tail {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.front == self.bytes.len()
    }

    #[inline]
    pub fn takes(&self, entry: &QueueEntry) -> bool {
        let is_plain =
            entry.stored.is_none() && entry.extras.is_none() && entry.expiry == Expiry::NEVER;
        is_plain
            && entry.bytes as usize <= MESSAGE_BYTES_MAX
            && self.bytes.len() - self.front < TAIL_BYTES_MAX
    }

    #[inline]
    pub fn push(&mut self, entry: &QueueEntry, message: &MessageRef) {
        if self.front > self.bytes.len() / 2 {
            self.bytes.drain(..std::mem::take(&mut self.front));
        }
        let flags = u64::from(entry.qos as u8) | u64::from(entry.retain) << 2;
        let header = u64::from(entry.bytes) | flags << 16 | u64::from(entry.queued_at_s) << 32;
        self.bytes.extend_from_slice(&header.to_le_bytes());
        message.encode(|piece| self.bytes.extend_from_slice(piece));
    }

    #[inline(always)]
    pub fn front(&self) -> Option<QueueEntry> {
        let header = u64::from_le_bytes(*self.bytes[self.front..].first_chunk()?);
        let bytes = u32::from(header as u16);
        let flags = (header >> 16) as u8;
        let (qos, retain): (QoS, _) = (QoS::from_bits(flags)?, flags & 4 != 0);
        Some(QueueEntry {
            stored: None,
            bytes,
            queued_at_s: (header >> 32) as u32,
            qos,
            retain,
            expiry: Expiry::NEVER,
            extras: None,
        })
    }

    /// Takes out the message of `front`.
    #[inline(always)]
    pub fn pop(&mut self, front: &QueueEntry) -> MessageRef<'_> {
        let start = self.front + HEADER_BYTES;
        self.front = start + front.bytes as usize;
        MessageRef::decode(&self.bytes[start..self.front]).expect("a tail holds what was encoded")
    }

    /// Returns the part of its buffer that holds no message.
    #[inline]
    pub fn spare_bytes(&self) -> usize {
        self.bytes.capacity() - self.used_bytes()
    }

    #[inline]
    pub fn used_bytes(&self) -> usize {
        self.bytes.len() - self.front
    }

    pub fn shrink(&mut self) {
        self.bytes = self.bytes[std::mem::take(&mut self.front)..].to_vec();
    }

    /// It must be empty.
    pub fn recycle(&mut self, message_bytes: usize) {
        self.front = 0;
        self.bytes.clear();
        self.bytes.shrink_to(message_bytes);
    }
}
