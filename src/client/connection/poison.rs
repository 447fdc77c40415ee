use crate::codec::{Encoder, PacketId, Version};

/// After this many connections in a row have ended with unacknowledged messages, messages are sent
/// one at a time.
const CLOSES_BEFORE_SEARCH: u8 = 2;
/// A message is poison once it alone has ended this many connections in a row.
const CLOSES_BEFORE_POISON: u8 = 5;

/// Finds a poison message: one that makes the broker close the connection, which is how MQTT 3.x
/// refuses a message. Resent for ever, it would block all messages behind it.
///
/// A bad network must not cost a message. So a connection first has to survive a run of pings,
/// three times as many for each close that the suspect has caused. A connection that does not
/// survive them clears the suspect.
#[derive(Default)]
pub struct PoisonDetector {
    /// Connections in a row that ended with unacknowledged messages.
    closes: u8,
    /// The message that was alone in flight, and how many connections have ended on it.
    suspect: Option<(PacketId, u8)>,
    pings_left: u32,
}

impl PoisonDetector {
    /// Starts a new connection, and writes its first ping to `out` if one is needed.
    pub fn begin(&mut self, out: &mut Vec<u8>) {
        let count = self.suspect.map_or(0, |(_, count)| count % CLOSES_BEFORE_POISON);
        self.pings_left =
            if self.closes >= CLOSES_BEFORE_SEARCH { 3u32.pow(count.into()) } else { 0 };
        self.ping(out);
    }

    pub fn note_pong(&mut self, out: &mut Vec<u8>) {
        self.pings_left = self.pings_left.saturating_sub(1);
        self.ping(out);
    }

    fn ping(&self, out: &mut Vec<u8>) {
        if self.pings_left > 0 {
            // PINGREQ has the same bytes in every version.
            Encoder::new(Version::V5).pingreq(out);
        }
    }

    /// Returns how many messages may be unacknowledged.
    #[inline]
    pub fn window(&self) -> u16 {
        if self.closes >= CLOSES_BEFORE_SEARCH { (self.pings_left == 0).into() } else { u16::MAX }
    }

    /// Notes an acknowledgement. One for a message that was not resent ends the search.
    #[inline]
    pub fn note_answer(&mut self, was_resent: bool) {
        self.suspect = None;
        if !was_resent {
            self.closes = 0;
        }
    }

    /// Notes that the broker has closed the connection with `unanswered` messages in flight, of
    /// which `last` was sent last.
    pub fn note_close(&mut self, unanswered: usize, last: PacketId) {
        let before = self.suspect.take().filter(|&(id, _)| id == last).map_or(0, |(_, n)| n);
        if unanswered == 1 && self.closes >= CLOSES_BEFORE_SEARCH {
            self.suspect = Some((last, before.saturating_add(1)));
        }
        self.closes = self.closes.saturating_add((unanswered > 0).into());
    }

    /// Returns whether the message is poison, and if so forgets it.
    #[inline]
    pub fn take_poison(&mut self, id: PacketId) -> bool {
        self.suspect
            .take_if(|&mut (suspect, count)| suspect == id && count >= CLOSES_BEFORE_POISON)
            .is_some()
    }
}
