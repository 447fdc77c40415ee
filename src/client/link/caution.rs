use crate::codec::PacketId;

/// After this many connections in a row that ended on unanswered messages, they go one at a time.
const STUMBLES: u8 = 2;
/// A message that has ended this many connections in a row, all by itself, is given up.
const STRIKES: u8 = 3;

/// Finds the message that a broker answers by closing the connection, which is how MQTT 3.x refuses
/// one. Sent again for ever, it would hold up all behind it.
#[derive(Default)]
pub struct Caution {
    stumbles: u8,
    suspect: Option<(PacketId, u8)>,
}

impl Caution {
    /// Whether a message has to wait until the one before has been answered.
    #[inline]
    pub fn is_on(&self) -> bool {
        self.stumbles >= STUMBLES
    }

    /// The broker has answered a message. One that was not resent ends the search.
    #[inline]
    pub fn note_answer(&mut self, was_resent: bool) {
        self.suspect = None;
        if !was_resent {
            self.stumbles = 0;
        }
    }

    /// The broker has closed for no reason of its own, with `unanswered` messages; `last` is the one
    /// sent last.
    pub fn note_close(&mut self, unanswered: usize, last: PacketId) {
        if unanswered == 1 && self.is_on() {
            let before = self.suspect.filter(|&(id, _)| id == last).map_or(0, |(_, count)| count);
            self.suspect = Some((last, before.saturating_add(1)));
        }
        self.stumbles = self.stumbles.saturating_add((unanswered > 0).into());
    }

    /// True once for a message that is to be given up.
    #[inline]
    pub fn condemns(&mut self, id: PacketId) -> bool {
        self.suspect.take_if(|&mut (suspect, count)| suspect == id && count >= STRIKES).is_some()
    }
}
