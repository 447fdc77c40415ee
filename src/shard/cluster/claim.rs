//! A CONNECT's claim to its client id, as it crosses between nodes.

use crate::access::SessionOwner;
use crate::history::ClientOrigin;
use crate::model::{Claim, ClientId, EndReason, Epoch};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A client that hangs up after waiting this long has given up, and may be on another node by now.
const GIVE_UP_MS: u64 = 1000;

/// A shard's request for a client id. The cluster keeps the id for it until this is dropped.
pub struct ClaimRequest {
    pub(super) epoch: Option<Epoch>,
    pub(super) asked_at_ms: u64,
    pub(super) _undecided: Arc<Mutex<Option<Box<dyn Send>>>>,
}

/// What other nodes need to know of a CONNECT.
#[derive(Clone, Serialize, Deserialize)]
pub struct RemoteConnect {
    pub client_id: ClientId,
    pub source: ClientOrigin,
    pub user: Option<Box<str>>,
    pub other_user: SessionOwner,
    pub yields: bool,
    pub clean_start: bool,
}

/// What a node had of a client id.
#[derive(Default, Serialize, Deserialize)]
pub struct HeldSession {
    pub claim: Claim,
    /// If it still has a session that can be resumed: its filters, other than those of groups.
    pub filters: Option<Vec<Arc<str>>>,
    pub has_will: bool,
}

/// Why whoever has a client id does not give way.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum TakeoverRefusal {
    OtherUser,
    InUse,
    Flapping,
    IncumbentKept,
    Superseded,
}

impl ClaimRequest {
    /// Returns the epoch of the new connection, once the client id is this CONNECT's.
    pub fn epoch(&self) -> Option<Epoch> {
        self.epoch
    }

    pub fn grant(&mut self, epoch: Epoch) {
        self.epoch = Some(epoch);
    }

    /// Returns whether a client that hangs up now has given up waiting for it.
    pub fn has_taken_long(&self, now_ms: u64) -> bool {
        self.asked_at_ms + GIVE_UP_MS < now_ms
    }
}

impl From<TakeoverRefusal> for EndReason {
    fn from(refusal: TakeoverRefusal) -> Self {
        match refusal {
            TakeoverRefusal::OtherUser => {
                Self::NotAuthorized("its client id's session belongs to another user")
            }
            TakeoverRefusal::InUse => {
                Self::ClientIdInvalid("is in use, and this listener refuses takeovers")
            }
            TakeoverRefusal::Flapping => Self::FlappingBanned,
            TakeoverRefusal::IncumbentKept => Self::IncumbentKept,
            TakeoverRefusal::Superseded => Self::Superseded,
        }
    }
}
