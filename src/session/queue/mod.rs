mod memory;
mod overflow;

use super::tail::Tail;
use super::{Amount, Ledger};
use crate::codec::{QoS, SubscriptionOptions};
use crate::model::{Expiry, Message, MessageRef, Page, Record, Slip, StoredId};
use crate::topic::TopicFilter;
use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;

/// What a queue costs for each message in memory, beside the message.
const ENTRY_OVERHEAD_BYTES: usize = 80;
/// Past this much memory, logged messages wait on disk alone.
const HOT_BYTES: usize = 1 << 20;

/// The messages that wait for one session or one shared group, at every QoS, in order.
///
/// A logged message need not be in memory: the queue then packs its slip into a page, and has the
/// body read back when it reaches the front. Each change to logged slips is recorded here.
#[derive(Default)]
pub struct Queue {
    items: VecDeque<Item>,
    /// It comes behind all items.
    tail: Tail,
    held: Amount,
    /// The part of that at QoS 1 and 2.
    promised: Amount,
    memory_bytes: usize,
    next_expiry: Expiry,
    /// Messages in memory that need not be.
    hot_logged: u32,
    /// Messages that came through a shared group.
    shared: u32,
    replays: u32,
    loading: bool,
}

#[derive(Clone)]
enum Item {
    Hot(Slip, Message),
    Cold(Box<Page>),
    Replay(Box<Replay>),
}

pub struct Entry {
    pub slip: Slip,
    /// `None` where it is on disk alone.
    pub body: Option<Message>,
}

/// A place in the queue for the retained messages that a subscription is owed.
#[derive(Clone)]
pub struct Replay {
    pub filter: Arc<str>,
    pub options: SubscriptionOptions,
    /// Later versions reach the subscription as ordinary messages.
    pub up_to_version: u64,
    /// The least topic not yet looked at.
    pub from: Vec<u8>,
}

