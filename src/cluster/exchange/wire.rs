//! What nodes send each other. A link carries frames, and a run of frames makes a packet.

use crate::model::{ClientId, Epoch};
use crate::shard::{
    FilterFlag, HeldSession, QueuePage, RemoteConnect, SessionExport, TakeoverRefusal,
};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The first byte of every frame and beat. A release that changes either goes on speaking this one.
pub const VERSION: u8 = 1;

/// A packet's first byte. `ClusterMessage` messages follow it, or `Control`s.
pub const MESSAGES: u8 = 0;
pub const CONTROLS: u8 = 1;

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub node: u32,
    pub term: u64,
    /// The sender's last stamp.
    pub stamp: u64,
    pub receipt: Receipt,
    /// Its number on the link, and whether it ends a packet. Without it a frame is only a receipt.
    pub part: Option<(u64, bool)>,
}

/// Counts of the frames that have come the other way.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Receipt {
    pub received: u64,
    /// Handled, and logged as far as they had to be.
    pub confirmed: u64,
    /// Later ones have been missed, and are to be sent again.
    pub resend: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Control {
    /// A group's filter comes with the number of its connected members. `None` if it is no longer wanted.
    InterestChange(Arc<str>, Option<u32>),
    /// A link begins with all that its sender wants, and then this.
    Greeted,
    Request(u64, Request),
    Reply(u64, Reply),
    /// Raised or lowered.
    FilterFlag(FilterFlag, Arc<str>, bool),
}

/// Each may come twice, and is answered behind all that the node has done for it.
#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    Ping,
    /// A ping that is answered when every node has confirmed all that was sent to it before.
    Flush,
    /// With `flush`, or if the node had the client id, it is answered as a `Flush` is.
    GiveWay {
        newcomer: RemoteConnect,
        epoch: Epoch,
        flush: bool,
    },
    /// For the claim with this epoch. It is answered with the first page of the queue.
    Copy(ClientId, Epoch),
    NextPage(ClientId, Epoch),
    Drop {
        client_id: ClientId,
        epoch: Epoch,

        flush: bool,
    },
    /// Whether it has older messages of this group that it cannot serve itself.
    Backlog(Arc<str>),
    /// The retained messages from this topic on.
    Retained(Vec<u8>),
    /// Retained messages from a single broker's log.
    Offer(Bytes),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done,
    Backlog(bool),
    GaveWay(Result<HeldSession, TakeoverRefusal>),
    Copy(Option<Box<(SessionExport, QueuePage)>>),
    /// `None` if the node has started again, and so has the copy to.
    Page(Option<QueuePage>),
    /// A page and the topic to go on from, unless the node has yet to get them itself.
    Retained(Option<(Bytes, Option<Vec<u8>>)>),
}

pub fn put(out: &mut Vec<u8>, value: &impl Serialize) {
    postcard::to_io(value, out).expect("a vector takes any value");
}

/// A value behind the version, and the rest.
pub fn open<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8]), String> {
    match bytes.split_first() {
        Some((&VERSION, rest)) => {
            postcard::take_from_bytes(rest).map_err(|error| error.to_string())
        }
        Some((other, _)) => Err(format!("it has version {other}, and this node speaks {VERSION}")),
        None => Err("it is empty".into()),
    }
}
