//! A CONNECT's claim to its client id, as it crosses between nodes.

use crate::access::SessionOwner;
use crate::history::{ClientOrigin, FlappingState};
use crate::model::{Claim, ClientId, EndReason, Epoch};
use crate::shard::shared::SharedState;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::sync::{Arc, Weak};

/// A client that hangs up after waiting this long has given up, and may be on another node by now.
const GIVE_UP_MS: u64 = 1000;

/// A shard's request for a client id. The cluster keeps the id for it until this is dropped.
pub struct ClaimRequest {
    epoch: Option<Epoch>,
    asked_at_ms: u64,
    state: Arc<Mutex<ClaimState>>,
    _reservation: Reservation,
}

/// The cluster's end of a [`ClaimRequest`].
pub struct ClaimHandle(Weak<Mutex<ClaimState>>);

#[derive(Default)]
struct ClaimState {
    stage: ClaimStage,
    dropped_when_decided: Option<Box<dyn Send>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum ClaimStage {
    #[default]
    Waiting,
    /// Other nodes are giving up the client id, so the CONNECT must not be refused for taking long.
    Evicting,
    Abandoned,
}

/// A place under `limits.connections` and `limits.sessions`, kept while other nodes are asked.
pub struct Reservation {
    pub shared: Arc<SharedState>,
    pub has_connection: bool,
    pub has_session: bool,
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
    pub flapping: FlappingState,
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
    pub(super) fn new(reservation: Reservation, now_ms: u64) -> (Self, ClaimHandle) {
        let state = Arc::default();
        let handle = ClaimHandle(Arc::downgrade(&state));
        (Self { epoch: None, asked_at_ms: now_ms, state, _reservation: reservation }, handle)
    }

    /// Gives it up, unless other nodes may have changed something for it. Returns whether it has.
    pub fn abandon(&self) -> bool {
        self.state.lock().advance(ClaimStage::Abandoned)
    }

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

impl ClaimHandle {
    /// Has `value` dropped once the CONNECT has been admitted or refused.
    pub fn drop_when_decided(&self, value: impl Send + 'static) {
        if let Some(state) = self.0.upgrade() {
            state.lock().dropped_when_decided = Some(Box::new(value));
        }
    }

    /// Returns whether the CONNECT still waits. From then on it does not time out.
    pub fn begin_eviction(&self) -> bool {
        self.0.upgrade().is_some_and(|state| state.lock().advance(ClaimStage::Evicting))
    }
}

impl ClaimState {
    fn advance(&mut self, stage: ClaimStage) -> bool {
        if self.stage == ClaimStage::Waiting {
            self.stage = stage;
        }
        self.stage == stage
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.has_connection {
            self.shared.connections.remove();
        }
        if self.has_session {
            self.shared.sessions.remove();
        }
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
