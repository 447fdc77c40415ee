//! What a start relies on in the records of a log, beyond their encoding.
//!
//! No broker writes a record that fails these checks, so it is damage even if its checksum is right.

use super::Record;
use crate::model::StoredId;

/// Leaves each lane 2^48 ids.
const COUNTER_MAX: u64 = (1 << 52) - (1 << 48);
/// For epochs, versions and times. A sum of a few fits 63 bits.
const NUMBER_MAX: u64 = 1 << 60;

impl Record<'_> {
    /// Returns whether a broker can start from this record.
    #[inline]
    pub fn is_valid(&self) -> bool {
        self.has_valid_topic() && self.is_in_range()
    }

    /// Checks the topic of a message that is or may become retained. Its removal is logged by topic,
    /// in a record that could not be read back.
    #[inline]
    fn has_valid_topic(&self) -> bool {
        match self {
            Self::Message { retained: true, body, .. } => body.is_sound(),
            Self::Will { will, .. } => will.message.view().is_sound(),
            _ => true,
        }
    }

    /// Returns whether ids, epochs, versions and times can count on from this record's without an
    /// overflow.
    #[inline]
    fn is_in_range(&self) -> bool {
        let (id, number) = match self {
            Self::Ceiling { epoch, counter, version } => {
                return *counter <= COUNTER_MAX && epoch.0.max(*version) <= NUMBER_MAX;
            }
            Self::Clock(clock) => (None, clock.steady_ms.max(clock.skew_ms.unsigned_abs())),
            Self::Message { id, routing, .. } => (Some(id), routing.map_or(0, |it| it.version)),
            Self::Connected { session, presence } => (Some(session), presence.epoch.0),
            Self::Claimed { session, epoch } => (Some(session), epoch.0),
            Self::Subscribe { session, since, .. } => (Some(session), *since),
            Self::Will { session, will, .. } => (Some(session), will.held_ms.unwrap_or(0)),
            Self::Disconnected { session, at_ms } => (Some(session), *at_ms),
            Self::Session { id, .. }
            | Self::Group { id, .. }
            | Self::Routed { up_to: id, .. }
            | Self::Caps { session: id, .. }
            | Self::Login { session: id, .. }
            | Self::Unsubscribe { session: id, .. }
            | Self::PushBack { owner: id, .. }
            | Self::PushFront { owner: id, .. }
            | Self::Pop { owner: id, .. }
            | Self::Expired { owner: id, .. }
            | Self::Cleared { owner: id }
            | Self::Withdraw { session: id, .. }
            | Self::Inflight { session: id, .. }
            | Self::Received { session: id, .. }
            | Self::InflightDone { session: id, .. }
            | Self::Accepted { session: id, .. }
            | Self::Released { session: id, .. }
            | Self::Replay { session: id, .. }
            | Self::Replayed { session: id, .. } => (Some(id), 0),
            // Nothing counts on from these.
            Self::Settled { .. }
            | Self::Served { .. }
            | Self::Unretain { .. }
            | Self::End { .. }
            | Self::WillGone { .. }
            | Self::Heard { .. }
            | Self::Stamp { .. }
            | Self::Horizon { .. }
            | Self::Hold { .. }
            | Self::HoldEnded { .. } => (None, 0),
        };
        id.copied().map_or(0, StoredId::counter) <= COUNTER_MAX && number <= NUMBER_MAX
    }
}
