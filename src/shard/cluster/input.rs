//! What the cluster's thread can ask of a shard.

use super::claim::{HeldSession, RemoteConnect, TakeoverRefusal};
use super::export::{QueueExport, QueuePage, SessionExport};
use super::output::Announcement;
use super::retained::{ClusterPage, ReplayKey};
use crate::history::FlappingState;
use crate::model::{Claim, ClientId, DropReason, Epoch, MessageBuf, StoredId, SyncPoint};
use crate::routing::{Group, RetainedMessage};
use crate::shard::keys::{ConnectionKey, Cursor};
use crate::shard::reply::{Paged, Reply};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

pub enum ClusterInput {
    /// The shard reports in `TurnOutput::finished` when these have reached their subscribers.
    Messages(PacketPart),
    Now(ClusterCommand),
    /// A command for which no shard has a message from any node under way. The shard reports it in
    /// `TurnOutput::finished`.
    InOrder(ClusterCommand),
}

/// Returns the shard that takes in the messages from one shard of a node.
#[inline]
pub fn ingress_shard(node: u32, sending_shard: usize, shards: usize) -> usize {
    (node as usize + sending_shard) % shards
}

/// One shard's part of a packet from a node.
pub struct PacketPart {
    pub from: u32,
    pub packet: Arc<Vec<u8>>,
    /// Each has `ClusterMessage`s.
    pub sections: VecDeque<Range<usize>>,
}

/// Each reply is sent once all that the shard has done by then is logged and has left the node. A
/// halted shard drops it.
pub enum ClusterCommand {
    /// Only causes a turn, since publishers may have room again.
    Wake,
    Ping(Reply<()>),
    /// Every node has announced its filters.
    StartRouting(Reply<()>),
    /// Answers `TurnOutput::awaits_confirmation`.
    Confirmed(SyncPoint),
    /// Counts messages that the cluster's thread has dropped.
    CountDrops(DropReason, u64),
    /// Without its lease a node closes its clients, since another node may be about to fail over for it.
    SetLeaseLost(bool),
    /// All that this node sent to itself before its shutdown has come.
    ShutdownMarker,
    /// Answers `ClusterOutput::Announce`.
    Announced(ConnectionKey, Announcement),

    /// Answers `ClusterOutput::Claim`.
    Claimed(ConnectionKey, Result<Epoch, TakeoverRefusal>),
    /// Replies with the claim of a client id's session, which is at least `Outdated` if there is one.
    GetClaim(ClientId, Reply<Claim>),
    /// Evicts a client id's connection for one on another node. A session that the new connection
    /// resumes stays, and goes on queueing, until it has been imported there.
    Evict {
        connect: RemoteConnect,
        epoch: Epoch,
        reply: Reply<Result<HeldSession, TakeoverRefusal>>,
    },
    /// Takes in what another node has answered to `Evict`.
    ImportFlapping(ClientId, FlappingState),
    /// Removes a session that has been copied or outdated, if its claim is older than `before`.
    DropSession {
        client_id: ClientId,
        before: Option<Epoch>,
        reply: Reply<()>,
    },
    /// Replies with those of the client ids that have no session, each with whether it has flapping state
    /// that a claim should come for.
    FindAbsent(Vec<ClientId>, Reply<Vec<(ClientId, bool)>>),
    /// Lists client ids, each with whether its session has a claim. Those from a single broker's log
    /// have none at first. The reply comes at once.
    ListClaims(Cursor, Reply<Paged<Vec<(ClientId, bool)>>>),
    /// Gives its first claim to a session that the cluster did not know of.
    AdoptSession(ClientId, Claim, Reply<()>),

    /// In order: buffers the messages for a session that is on its way here.
    BeginBuffering(ClientId, Vec<Arc<str>>),
    /// In order: copies a session that has no connection.
    Export(ClientId, Reply<Option<(SessionExport, QueueExport)>>),
    /// Keeps a session from expiring during its export, and replies whether it is still there.
    KeepForExport(ClientId, Reply<bool>),
    /// Adds a page to the queue of a session that is being imported.
    ImportPage {
        client_id: ClientId,
        epoch: Epoch,
        page: QueuePage,
        reply: Reply<()>,
    },
    /// In order, once all has come that is both in the export and sent here.
    FinishImport(Box<LastImport>),
    /// In order.
    CancelImport(ClientId),

    /// Sends out some of the backlogs of groups that have no connected member here.
    ForwardBacklogs {
        /// The filters of groups that have members here.
        idle: Vec<Arc<str>>,
        /// Groups that have none, each with whether any node has its group.
        orphans: Vec<(bool, Arc<Group>)>,
        reply: Reply<Forwarded>,
    },
    HasBacklog(Arc<str>, Reply<bool>),
    /// In order, as are the next two: holds back a group's new messages while other nodes send their
    /// older ones.
    HoldGroup(Arc<str>),
    ReleaseGroup(Arc<str>),
    /// Passes on some of what was held back for a group, and replies whether there is more.
    FlushGroup(Arc<str>, Reply<bool>),

    /// Answers `ClusterOutput::ReadRetained`.
    ReplayPages(Vec<(ReplayKey, ClusterPage)>, Reply<()>),
    /// All these nodes have had the retained writes up to this timestamp. The reply comes at once, and
    /// says whether there may be more to forget.
    ForgetWrites {
        timestamp: u64,
        nodes: Vec<u32>,
        reply: Reply<bool>,
    },
    /// Takes over retained messages from a node that is leaving.
    AdoptRetained(Vec<RetainedMessage>, Reply<()>),
    /// Removes what this node has brought along under the topics of these retained messages.
    YieldRetained(Vec<MessageBuf>, Reply<()>),
}

/// The last step of a session's move to this node.
pub struct LastImport {
    pub client_id: ClientId,
    pub epoch: Epoch,
    pub session: SessionExport,
    pub last_page: QueuePage,
    pub reply: Reply<ImportOutcome>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ImportOutcome {
    Done,
    /// More came for the session than could be buffered, so its move has to start over.
    Overflowed,
}

pub struct Forwarded {
    /// Some idle group has more in its backlog.
    pub has_more: bool,
    /// The orphans that are now empty, or that no node wants.
    pub ended: Vec<StoredId>,
}

impl ClusterInput {
    /// Returns the client id whose connection this may end for another.
    pub(in crate::shard) fn evicts(&self) -> Option<&ClientId> {
        match self {
            Self::Now(ClusterCommand::Evict { connect, .. }) => Some(&connect.client_id),
            _ => None,
        }
    }
}
