use super::common::*;
use std::collections::HashSet;
use std::io::Write;

/// A subscriber's own state, which outlasts its connections. It expects the numbers from 0 in
/// order, and lets only QoS 1 repeat one, marked as a repeat.
#[derive(Default)]
pub struct Consumer {
    /// The number that is due.
    pub next: usize,
    unreleased: HashSet<u16>,
}

impl Consumer {
    /// Reads until it has had `count` numbers in all, and says whether the connection lasted.
    #[track_caller]
    pub fn read(&mut self, client: &mut Client, count: usize) -> bool {
        while self.next < count {
            let answer = match client.try_next() {
                Some(Packet::Publish(message)) => self.take(&message),
                Some(Packet::Ack { kind: PUBREL, id, .. }) => {
                    self.unreleased.remove(&id);
                    wire::ack(PUBCOMP, id)
                }
                Some(Packet::Disconnect { .. }) | None => return false,
                Some(other) => panic!("{other:?}"),
            };
            if client.stream.write_all(&answer).is_err() {
                return false;
            }
        }
        true
    }

    #[track_caller]
    fn take(&mut self, message: &Publish) -> Vec<u8> {
        let number = number_of(message);
        let is_repeat = match message.qos {
            1 => message.dup && number < self.next,
            2 => !self.unreleased.insert(message.id),
            _ => panic!("{message:?}"),
        };
        if !is_repeat {
            assert_eq!(number, self.next, "QoS {}, DUP {}", message.qos, message.dup);
            self.next += 1;
        }
        wire::ack(if message.qos == 1 { PUBACK } else { PUBREC }, message.id)
    }
}