pub enum Front<'a> {
    Empty,
    Ready(&'a Slip),
    /// For [`Queue::lend_tail`].
    Tail,
    OnDisk(QoS),
    Replay(&'a mut Replay),
}

impl Queue {
    /// A queue as the log has it.
    pub fn restore(pages: VecDeque<Page>, ledger: &mut Ledger) -> Self {
        let mut queue = Self::default();
        for page in pages.into_iter().filter(|page| !page.is_empty()) {
            page.iter().for_each(|slip| queue.count(&slip, false, 1, ledger));
            queue.items.push_back(Item::Cold(Box::new(page)));
        }
        queue
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.items.is_empty() && self.tail.is_empty()
    }

    pub fn messages(&self) -> usize {
        self.held.messages
    }

    pub fn bytes(&self) -> usize {
        self.held.bytes
    }

    /// What it holds at QoS 1 and 2.
    #[inline]
    pub fn promised(&self) -> Amount {
        self.promised
    }

    /// The first message, if it is in memory.
    pub fn front_body(&self) -> Option<&Message> {
        if let Some(Item::Hot(_, body)) = self.items.front() { Some(body) } else { None }
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    pub fn replays(&self) -> usize {
        self.replays as usize
    }

    #[inline]
    pub fn front(&mut self) -> Front<'_> {
        match self.items.front_mut() {
            None if self.tail.is_empty() => Front::Empty,
            None => Front::Tail,
            Some(Item::Hot(slip, _)) => Front::Ready(slip),
            Some(Item::Cold(page)) => {
                Front::OnDisk(page.front().map(|slip| slip.qos).unwrap_or_default())
            }
            Some(Item::Replay(replay)) => Front::Replay(replay),
        }
    }

    /// Adds a copy of a message if that is cheaper than `push_back`, and says whether it has.
    #[inline]
    pub fn push_copy(&mut self, slip: &Slip, message: &MessageRef, ledger: &mut Ledger) -> bool {
        let takes = self.tail.takes(slip);
        if takes {
            self.tail.push(slip, message);
            self.count(slip, true, 1, ledger);
        }
        takes
    }

    /// Nothing may be added until `return_tail`.
    pub fn lend_tail(&mut self) -> Tail {
        mem::take(&mut self.tail)
    }

    /// `taken` has been taken out of it, and `promised` is the part of that at QoS 1 and 2.
    pub fn return_tail(
        &mut self,
        tail: Tail,
        taken: Amount,
        promised: Amount,
        ledger: &mut Ledger,
    ) {
        let memory_bytes = taken.bytes + taken.messages * ENTRY_OVERHEAD_BYTES;
        self.tail = tail;
        self.held = self.held - taken;
        self.promised = self.promised - promised;
        self.memory_bytes -= memory_bytes;
        ledger.memory_change -= memory_bytes as isize;
        ledger.messages -= taken.messages as i64;
    }

    /// Turns up to `most` of the tail's messages into items.
    fn unpack(&mut self, most: usize) {
        for _ in 0..most {
            let Some(slip) = self.tail.front() else { return };
            let body = self.tail.pop(&slip).to_message();
            self.items.push_back(Item::Hot(slip, body));
        }
    }

    /// `away` says that nobody will take it soon.
    pub fn push_back(
        &mut self,
        owner: StoredId,
        slip: Slip,
        body: impl FnOnce() -> Message,
        (routed, away): (bool, bool),
        ledger: &mut Ledger,
    ) {
        if slip.stored.is_some() {
            ledger.journal.record(Record::PushBack { owner, routed, slip: Cow::Borrowed(&slip) });
        }
        ledger.hold(&slip);
        self.unpack(usize::MAX);
        let behind = matches!(self.items.back(), Some(Item::Cold(_)));
        let cold = slip.stored.is_some() && (away || behind || self.memory_bytes > HOT_BYTES);
        self.count(&slip, !cold, 1, ledger);
        self.append(Entry { slip, body: (!cold).then(body) });
    }

    /// Puts `entries`, in their order, ahead of all else.
    pub fn push_front(&mut self, owner: StoredId, entries: Vec<Entry>, ledger: &mut Ledger) {
        for Entry { slip, .. } in entries.iter().rev().filter(|e| e.slip.stored.is_some()) {
            ledger.journal.record(Record::PushFront { owner, slip: Cow::Borrowed(slip) });
        }
        let rest = mem::take(&mut self.items);
        for entry in entries {
            self.count(&entry.slip, entry.body.is_some(), 1, ledger);
            self.append(entry);
        }
        let ahead = mem::replace(&mut self.items, rest);
        ahead.into_iter().rev().for_each(|item| self.items.push_front(item));
    }

    pub fn push_replay(&mut self, replay: Replay) {
        self.unpack(usize::MAX);
        self.replays += 1;
        self.items.push_back(Item::Replay(Box::new(replay)));
    }

    /// Removes the replay at the front.
    pub fn finish_replay(&mut self) {
        self.replays -= 1;
        self.items.pop_front();
    }

    /// Removes the oldest message.
    pub fn pop(&mut self, owner: StoredId, ledger: &mut Ledger) -> Option<Entry> {
        if self.items.len() == self.replays() {
            self.unpack(1);
        }
        let at = self.items.iter().position(|item| !matches!(item, Item::Replay(_)))?;
        let entry = match &mut self.items[at] {
            Item::Cold(page) => {
                let slip = page.pop()?;
                if page.is_empty() {
                    self.items.remove(at);
                }
                Entry { slip, body: None }
            }
            _ => {
                let item = if at == 0 { self.items.pop_front() } else { self.items.remove(at) };
                let Item::Hot(slip, body) = item? else { return None };
                Entry { slip, body: Some(body) }
            }
        };
        self.discard(&entry.slip, entry.body.is_some(), ledger);
        if let Some(message) = entry.slip.stored {
            ledger.journal.record(Record::Pop { owner, message });
        }
        Some(entry)
    }

    /// Its messages as they are now, which costs a few bytes for each that is on disk.
    pub fn snapshot(&mut self) -> impl Iterator<Item = Entry> + Send + use<> {
        self.unpack(usize::MAX);
        let mut items = self.items.clone();
        std::iter::from_fn(move || {
            loop {
                match items.pop_front()? {
                    Item::Hot(slip, body) => return Some(Entry { slip, body: Some(body) }),
                    Item::Cold(mut page) => {
                        let Some(slip) = page.pop() else { continue };
                        items.push_front(Item::Cold(page));
                        return Some(Entry { slip, body: None });
                    }
                    Item::Replay(_) => {}
                }
            }
        })
    }

    /// Logs it anew, in place of all that the log has of its owner's messages.
    pub fn relog(&mut self, owner: StoredId, ledger: &mut Ledger) {
        let journal = &mut ledger.journal;
        journal.record(Record::Cleared { owner });
        for Entry { slip, .. } in self.snapshot().filter(|entry| entry.slip.stored.is_some()) {
            journal.record(Record::PushBack { owner, routed: false, slip: Cow::Owned(slip) });
        }
        for replay in self.owed_replays() {
            let (session, filter) = (owner, TopicFilter::trusted(&replay.filter));
            journal.record(Record::Replay { session, filter });
            journal.record(Record::Replayed { session, filter, next: Some(&replay.from) });
        }
    }

    pub fn owed_replays(&self) -> impl Iterator<Item = &Replay> {
        self.items
            .iter()
            .filter_map(|item| if let Item::Replay(replay) = item { Some(&**replay) } else { None })
    }

    pub fn oldest(&self) -> Option<Slip> {
        let first = self.items.iter().find_map(|item| match item {
            Item::Hot(slip, _) => Some(slip.clone()),
            Item::Cold(page) => page.front(),
            Item::Replay(_) => None,
        });
        first.or_else(|| self.tail.front())
    }

    /// Takes out, by group, the messages that came through the groups that `wanted` picks. The
    /// caller logs that, together with where they go.
    pub fn withdraw(
        &mut self,
        mut wanted: impl FnMut(StoredId) -> bool,
        ledger: &mut Ledger,
    ) -> BTreeMap<StoredId, Vec<Entry>> {
        let mut taken = BTreeMap::<_, Vec<_>>::new();
        if self.shared == 0 {
            return taken;
        }
        let mut sort = |queue: &mut Self, entry: Entry| match entry
            .slip
            .share()
            .filter(|share| wanted(share.group))
        {
            Some(share) => {
                queue.count(&entry.slip, entry.body.is_some(), -1, ledger);
                taken.entry(share.group).or_default().push(entry);
            }
            None => queue.append(entry),
        };
        for item in mem::take(&mut self.items) {
            match item {
                Item::Hot(slip, body) => sort(self, Entry { slip, body: Some(body) }),
                Item::Cold(page) => {
                    page.iter().for_each(|slip| sort(self, Entry { slip, body: None }))
                }
                replay => self.items.push_back(replay),
            }
        }
        taken
    }

    /// Empties the queue of an owner whose end is logged, and counts the messages.
    pub fn clear(&mut self, ledger: &mut Ledger) -> u64 {
        let dropped = self.held.messages as u64;
        while let Some(slip) = self.tail.front() {
            self.tail.pop(&slip);
            self.count(&slip, true, -1, ledger);
        }
        for item in mem::take(&mut self.items) {
            match item {
                Item::Hot(slip, _) => self.discard(&slip, true, ledger),
                Item::Cold(page) => page.iter().for_each(|s| self.count(&s, false, -1, ledger)),
                Item::Replay(_) => {}
            }
        }
        *self = Self::default();
        dropped
    }

    /// Readies an empty queue for another owner.
    pub fn recycle(&mut self, large_bytes: usize) {
        self.items.shrink_to((large_bytes / size_of::<Item>()).max(64));
        self.tail.recycle(large_bytes);
        self.loading = false;
        self.next_expiry = Expiry::NEVER;
    }

    fn append(&mut self, entry: Entry) {
        match (entry.body, self.items.back_mut()) {
            (Some(body), _) => self.items.push_back(Item::Hot(entry.slip, body)),
            (None, Some(Item::Cold(page))) if !page.is_full() => page.push(&entry.slip),
            (None, _) => {
                let mut page = Box::<Page>::default();
                page.push(&entry.slip);
                self.items.push_back(Item::Cold(page));
            }
        }
    }

    /// Accounts for a message that leaves, other than back to its group.
    #[inline]
    fn discard(&mut self, slip: &Slip, in_memory: bool, ledger: &mut Ledger) {
        self.count(slip, in_memory, -1, ledger);
        ledger.end_hold(slip);
    }

    /// Accounts for a message that comes (`sign` 1) or goes (-1).
    #[inline]
    fn count(&mut self, slip: &Slip, in_memory: bool, sign: i32, ledger: &mut Ledger) {
        let bytes = sign as isize * slip.bytes as isize;
        let add = |amount: &mut Amount| {
            amount.messages = amount.messages.wrapping_add_signed(sign as isize);
            amount.bytes = amount.bytes.wrapping_add_signed(bytes);
        };
        add(&mut self.held);
        if slip.qos > QoS::AtMostOnce {
            add(&mut self.promised);
        }
        if sign > 0 && slip.expiry != Expiry::NEVER {
            self.next_expiry = self.next_expiry.min(slip.expiry);
        }
        ledger.messages += i64::from(sign);
        if slip.share().is_some() {
            self.shared = self.shared.wrapping_add_signed(sign);
        }
        if slip.stored.is_some() {
            ledger.journal.note_live(bytes);
        }
        if in_memory {
            self.count_memory(slip, sign, ledger);
        }
    }

    #[inline]
    fn count_memory(&mut self, slip: &Slip, sign: i32, ledger: &mut Ledger) {
        let bytes = sign as isize * (slip.bytes as usize + ENTRY_OVERHEAD_BYTES) as isize;
        self.memory_bytes = self.memory_bytes.wrapping_add_signed(bytes);
        if slip.stored.is_some() {
            self.hot_logged = self.hot_logged.wrapping_add_signed(sign);
        }
        ledger.memory_change += bytes;
        ledger.largest_queue_bytes = ledger.largest_queue_bytes.max(self.memory_bytes);
    }
}
