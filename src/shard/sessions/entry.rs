use super::filter_weight::FilterWeight;
use crate::model::Deadline;
use crate::session::{Session, Subscriptions};
use crate::shard::context::Charge;
use crate::shard::keys::ConnectionSlot;
use crate::shard::pool::Handle;

/// A session, with its links to the rest of the shard.
pub(super) struct SessionEntry {
    pub session: Session,
    pub connection: Option<ConnectionSlot>,
    pub flows: Option<Handle>,
    pub subscriptions: Subscriptions,
    pub filter_weight: FilterWeight,
    pub charge: Charge,
    pub timer: Deadline,
    /// It is listed to send more.
    pub is_sendable: bool,
    /// One of its groups may have a backlog, or count it as behind.
    pub may_pull: bool,
}

impl SessionEntry {
    pub fn new(session: Session) -> Self {
        Self {
            session,
            connection: None,
            flows: None,
            subscriptions: Subscriptions::default(),
            filter_weight: FilterWeight::default(),
            charge: Charge::default(),
            timer: Deadline::NEVER,
            is_sendable: false,
            may_pull: false,
        }
    }
}
