use super::eviction::Offer;
use super::socket::Socket;
use super::{Listeners, MAILBOX_TOKEN};

use crate::model::ShardId;
use crate::shard::{ConnectionKey, Evictable, PendingConnect, Reply, Shard, ShardInput};
use crate::store::Loads;
use crate::transport::HandshakeInfo;
use crossbeam_channel::{Receiver, Sender};
use mio::{Poll, Waker};
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};
use std::time::{Duration, Instant};

pub enum ReactorInput {
    Shard(ShardInput),
    /// A connection that moves here.
    Arrival(Box<PendingConnect>, Socket),
    /// The broker's end of one of the embedding program's own connections.
    Embedded(UnixStream),
    /// Start accepting.
    Open,
    /// That shard needs a descriptor: close the connection that was offered, and answer with `Evicted`.
    Evict(ShardId, Evictable),
    Evicted,
    /// The listeners have new settings.
    Listeners(Arc<Listeners>),
    /// Asks what these connections showed in their handshakes.
    ListPresented(Vec<ConnectionKey>, Reply<Vec<Option<HandshakeInfo>>>),
    Stop,

    /// The node's term is over: close every socket and forget all state, and then reply.
    Halt(Reply<()>),
    Resume(Box<Resumption>),
}

/// A halted reactor's shard for the next term.
pub struct Resumption {
    pub shard: Shard,
    pub loads: Loads,
    /// Disconnected once all reactors have been sent theirs, so that none gets a batch before.
    pub all_sent: Receiver<()>,
}

/// The channel has no bound of its own, so sending never blocks. Batches are bounded by their links'
/// credit, arrivals by the file limit, and the store's inputs by what the shard asked of it.
pub struct Mailbox {
    inputs: Receiver<(Instant, ReactorInput)>,
    wakeup: Arc<Wakeup>,
}

#[derive(Clone)]
pub struct ShardHandle {
    inputs: Sender<(Instant, ReactorInput)>,
    wakeup: Arc<Wakeup>,
    pub(super) offer: Arc<Offer>,
}

#[repr(align(128))]
struct Wakeup {
    asleep: AtomicBool,
    waker: Waker,
}

impl Mailbox {
    pub fn new(poll: &Poll) -> io::Result<(Self, ShardHandle)> {
        let waker = Waker::new(poll.registry(), MAILBOX_TOKEN)?;
        let wakeup = Arc::new(Wakeup { asleep: AtomicBool::new(false), waker });
        let (sender, inputs) = crossbeam_channel::unbounded();
        let handle = ShardHandle { inputs: sender, wakeup: wakeup.clone(), offer: Arc::default() };
        Ok((Self { inputs, wakeup }, handle))
    }

    /// With the time at which it was sent.
    pub fn take(&self) -> Option<(Instant, ReactorInput)> {
        self.inputs.try_recv().ok()
    }

    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }

    /// Has the poll report the mailbox, whether or not it has an input.
    pub fn wake(&self) {
        self.wakeup.waker.wake().expect("an eventfd takes a write");
    }

    /// Calls `wait` with `timeout`, or with none if there is an input. One that comes later ends it.
    pub fn sleep<T>(
        &self,
        timeout: Option<Duration>,
        wait: impl FnOnce(Option<Duration>) -> T,
    ) -> T {
        if timeout == Some(Duration::ZERO) {
            return wait(timeout);
        }
        self.wakeup.asleep.store(true, SeqCst);
        fence(SeqCst);
        let result = wait(if self.inputs.is_empty() { timeout } else { Some(Duration::ZERO) });
        self.wakeup.asleep.store(false, SeqCst);
        result
    }
}

impl ShardHandle {
    /// Sends the shard a command that needs no answer.
    pub fn tell(&self, input: impl Into<ShardInput>) {
        self.send(ReactorInput::Shard(input.into()));
    }

    /// Sends the shard the command that `with_reply` makes. The answer can be awaited or waited for,
    /// and is an error if the shard stops first.
    pub fn ask<T: Send + 'static, I: Into<ShardInput>>(
        &self,
        with_reply: impl FnOnce(Reply<T>) -> I,
    ) -> oneshot::Receiver<T> {
        let (reply, answer) = Reply::channel();
        self.tell(with_reply(reply));
        answer
    }

    /// Costs a system call only if the reactor sleeps. An input to one that has stopped is dropped.
    pub fn send(&self, input: ReactorInput) {
        let _ = self.inputs.send((Instant::now(), input));
        fence(SeqCst);
        if self.wakeup.asleep.load(SeqCst) && self.wakeup.asleep.swap(false, SeqCst) {
            self.wakeup.waker.wake().expect("an eventfd takes a write");
        }
    }
}
