//! What nodes send each other. A link carries frames, and a run of frames makes a packet.

use crate::model::{ClientId, Epoch, ShardId};
use crate::routing::{RetainedPage, RetainedQuery};
use crate::shard::{
    FilterFlag, FilterHash, HeldSession, QueuePage, RemoteConnect, SessionExport, TakeoverRefusal,
};
use aws_lc_rs::digest::{SHA256, digest};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::sync::Arc;

/// The first byte of every frame and heartbeat. Nodes of different versions do not work together.
pub const VERSION: u8 = 2;

/// A packet's first byte. Sections of `ClusterMessage`s follow it, or `ControlMessage`s.
pub const MESSAGES: u8 = 0;
pub const CONTROLS: u8 = 1;

#[derive(Serialize, Deserialize)]
pub struct LinkHeader {
    pub node: u32,
    pub term: u64,
    /// The last timestamp of the sender's hybrid clock.
    pub timestamp: u64,
    pub contact: ContactReport,
    pub ack: FrameAck,
    /// Its number on the link, and whether it ends a packet. Without it a frame is only an
    /// acknowledgement.
    pub part: Option<(u64, bool)>,
}

#[derive(Serialize, Deserialize)]
pub struct ContactReport {
    /// The sender's own clock.
    pub clock_ms: u64,
    /// The receiver's clock, in the last frame that has come from it.
    pub echo_ms: Option<u64>,
    /// The nodes that the sender has not heard for a while.
    pub unheard: Vec<u32>,
}

/// Acknowledges the frames that have come in the other direction, by their count.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FrameAck {
    pub received: u64,
    /// The frames that have been handled, and logged if they had to be.
    pub confirmed: u64,
    /// Later ones have been missed, and are to be sent again.
    pub resend: bool,
}

#[derive(Serialize, Deserialize)]
pub enum ControlMessage {
    Interest(Interest),
    Request(u64, PeerRequest),
    Reply(u64, PeerReply),
    /// `generation` names the set of nodes that the directory is divided among.
    Directory {
        generation: u64,
        update: DirectoryUpdate,
    },
}

/// A change in what the sender has subscribers to.
#[derive(Serialize, Deserialize)]
pub enum Interest {
    /// A filter outside groups, and whether anyone holds it.
    Filter(FilterHash, bool),
    /// A group with its connected members, or `None` if it has no member.
    Group(Arc<str>, Option<u32>),
    /// A flag, and whether it is raised.
    Flag(FilterFlag, Arc<str>, bool),
    /// Ends the snapshot with which a link begins.
    SnapshotEnd,
}

/// Stands for a client id in the directory: 96 bits of its SHA-256.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClientKey([u8; 12]);

#[derive(Serialize, Deserialize)]
pub enum DirectoryUpdate {
    /// The sender is about to register all its client ids.
    Begin,
    Register(Vec<ClientKey>),
    /// It has registered them all. The generation has this many nodes.
    Complete {
        nodes: usize,
    },
    Release(Vec<ClientKey>),
}

/// A request to a node. It may arrive twice, and its reply is sent after all output that it has
/// caused.
#[derive(Clone, Serialize, Deserialize)]
pub enum PeerRequest {
    Ping,
    /// A ping that is answered when every node has confirmed all that the answering node has sent.
    Flush,
    /// Registers the sender for a client id, and asks for an epoch.
    Claim {
        generation: u64,
        key: ClientKey,
    },
    /// Evicts a client id's connection. It is answered when every node has confirmed its end.
    Evict {
        connect: RemoteConnect,
        epoch: Epoch,
    },
    /// Exports a session for the claim with this epoch. The reply has the first page of the queue.
    Export(ClientId, Epoch),
    NextPage(ClientId, Epoch),
    Drop {
        client_id: ClientId,
        epoch: Epoch,
        flush: bool,
    },
    /// Asks whether the node has older messages of this group that it cannot serve itself.
    Backlog(Arc<str>),
    /// Asks for a page of the node's own retained messages for each query.
    Retained(Vec<RetainedQuery>),
}

#[derive(Serialize, Deserialize)]
pub enum PeerReply {
    Done,
    Backlog(bool),
    /// With the other nodes that may have the client id.
    Claimed {
        epoch: Epoch,
        holders: Vec<u32>,
    },
    Evicted(Result<HeldSession, TakeoverRefusal>),
    Export(Option<Box<(SessionExport, QueuePage)>>),
    /// `None` if the node has restarted, so that the export has to start over.
    Page(Option<QueuePage>),
    Retained(Vec<RetainedPage>),
}

/// Why a frame or a heartbeat is refused.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("it is empty")]
    Empty,
    #[error("it has version {0}, and this node speaks {VERSION}")]
    Version(u8),
    #[error(transparent)]
    Malformed(#[from] postcard::Error),
    #[error("it ends a packet of an unknown kind")]
    UnknownPacket,
    #[error("node number {node} has been replaced since term {term}")]
    Superseded { node: u32, term: u64 },
}

impl ClientKey {
    pub fn of(client_id: &ClientId) -> Self {
        let hash = digest(&SHA256, client_id.as_str().as_bytes());
        Self(*hash.as_ref().first_chunk().expect("a SHA-256 is longer"))
    }

    /// Returns a number that spreads the keys evenly.
    pub fn position(self) -> usize {
        u32::from_le_bytes(*self.0.first_chunk().expect("a key is longer")) as usize
    }
}

pub fn put(out: &mut Vec<u8>, value: &impl Serialize) {
    postcard::to_io(value, out).expect("a vector takes any value");
}

/// Adds messages from one shard to a packet.
pub fn put_section(packet: &mut Vec<u8>, shard: ShardId, messages: &[u8]) {
    put(packet, &(shard, messages.len()));
    packet.extend_from_slice(messages);
}

/// Returns where each section of a packet has its messages, with the shard that has sent them.
pub fn sections(packet: &[u8]) -> impl Iterator<Item = (ShardId, Range<usize>)> {
    let mut rest = &packet[1..];
    std::iter::from_fn(move || {
        let ((shard, length), tail) = postcard::take_from_bytes::<(ShardId, usize)>(rest).ok()?;
        let start = packet.len() - tail.len();
        rest = tail.get(length..)?;
        Some((shard, start..start + length))
    })
}

/// Checks the version byte, and returns the value that follows it and the remaining bytes.
pub fn open<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8]), FrameError> {
    match bytes.split_first() {
        Some((&VERSION, rest)) => Ok(postcard::take_from_bytes(rest)?),
        Some((&other, _)) => Err(FrameError::Version(other)),
        None => Err(FrameError::Empty),
    }
}
