//! Moving clients off a node that goes on running, which operators know as draining it.

use super::{PendingConnect, Shard};
use crate::model::EndReason;
use std::sync::atomic::Ordering::Relaxed;

impl Shard {
    pub(super) fn check_evacuation(&self, candidate: &PendingConnect) -> Result<(), EndReason> {
        let is_refused = self.shared.draining.load(Relaxed) && !candidate.is_embedded();
        if is_refused { Err(EndReason::Drained) } else { Ok(()) }
    }

    /// Ends up to `most` of the next few connections. Returns how many, and the slot to go on from.
    pub fn evacuate(&mut self, from: u32, most: usize) -> (usize, Option<u32>) {
        // It may have been called off while this was in the mail.
        if !self.shared.draining.load(Relaxed) {
            return (0, None);
        }
        let ((sessions, next), mut ended) = (self.sessions.page(from), 0);
        for session in sessions.collect::<Vec<_>>() {
            let client = self.sessions.get(session).filter(|session| !session.embedded);
            let Some(slot) = client.and_then(|session| session.connection) else { continue };
            if ended == most {
                return (ended, Some(session));
            }
            self.finish_input(slot);
            self.end_connection(slot, EndReason::Drained);
            ended += 1;
        }
        (ended, next)
    }
}
