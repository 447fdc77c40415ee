//! Publishes a log's entries, and works out from the acknowledgements which of them count.

use super::Place;
use super::entry::{Births, Cursor, Header, Op, Verdict};
use super::fill::FILLERS_MAX;
use super::outbox::Outbox;
use crate::cluster::nats::NatsError;
use crate::cluster::nats::api::{self, Ack};
use crate::cluster::nats::divergence::STEP_DOWNS_MAX;
use crate::cluster::nats::scan::{Scan, Stored};
use async_nats::{Message, Subscriber};
use futures_util::StreamExt;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

/// After this long without progress a probe is sent: a repeat of the fence.
pub const RETRY: Duration = Duration::from_millis(250);
/// A stall is logged once it has lasted so many probes.
const PROBES_UNLOGGED: u32 = 8;

pub struct Sender<'a> {
    pub place: &'a Place,
    pub outbox: &'a Outbox,
    pub inbox: String,
    /// The floor that readers are sure to learn of.
    pub floor: watch::Sender<u64>,
    pub births: Births,
    pub cursor: Cursor,
    /// The stream has been judged up to this sequence.
    pub judged: u64,
    pub flight: Flight,
}

#[derive(Default)]
pub struct Flight {
    /// The number of the last entry sent.
    sent: u64,
    /// Counts the times that it went back.
    round: u64,
    probes: u32,
    /// Counts all messages sent, and the last of them that was acknowledged.
    serial: u64,
    acknowledged: u64,
    /// Since an entry last counted.
    step_downs: u32,
    deadline: Option<Instant>,
    trouble: Option<NatsError>,
}

/// Why it cannot go on.
pub enum Lost {
    Fenced { term: u64 },
    Damaged(String),
}

/// What a publish's reply subject says of it, so that an answer is of use however late it comes.
struct Tag {
    serial: u64,
    number: u64,
    judged: u64,
    round: u64,
    /// For a probe, the last entry that was sent before it. Else 0.
    behind: u64,
}

