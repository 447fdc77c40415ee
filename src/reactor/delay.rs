//! Tells the health check how long ready input has waited for a turn.
//!
//! Each queue on the way is first in, first out, so its front has waited longest. A connection that is
//! paused on purpose is in none of them.

use super::{EVENTS_PER_TURN, MAILBOX_TOKEN, Reactor};
use mio::Events;

/// Since when input has waited in the two queues whose fronts cannot be looked at.
#[derive(Default)]
pub struct Delays {
    pub mailbox_since_ms: Option<u64>,
    poll_since_ms: Option<u64>,
}

impl Reactor {
    /// Times the kernel's list of ready sockets, if one poll does not empty it. The mailbox's waker
    /// joins the end of the list, and is reported after all that was ready before it.
    pub(super) fn time_poll(&mut self, events: &Events) {
        if events.iter().count() < EVENTS_PER_TURN {
            self.delays.poll_since_ms = None;
        } else if self.delays.poll_since_ms.is_none()
            || events.iter().any(|event| event.token() == MAILBOX_TOKEN)
        {
            self.delays.poll_since_ms = Some(self.clock.last().ms);
            self.mailbox.wake();
        }
    }

    pub(super) fn publish_delay(&self) {
        let waits = [
            self.delays.poll_since_ms,
            self.delays.mailbox_since_ms,
            self.unread.front().map(|&(_, since_ms)| since_ms),
            self.handshakes.front().map(|&(_, since_ms)| since_ms),
            self.shard.waiting_since_ms(),
        ];
        let oldest_ms = waits.into_iter().flatten().min();
        self.shard.counters().waiting_since_ms.set(oldest_ms.map_or(0, |ms| ms + 1));
    }
}
