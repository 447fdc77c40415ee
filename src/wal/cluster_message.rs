use super::fields::{Fields, put_bytes};
use crate::codec::put_varint;
use crate::model::{MessageRef, StoredId};
use std::iter;

const ID: u8 = 0x01;
const STAMP: u8 = 0x02;
const SOURCE: u8 = 0x04;
const GROUPS: u8 = 0x08;
const ORDINARY: u8 = 0x10;

/// A message between a shard and the cluster's thread, or between two nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClusterMessage<'a> {
    pub message: MessageRef<'a>,
    /// Where its publisher's node has logged it, if it has.
    pub id: Option<StoredId>,
    /// Its place among the cluster's retained writes, or 0.
    pub stamp: u64,
    /// Its publisher's session, on that node alone.
    pub source: Option<StoredId>,
    /// It is for subscribers that are in no group.
    pub ordinary: bool,
    /// The filters of the groups that it is for, as `put_group` lists them.
    pub groups: &'a [u8],
}

impl<'a> ClusterMessage<'a> {
    #[inline(always)]
    pub fn new(message: MessageRef<'a>) -> Self {
        Self { message, id: None, stamp: 0, source: None, ordinary: true, groups: &[] }
    }

    pub fn put_group(groups: &mut Vec<u8>, filter: &str) {
        put_bytes(groups, filter.as_bytes());
    }

    pub fn group_filters(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let mut fields = Fields(self.groups);
        iter::from_fn(move || fields.text())
    }

    #[inline(always)]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let numbers = [
            (ID, self.id.map_or(0, StoredId::get)),
            (STAMP, self.stamp),
            (SOURCE, self.source.map_or(0, StoredId::get)),
        ];
        let at = out.len();
        out.push(
            (u8::from(self.ordinary) * ORDINARY) | (u8::from(!self.groups.is_empty()) * GROUPS),
        );
        for (flag, number) in numbers {
            if number != 0 {
                out[at] |= flag;
                out.extend_from_slice(&number.to_le_bytes());
            }
        }
        if !self.groups.is_empty() {
            put_bytes(out, self.groups);
        }
        put_varint(out, self.message.encoded_bytes() as u64);
        self.message.encode(|piece| out.extend_from_slice(piece));
    }

    /// Takes one off the front of `bytes`; `None` if none is there. Its topic is not checked.
    #[inline(always)]
    pub fn decode(bytes: &mut &'a [u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let flags = fields.byte()?;
        let mut number = |flag| match flags & flag {
            0 => Some(0),
            _ => Some(u64::from_le_bytes(*fields.0.split_off(..8)?.first_chunk()?)),
        };
        let id = number(ID)?;
        let stamp = number(STAMP)?;
        let source = number(SOURCE)?;
        let groups = if flags & GROUPS == 0 { &[] } else { fields.bytes()? };
        let message = MessageRef::decode(fields.bytes()?)?;
        *bytes = fields.0;
        let id = StoredId::from_bits(id);
        let source = StoredId::from_bits(source);
        Some(Self { message, id, stamp, source, ordinary: flags & ORDINARY != 0, groups })
    }
}