impl Sender<'_> {
    pub async fn run(mut self, mut answers: Subscriber) -> Lost {
        // What earlier authors have left unanswered is not known.
        if self.judged > 1 && self.place.nats.may_diverge() {
            self.fill(FILLERS_MAX).await;
            self.doubt();
        }
        loop {
            self.send_new().await;
            let deadline = self.flight.deadline;
            tokio::select! {
                biased;
                answer = answers.next() => {
                    let Some(answer) = answer else {
                        return Lost::Damaged("the connection to NATS has ended".into());
                    };
                    if let Err(lost) = self.handle_answer(&answer).await {
                        return lost;
                    }
                }
                () = self.outbox.has_entries.notified() => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    self.probe().await;
                }
            }
        }
    }

    async fn send_new(&mut self) {
        while self.flight.probes == 0 && self.send(self.flight.sent + 1, 0).await {
            self.flight.sent += 1;
            self.flight.deadline.get_or_insert_with(|| Instant::now() + RETRY);
        }
    }

    async fn probe(&mut self) {
        self.flight.probes = self.flight.probes.saturating_add(1);
        if self.flight.probes == PROBES_UNLOGGED {
            let trouble = self.flight.trouble.take().unwrap_or_else(|| self.place.nats.silence());
            log::warn!("{} waits, and nothing durable is acknowledged: {trouble}", self.place);
        }
        self.send(0, self.flight.sent).await;
        self.flight.deadline = Some(Instant::now() + RETRY);
    }

    /// Whether there is such an entry. One that cannot be sent is as one that is lost on the way.
    async fn send(&mut self, number: u64, behind: u64) -> bool {
        let fence = (number == 0).then(|| self.cursor.author.fence());
        let Some(entry) = fence.or_else(|| self.outbox.entry(number)) else { return false };
        let Place { nats, subject, .. } = self.place;
        if nats.is_connected() {
            self.flight.serial += 1;
            let Self { inbox, judged, flight: Flight { serial, round, .. }, .. } = &*self;
            let reply = format!("{inbox}.{serial}.{number}.{judged}.{round}.{behind}");
            if let Err(error) = nats.client.publish_with_reply(subject.clone(), reply, entry).await
            {
                self.flight.trouble = Some(NatsError::new(error));
            }
        }
        true
    }

    async fn handle_answer(&mut self, answer: &Message) -> Result<(), Lost> {
        let (Some(tag), None) = (Tag::parse(&answer.subject), answer.status) else { return Ok(()) };
        let sequence = match api::parse(&answer.payload).and_then(|ack| Ok(ack?)) {
            Ok(Ack { seq, .. }) => seq,
            Err(error) => {
                self.flight.trouble = Some(error);
                return Ok(());
            }
        };
        if sequence <= tag.judged {
            return self.leave_leader(&tag, sequence).await;
        }
        if sequence == self.judged + 1 {
            self.judged = sequence;
            if tag.number == self.cursor.next {
                self.confirm(sequence);
            }
        } else if sequence > self.judged {
            match self.read_gap(sequence).await {
                Ok(outcome) => outcome?,
                Err(error) => self.flight.trouble = Some(error),
            }
        }
        let unanswered = tag.serial.saturating_sub(self.flight.acknowledged + 1);
        self.flight.acknowledged = self.flight.acknowledged.max(tag.serial);
        if unanswered > 0 && self.place.nats.may_diverge() {
            self.fill(unanswered).await;
            self.doubt();
        }
        // What was sent before a probe, and did not arrive before it, never will.
        if sequence <= self.judged
            && tag.round == self.flight.round
            && self.cursor.next <= tag.behind
        {
            self.flight.round += 1;
            self.flight.sent = self.cursor.next - 1;
            self.resume();
        }
        Ok(())
    }

    /// The stream has gone back. It may be only this leader that lacks entries.
    async fn leave_leader(&mut self, tag: &Tag, sequence: u64) -> Result<(), Lost> {
        if tag.round != self.flight.round {
            return Ok(());
        }
        let Place { nats, stream, .. } = self.place;
        if self.flight.step_downs == STEP_DOWNS_MAX
            || matches!(nats.step_down(stream).await, Ok(false))
        {
            return Err(Lost::Damaged(format!(
                "its stream went back from sequence {} to {sequence}, so JetStream has lost data",
                tag.judged
            )));
        }
        log::warn!("{} lacks entries on one NATS server, so another is asked to lead", self.place);
        self.flight.step_downs += 1;
        self.flight.round += 1;
        self.doubt();
        Ok(())
    }

    /// Judges what the stream got without this hearing of it: its own entries, or another's fence.
    async fn read_gap(&mut self, until: u64) -> Result<Result<(), Lost>, NatsError> {
        let mut scan = Scan::new(&self.place.nats, &self.place.stream, self.judged + 1);
        let (mut cursor, mut judged, mut counted) = (self.cursor, self.judged, Vec::new());
        // A hole may be where a successor has deleted its fence. Its later entries are at the end.
        let mut has_hole = false;
        while judged < until || has_hole {
            let Some(Stored { sequence, message }) = scan.next().await? else { break };
            has_hole |= sequence != judged + 1;
            judged = sequence;
            let header = match Header::decode(&message.payload) {
                Ok(header) => header,
                Err(error) => return Ok(Err(Lost::Damaged(error.to_string()))),
            };
            match cursor.judge(&header) {
                Verdict::Ignored => {}
                Verdict::Counts if header.author == self.cursor.author => counted.push(sequence),
                _ => return Ok(Err(Lost::Fenced { term: header.author.term })),
            }
        }
        if judged < until {
            return Err(NatsError::new("the stream's leader is behind"));
        }
        self.judged = judged;
        counted.into_iter().for_each(|sequence| self.confirm(sequence));
        Ok(Ok(()))
    }

    /// The oldest entry counts, at this sequence.
    fn confirm(&mut self, sequence: u64) {
        let Some(entry) = self.outbox.confirm() else { return };
        self.flight.sent = self.flight.sent.max(self.cursor.next);
        self.cursor.next += 1;
        self.flight.step_downs = 0;
        self.resume();

        let announced = Header::decode(&entry).map_or(0, |header| header.floor);
        if announced > *self.floor.borrow() {
            self.floor.send_replace(announced);
        }
        let mut has_removed = false;
        for op in Op::all(&entry).flatten() {
            self.births.note(op, sequence);
            has_removed |= matches!(op, Op::Remove(_));
        }
        if has_removed {
            self.outbox.raise_floor(self.births.oldest().unwrap_or(sequence));
        }
    }

    fn resume(&mut self) {
        if self.flight.probes >= PROBES_UNLOGGED {
            log::warn!("{} is written again", self.place);
        }
        (self.flight.probes, self.flight.trouble) = (0, None);
        self.flight.deadline =
            (self.flight.sent >= self.cursor.next).then(|| Instant::now() + RETRY);
    }
}

impl Tag {
    fn parse(subject: &str) -> Option<Self> {
        let mut tokens = subject.rsplit('.');
        let mut next = || tokens.next()?.parse().ok();
        Some(Self {
            behind: next()?,
            round: next()?,
            judged: next()?,
            number: next()?,
            serial: next()?,
        })
    }
}
