use super::link::{Bell, Link, Loss, Poller};
use super::requests::{Answer, Request};
use super::worker::{Shared, State, Worker};
use super::{Error, Options};
use crate::codec::SubscriptionOptions;
use crate::topic::TopicFilter;
use crate::{InvalidTopic, Message, QoS};
use crossbeam_channel::Sender;
use parking_lot::{Mutex, MutexGuard};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io, mem};

/// A connection to a broker, kept up by a thread of its own. Threads can share it.
///
/// After a loss it reconnects, sends again what was not acknowledged, and subscribes again if the
/// broker has lost the session. It ends only if its login is refused, or if an MQTT 5 broker says
/// that another client has taken its id; every call then fails with that cause.
///
/// Dropping it abandons what is queued and lets the will go out. [`Client::disconnect`] does neither.
pub struct Client {
    shared: Arc<Shared>,
    bell: Arc<Bell>,
    timeout: Duration,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Client {
    /// Returns with the broker's CONNACK. This first attempt is not repeated.
    pub fn connect(options: Options) -> Result<Self, Error> {
        let system = |error: io::Error| Error::Connection(error.to_string());
        let shared = Arc::new(Shared::new(options.buffer_bytes));
        let ((dialer, terms), mut poller) = (options.check()?, Poller::new().map_err(system)?);
        let link = Link::open(&dialer, &terms, &mut poller).map_err(|loss| match loss {
            Loss::Refused(code, _) => Error::Refused(code.value()),
            loss => Error::Connection(format!("cannot connect to {dialer}: {loss}")),
        })?;
        let (bell, timeout) = (poller.bell(), terms.timeout);
        let worker = Worker { shared: shared.clone(), dialer, terms, poller };
        let thread = thread::Builder::new().name("mqtt-client".into()).spawn(|| worker.run(link));
        Ok(Self { shared, bell, timeout, thread: Mutex::new(Some(thread.map_err(system)?)) })
    }

    /// Returns when the broker has acknowledged the message, or at QoS 0 when it is on its way.
    pub fn publish(&self, message: &Message) -> Result<(), Error> {
        self.call(Request::Publish(message.0.clone())).map(drop)
    }

    /// Queues the message, and waits only while the buffer is full; a timeout leaves it unqueued.
    /// [`Client::flush`] tells how it went.
    pub fn enqueue(&self, message: &Message) -> Result<(), Error> {
        self.submit(Request::Publish(message.0.clone()), None, Instant::now() + self.timeout)
    }

    /// Waits until all that is queued has been sent and acknowledged. It fails with the first refusal
    /// that no other call has reported, if there was one.
    pub fn flush(&self) -> Result<(), Error> {
        let is_done = |state: &State| state.requests.is_empty() && !state.is_writing;
        let mut state = self.wait_until(Instant::now() + self.timeout, is_done)?;
        state.requests.unreported.take().map_or(Ok(()), Err)
    }

    /// Returns the QoS that the broker granted.
    pub fn subscribe(&self, filter: &str, qos: QoS) -> Result<QoS, Error> {
        let options = SubscriptionOptions { qos, ..SubscriptionOptions::default() };
        let granted = self.subscribe_all(&[filter], options)?.first().copied();
        let granted = granted.and_then(QoS::from_bits);
        granted.ok_or_else(|| Error::Connection("the broker's SUBACK grants no QoS".into()))
    }

    /// In one packet. It returns SUBACK's codes, and fails only if all are refusals.
    pub(crate) fn subscribe_all(&self, filters: &[&str], options: SubscriptionOptions) -> Answer {
        let entry = |filter: &&str| Ok((checked(filter)?, options));
        self.call(Request::Subscribe(filters.iter().map(entry).collect::<Result<_, Error>>()?))
    }

    pub fn unsubscribe(&self, filter: &str) -> Result<(), Error> {
        self.call(Request::Unsubscribe(checked(filter)?)).map(drop)
    }

    /// Waits for the next message, through any reconnections. Taking it acknowledges it.
    pub fn receive(&self) -> Result<Message, Error> {
        self.receive_until(None)?.ok_or(Error::Timeout)
    }

    /// The same, or `None` if no message comes in time.
    pub fn receive_timeout(&self, timeout: Duration) -> Result<Option<Message>, Error> {
        self.receive_until(Instant::now().checked_add(timeout))
    }

    pub fn is_connected(&self) -> bool {
        self.shared.state.lock().is_connected
    }

    /// How many QoS 0 messages were dropped because the buffer was full while a call waited for the
    /// broker's answer behind them.
    pub fn dropped(&self) -> u64 {
        self.shared.state.lock().dropped
    }

    /// Flushes, and then ends the client with DISCONNECT whether or not that went well. Calls that
    /// wait on other threads fail with [`Error::Closed`].
    pub fn disconnect(&self) -> Result<(), Error> {
        let flushed = self.flush();
        self.shared.state.lock().says_goodbye = true;
        self.stop();
        flushed
    }

    fn receive_until(&self, deadline: Option<Instant>) -> Result<Option<Message>, Error> {
        let mut state = self.shared.state.lock();
        loop {
            // What is taken now could not be acknowledged.
            if state.says_goodbye {
                return Err(Error::Closed);
            }
            let was_full = state.inbox.bytes >= self.shared.buffer_bytes;
            if let Some(message) = state.inbox.take() {
                if was_full || !state.inbox.acks.is_empty() {
                    self.rouse(&mut state);
                }
                return Ok(Some(Message(message)));
            }
            state.end.clone().map_or(Ok(()), Err)?;
            match deadline {
                Some(at) if Instant::now() >= at => return Ok(None),
                Some(at) => _ = self.shared.changed.wait_until(&mut state, at),
                None => self.shared.changed.wait(&mut state),
            }
        }
    }

    fn call(&self, request: Request) -> Answer {
        let ((caller, answer), deadline) =
            (crossbeam_channel::bounded(1), Instant::now() + self.timeout);
        self.shared.state.lock().callers += 1;
        let answer = self
            .submit(request, Some(caller), deadline)
            .and_then(|()| answer.recv_deadline(deadline).unwrap_or(Err(Error::Timeout)));
        self.shared.state.lock().callers -= 1;
        answer
    }

    fn submit(
        &self,
        request: Request,
        caller: Option<Sender<Answer>>,
        deadline: Instant,
    ) -> Result<(), Error> {
        let has_room = |state: &State| state.requests.bytes < self.shared.buffer_bytes;
        let mut state = self.wait_until(deadline, has_room)?;
        state.end.clone().map_or(Ok(()), Err)?;
        state.requests.push(request, caller);
        self.rouse(&mut state);
        Ok(())
    }

    fn wait_until(
        &self,
        deadline: Instant,
        is_ready: impl Fn(&State) -> bool,
    ) -> Result<MutexGuard<'_, State>, Error> {
        let mut state = self.shared.state.lock();
        if !is_ready(&state) {
            state.callers += 1;
            self.rouse(&mut state);
            let waits = |state: &mut State| !is_ready(state) && state.end.is_none();
            self.shared.changed.wait_while_until(&mut state, waits, deadline);
            state.callers -= 1;
        }
        if is_ready(&state) { Ok(state) } else { Err(state.end.clone().unwrap_or(Error::Timeout)) }
    }

    fn rouse(&self, state: &mut State) {
        if mem::take(&mut state.is_asleep) {
            self.bell.ring();
        }
    }

    fn stop(&self) {
        self.bell.stop();
        self.thread.lock().take().map(JoinHandle::join);
    }
}

fn checked(filter: &str) -> Result<String, Error> {
    Ok(TopicFilter::new(filter).map_err(InvalidTopic)?.as_str().into())
}

impl Drop for Client {
    fn drop(&mut self) {
        self.stop();
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("is_connected", &self.is_connected()).finish_non_exhaustive()
    }
}
