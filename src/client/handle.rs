use super::connection::{ConnectionError, Poller, RemoteConnection, Waker};
use super::requests::{ClientRequest, Response};
use super::worker::{ClientShared, ClientState, Worker};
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
    shared: Arc<ClientShared>,
    waker: Arc<Waker>,
    timeout: Duration,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Client {
    /// Connects, and returns when CONNACK has arrived. This first attempt is not retried.
    pub fn connect(options: Options) -> Result<Self, Error> {
        let system = |error: io::Error| Error::Connection(error.to_string());
        let shared = Arc::new(ClientShared::new(options.buffer_bytes));
        let (dialer, connect) = options.check()?;
        let mut poller = Poller::new().map_err(system)?;
        let opened =
            RemoteConnection::open(&dialer, &connect.packet(), connect.timeout, &mut poller);
        let connection = opened.map_err(|error| match error {
            ConnectionError::Refused(code, _) => Error::Refused(code.value()),
            error => Error::Connection(format!("cannot connect to {dialer}: {error}")),
        })?;
        let waker = poller.waker();
        let timeout = connect.timeout;
        let worker = Worker { shared: shared.clone(), dialer, connect, poller };
        let thread =
            thread::Builder::new().name("mqtt-client".into()).spawn(|| worker.run(connection));
        Ok(Self { shared, waker, timeout, thread: Mutex::new(Some(thread.map_err(system)?)) })
    }

    /// Returns when the broker has acknowledged the message, or at QoS 0 when it is on its way.
    pub fn publish(&self, message: &Message) -> Result<(), Error> {
        self.call(ClientRequest::Publish(message.0.clone())).map(drop)
    }

    /// Queues the message, and waits only while the buffer is full; a timeout leaves it unqueued.
    /// [`Client::flush`] reports whether it was delivered.
    pub fn enqueue(&self, message: &Message) -> Result<(), Error> {
        self.submit(ClientRequest::Publish(message.0.clone()), None, Instant::now() + self.timeout)
    }

    /// Waits until all that is queued has been sent and acknowledged. It fails with the first refusal
    /// that no other call has reported, if there was one.
    pub fn flush(&self) -> Result<(), Error> {
        let is_done = |state: &ClientState| state.requests.is_empty() && !state.is_writing;
        let mut state = self.wait_until(Instant::now() + self.timeout, is_done)?;
        state.requests.unreported.take().map_or(Ok(()), Err)
    }

    /// Subscribes, and returns the QoS that the broker granted.
    pub fn subscribe(&self, filter: &str, qos: QoS) -> Result<QoS, Error> {
        let options = SubscriptionOptions { qos, ..SubscriptionOptions::default() };
        let granted = self.subscribe_all(&[filter], options)?.first().copied();
        let granted = granted.and_then(QoS::from_bits);
        granted.ok_or_else(|| Error::Connection("the broker's SUBACK grants no QoS".into()))
    }

    /// Subscribes to the filters in one packet, and returns SUBACK's codes. It fails only if all
    /// are refused.
    pub(crate) fn subscribe_all(&self, filters: &[&str], options: SubscriptionOptions) -> Response {
        let entry = |filter: &&str| Ok((checked(filter)?, options));
        self.call(ClientRequest::Subscribe(
            filters.iter().map(entry).collect::<Result<_, Error>>()?,
        ))
    }

    pub fn unsubscribe(&self, filter: &str) -> Result<(), Error> {
        self.call(ClientRequest::Unsubscribe(checked(filter)?)).map(drop)
    }

    /// Waits for the next message, through any reconnections. Taking it acknowledges it.
    pub fn receive(&self) -> Result<Message, Error> {
        self.receive_until(None)?.ok_or(Error::Timeout)
    }

    /// Like [`Client::receive`], but returns `None` if no message comes in time.
    pub fn receive_timeout(&self, timeout: Duration) -> Result<Option<Message>, Error> {
        self.receive_until(Instant::now().checked_add(timeout))
    }

    pub fn is_connected(&self) -> bool {
        self.shared.state.lock().is_connected
    }

    /// Returns how many QoS 0 messages were dropped because the buffer was full while a call waited
    /// for the broker's answer behind them.
    pub fn dropped(&self) -> u64 {
        self.shared.state.lock().dropped
    }

    /// Flushes, and then ends the client with DISCONNECT whether or not that went well. Calls that
    /// wait on other threads fail with [`Error::Closed`].
    pub fn disconnect(&self) -> Result<(), Error> {
        let flushed = self.flush();
        self.shared.state.lock().sends_disconnect = true;
        self.stop();
        flushed
    }

    fn receive_until(&self, deadline: Option<Instant>) -> Result<Option<Message>, Error> {
        let mut state = self.shared.state.lock();
        loop {
            // A message that is taken now could not be acknowledged.
            if state.sends_disconnect {
                return Err(Error::Closed);
            }
            let was_full = state.inbox.bytes >= self.shared.buffer_bytes;
            if let Some(message) = state.inbox.take() {
                if was_full || !state.inbox.acks.is_empty() {
                    self.wake_worker(&mut state);
                }
                return Ok(Some(Message(message)));
            }
            if let Some(error) = &state.end {
                return Err(error.clone());
            }
            match deadline {
                Some(at) if Instant::now() >= at => return Ok(None),
                Some(at) => {
                    self.shared.changed.wait_until(&mut state, at);
                }
                None => self.shared.changed.wait(&mut state),
            }
        }
    }

    fn call(&self, request: ClientRequest) -> Response {
        let (caller, answer) = crossbeam_channel::bounded(1);
        let deadline = Instant::now() + self.timeout;
        self.shared.state.lock().callers += 1;
        let answer = self
            .submit(request, Some(caller), deadline)
            .and_then(|()| answer.recv_deadline(deadline).unwrap_or(Err(Error::Timeout)));
        self.shared.state.lock().callers -= 1;
        answer
    }

    fn submit(
        &self,
        request: ClientRequest,
        caller: Option<Sender<Response>>,
        deadline: Instant,
    ) -> Result<(), Error> {
        let has_room = |state: &ClientState| state.requests.bytes < self.shared.buffer_bytes;
        let mut state = self.wait_until(deadline, has_room)?;
        if let Some(error) = &state.end {
            return Err(error.clone());
        }
        state.requests.push(request, caller);
        self.wake_worker(&mut state);
        Ok(())
    }

    fn wait_until(
        &self,
        deadline: Instant,
        is_ready: impl Fn(&ClientState) -> bool,
    ) -> Result<MutexGuard<'_, ClientState>, Error> {
        let mut state = self.shared.state.lock();
        if !is_ready(&state) {
            state.callers += 1;
            self.wake_worker(&mut state);
            let waits = |state: &mut ClientState| !is_ready(state) && state.end.is_none();
            self.shared.changed.wait_while_until(&mut state, waits, deadline);
            state.callers -= 1;
        }
        if is_ready(&state) { Ok(state) } else { Err(state.end.clone().unwrap_or(Error::Timeout)) }
    }

    fn wake_worker(&self, state: &mut ClientState) {
        if mem::take(&mut state.is_asleep) {
            self.waker.wake();
        }
    }

    fn stop(&self) {
        self.waker.stop();
        if let Some(thread) = self.thread.lock().take() {
            let _ = thread.join();
        }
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
