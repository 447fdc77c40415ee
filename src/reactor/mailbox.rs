use super::socket::Socket;
use super::{Listeners, MAILBOX_SLOT, token};
use crate::model::ClientId;
use crate::shard::{Call, ConnectionKey, PendingConnect, Shard, ShardInput};
use crate::store::Loads;
use crate::transport::Presented;
use crossbeam_channel::{Receiver, Sender};
use mio::{Poll, Waker};
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};
use std::time::{Duration, Instant};

pub enum ReactorInput {
    ShardInput(ShardInput),
    /// A connection that moves here.
    Arrival(Box<PendingConnect>, Socket),
    /// The broker's end of one of the embedding program's own connections.
    Embedded(UnixStream),
    /// Start accepting.
    Open,
    /// The listeners have new settings.
    Listeners(Arc<Listeners>),
    /// Asks what these connections showed in their handshakes.
    ListPresented(Vec<ConnectionKey>, Sender<Vec<Option<Presented>>>),
    Stop,
    /// A call that may evict this client id's connection, whose socket is read a last time before.
    Evict(ClientId, Call),
    /// The node's term is over: close every socket and forget all state, then make the call.
    Halt(Box<dyn FnOnce() + Send>),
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
/// credit, arrivals by the file limit, and the store's letters by what the shard asked of it.
pub struct Mailbox {
    inputs: Receiver<(Instant, ReactorInput)>,
    wakeup: Arc<Wakeup>,
}

#[derive(Clone)]
pub struct ShardHandle {
    inputs: Sender<(Instant, ReactorInput)>,
    wakeup: Arc<Wakeup>,
}

#[repr(align(128))]
struct Wakeup {
    asleep: AtomicBool,
    waker: Waker,
}

impl Mailbox {
    pub fn new(poll: &Poll) -> io::Result<(Self, ShardHandle)> {
        let key = ConnectionKey { slot: MAILBOX_SLOT, generation: 0 };
        let waker = Waker::new(poll.registry(), token(key))?;
        let wakeup = Arc::new(Wakeup { asleep: AtomicBool::new(false), waker });
        let (sender, inputs) = crossbeam_channel::unbounded();
        Ok((Self { inputs, wakeup: wakeup.clone() }, ShardHandle { inputs: sender, wakeup }))
    }

    /// With the time at which it was sent.
    pub fn take(&self) -> Option<(Instant, ReactorInput)> {
        self.inputs.try_recv().ok()
    }

    /// Calls `wait` with `timeout`, or with none if there is a letter. One that comes later ends it.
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
    pub fn call(&self, call: impl FnOnce(&mut Shard) + Send + 'static) {
        self.send(ReactorInput::ShardInput(ShardInput::Call(Box::new(call))));
    }

    /// Costs a system call only if the reactor sleeps. A letter to one that has stopped is dropped.
    pub fn send(&self, input: ReactorInput) {
        let _ = self.inputs.send((Instant::now(), input));
        fence(SeqCst);
        if self.wakeup.asleep.load(SeqCst) && self.wakeup.asleep.swap(false, SeqCst) {
            self.wakeup.waker.wake().expect("an eventfd takes a write");
        }
    }
}
