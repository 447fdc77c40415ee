use crate::codec::{Encoder, PacketId, Version};

/// After this many connections in a row that ended on unanswered messages, they go one at a time.
const STUMBLES: u8 = 2;
/// A message that has ended this many connections in a row, all by itself, is given up.
const STRIKES: u8 = 5;

/// Finds the message that a broker answers by closing the connection, which is how MQTT 3.x refuses
/// one. Sent again for ever, it would hold up all behind it.
///
/// A link that is merely bad must not cost a message. So a connection first has to last through a
/// run of pings, three times as many for each strike, and one that does not clears the suspect.
#[derive(Default)]
pub struct Caution {
    stumbles: u8,
    suspect: Option<(PacketId, u8)>,
    pings_left: u32,
}

impl Caution {
    /// A connection has begun.
    pub fn begin(&mut self, out: &mut Vec<u8>) {
        let strikes = self.suspect.map_or(0, |(_, strikes)| strikes % STRIKES);
        self.pings_left = if self.stumbles >= STUMBLES { 3u32.pow(strikes.into()) } else { 0 };
        self.ping(out);
    }

    pub fn note_pong(&mut self, out: &mut Vec<u8>) {
        self.pings_left = self.pings_left.saturating_sub(1);
        self.ping(out);
    }

    fn ping(&self, out: &mut Vec<u8>) {
        if self.pings_left > 0 {
            // It reads the same in every version.
            Encoder::new(Version::V5).pingreq(out);
        }
    }

    /// How many messages may be unanswered.
    #[inline]
    pub fn window(&self) -> u16 {
        if self.stumbles >= STUMBLES { (self.pings_left == 0).into() } else { u16::MAX }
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
        let before = self.suspect.take().filter(|&(id, _)| id == last).map_or(0, |(_, n)| n);
        if unanswered == 1 && self.stumbles >= STUMBLES {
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
