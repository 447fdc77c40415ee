use super::hooks::Intercepted;
use super::login::Renewal;
use super::pause::Pause;
use super::pool::Handle;
use super::rights::Rates;
use super::{Announcement, PendingConnect};
use crate::access::{AddressSeat, Attempt, hooks};
use crate::codec::{Encoder, Version};
use crate::model::{ConnectOptions, Epoch, SyncPoint};
use crate::session::Aliases;
use crate::topic::{is_sparse, shrink_slab};
use slab::Slab;
use std::net::{IpAddr, SocketAddr};
use std::ops::{Index, IndexMut};

/// Names a connection on its shard. The generation keeps it from naming the slot's next tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionKey {
    pub slot: u32,
    pub generation: u32,
}

/// Where a connection comes from, and through which listener.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub address: IpAddr,
    pub port: u16,
    /// Its number among the listeners, or `EMBEDDED`.
    pub listener: u16,
    pub listener_port: u16,
    /// It comes from this machine.
    pub is_local: bool,
}

pub struct Connection {
    generation: u32,
    pub stage: Stage,
    pub peer: Peer,
    pub encoder: Encoder,
    /// Read and not yet handled.
    pub input: Vec<u8>,
    pub outbox: Option<Handle>,
    pub pause: Option<Pause>,
    /// The client has closed its side, so what is left of its input waits for no credit.
    pub hung_up: bool,
    pub is_bridge: bool,
    /// What its CONNACK waits for, until it has been released.
    pub connack: SyncPoint,
    /// It is listed for a write.
    pub dirty: bool,
    /// It is listed for the next sync.
    pub holding: bool,
    /// When its timer is set for, or 0.
    pub deadline_ms: u64,
    pub heard_at_ms: u64,
    /// How often it has been given more time to get through CONNECT.
    pub lobby_extensions: u8,
    pub has_own_tcp_timeout: bool,
    /// Its CONNACK had no room for Receive Maximum, so it is not held to that.
    pub has_open_window: bool,
    pub opening: ConnectOptions,
    /// The window that its CONNECT asked for.
    pub receive_maximum: u16,
    /// How many QoS 1 and 2 messages it takes unacknowledged.
    pub window: u16,
    /// QoS 2 messages from it that await PUBREL.
    pub unreleased: u16,
    /// How many topic aliases it is sent.
    pub alias_maximum: u16,
    pub aliases: Option<Box<Aliases>>,
    /// The largest packet that it may send.
    pub packet_bytes: u32,
    pub extra: Option<Box<Extra>>,
    pub username: Option<Box<str>>,
    pub epoch: Epoch,
    pub connected_at_ms: u64,
}

/// What few connections have, kept apart so that the others stay small.
#[derive(Default)]
pub struct Extra {
    pub rates: Option<Rates>,
    /// When it is within its rates again.
    pub resume_at_ms: Option<u64>,
    pub expires_at_ms: Option<u64>,
    pub certificate_expires_at_ms: Option<u64>,
    pub renewal: Option<Renewal>,
    pub renewal_due_ms: Option<u64>,
    pub intercepted: Option<Intercepted>,
    pub hook_view: Option<hooks::Connection>,
    /// All nodes know the filters of the SUBSCRIBE that is next in its input.
    pub announced: Option<Announcement>,
    /// Given up when this is dropped.
    pub _seat: Option<AddressSeat>,
}

pub enum Stage {
    /// CONNECT has not all come.
    Lobby,
    Login(Box<PendingConnect>),
    /// It has been sent AUTH, and owes the answer.
    Challenged(Box<PendingConnect>, Box<Attempt>),
    /// On its client id's shard, and waiting to be installed.
    Claim(Box<PendingConnect>),
    Open {
        session: u32,
    },
    /// Over, but for its last packets. With `linger`, the client may still be sending.
    Closing {
        linger: bool,
    },
    /// Input is discarded until the client closes: a close now would reset, and could cost the
    /// client our last packets.
    Lingering,
}

impl Peer {
    /// In place of a listener: the embedding program's own connections.
    pub const EMBEDDED: u16 = u16::MAX;

    pub fn is_embedded(self) -> bool {
        self.listener == Self::EMBEDDED
    }

    pub fn socket_address(self) -> SocketAddr {
        (self.address, self.port).into()
    }
}

impl Connection {
    #[inline]
    pub fn session(&self) -> Option<u32> {
        match self.stage {
            Stage::Open { session } => Some(session),
            _ => None,
        }
    }

    #[inline]
    pub fn is_v5(&self) -> bool {
        self.encoder.version == Version::V5
    }
}

#[derive(Default)]
pub struct Connections {
    slab: Slab<Connection>,
    generation: u32,
}

impl Connections {
    pub fn insert(&mut self, peer: Peer) -> ConnectionKey {
        self.generation = self.generation.wrapping_add(1);
        let slot = self.slab.insert(Connection {
            generation: self.generation,
            stage: Stage::Lobby,
            peer,
            // What a client of an unknown version is likeliest to understand.
            encoder: Encoder::new(Version::V311),
            input: Vec::new(),
            outbox: None,
            pause: None,
            hung_up: false,
            is_bridge: false,
            connack: SyncPoint::default(),
            dirty: false,
            holding: false,
            deadline_ms: 0,
            heard_at_ms: 0,
            lobby_extensions: 0,
            has_own_tcp_timeout: false,
            has_open_window: false,
            opening: ConnectOptions::default(),
            receive_maximum: 0,
            window: 0,
            unreleased: 0,
            alias_maximum: 0,
            aliases: None,
            packet_bytes: 0,
            extra: None,
            username: None,
            epoch: Epoch::default(),
            connected_at_ms: 0,
        });
        self.key(slot as u32)
    }

    pub fn remove(&mut self, slot: u32) {
        self.slab.remove(slot as usize);
    }

    /// The slot, if that connection is still in it.
    #[inline]
    pub fn slot(&self, key: ConnectionKey) -> Option<u32> {
        let connection = self.slab.get(key.slot as usize)?;
        (connection.generation == key.generation).then_some(key.slot)
    }

    #[inline]
    pub fn key(&self, slot: u32) -> ConnectionKey {
        ConnectionKey { slot, generation: self[slot].generation }
    }

    pub fn keys(&self) -> Vec<ConnectionKey> {
        self.slab.iter().map(|(slot, _)| self.key(slot as u32)).collect()
    }

    /// Returns whether it is still sparse.
    pub fn tidy(&mut self) -> bool {
        if is_sparse(self.slab.len(), self.slab.capacity()) {
            shrink_slab(&mut self.slab);
        }
        is_sparse(self.slab.len(), self.slab.capacity())
    }

    /// Keys of the connections of `earlier` name none of these.
    pub fn succeed(&mut self, earlier: &Self) {
        self.generation = earlier.generation;
    }

    pub fn count(&self) -> usize {
        self.slab.len()
    }
}

impl Index<u32> for Connections {
    type Output = Connection;

    #[inline(always)]
    fn index(&self, slot: u32) -> &Connection {
        &self.slab[slot as usize]
    }
}

impl IndexMut<u32> for Connections {
    #[inline(always)]
    fn index_mut(&mut self, slot: u32) -> &mut Connection {
        &mut self.slab[slot as usize]
    }
}
