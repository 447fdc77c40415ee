//! Holds a client's requests until the broker has acknowledged them. It does no I/O.

use super::connection::{ConnectSettings, Negotiated, PoisonDetector};
use super::inbox::ENTRY_BYTES;
use super::{Error, packets};
use crate::codec::{Ack, AckKind, OutPublish, PacketId, QoS, ReasonCode, RetainHandling};
use crate::codec::{SubscriptionOptions, Version};
use crate::model::{MemoryTally, MessageBuf};
use crate::session::{Awaiting, Inflight, InflightWindow};
use crossbeam_channel::Sender;
use std::collections::{BTreeMap, HashMap, VecDeque};

/// How much is encoded for one write.
const BATCH_BYTES: usize = 128 << 10;

pub enum ClientRequest {
    Publish(MessageBuf),
    Subscribe(Vec<(String, SubscriptionOptions)>),
    Unsubscribe(String),
}

/// The result of a request: the codes of its SUBACK or UNSUBACK, if it has any.
pub type Response = Result<Vec<u8>, Error>;

struct QueuedRequest {
    request: ClientRequest,
    /// The call that waits for the response. Without one, a failure is left in
    /// [`Requests::unreported`].
    caller: Option<Sender<Response>>,
    is_resent: bool,
}

pub struct Requests {
    queue: VecDeque<QueuedRequest>,
    /// The size of the queued and in-flight requests.
    pub bytes: usize,
    /// SUBSCRIBE and UNSUBSCRIBE are in the window too, so that all requests share the packet ids
    /// and the order.
    window: InflightWindow,
    /// What the window counts its bodies in. It is given none.
    memory: MemoryTally,
    inflight: HashMap<PacketId, QueuedRequest>,
    last_id: PacketId,
    /// The granted subscriptions, to be made again if the broker loses the session.
    subscriptions: BTreeMap<String, SubscriptionOptions>,
    pub detector: PoisonDetector,
    pub unreported: Option<Error>,
}

impl Requests {
    pub fn new() -> Self {
        Self {
            queue: VecDeque::new(),
            bytes: 0,
            window: InflightWindow::default(),
            memory: MemoryTally::default(),
            inflight: HashMap::new(),
            last_id: PacketId::MAX,
            subscriptions: BTreeMap::new(),
            detector: PoisonDetector::default(),
            unreported: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.window.is_empty()
    }

    pub fn push(&mut self, request: ClientRequest, caller: Option<Sender<Response>>) {
        self.bytes += request.bytes();
        self.queue.push_back(QueuedRequest { request, caller, is_resent: false });
    }

    /// Starts a new connection. In-flight requests are resent even to a new session, because a
    /// duplicate is better than a loss.
    pub fn begin(&mut self, negotiated: &Negotiated) {
        self.window.rewind();
        if negotiated.session_present {
            return;
        }
        // In-flight requests are resent first, and an older subscription must not follow and undo
        // them.
        for pending in self.inflight.values() {
            match &pending.request {
                ClientRequest::Unsubscribe(filter) => {
                    self.subscriptions.remove(filter);
                }
                ClientRequest::Subscribe(filters) => {
                    for (filter, _) in filters {
                        self.subscriptions.remove(filter);
                    }
                }
                ClientRequest::Publish(_) => {}
            }
        }
        // One filter to a packet: some brokers limit the filters in a SUBSCRIBE.
        for subscription in std::mem::take(&mut self.subscriptions) {
            self.push(ClientRequest::Subscribe(vec![subscription]), None);
            self.queue.rotate_right(1);
        }
    }

    /// Notes that the broker has closed the connection, perhaps because of a message.
    pub fn note_close(&mut self) {
        let unanswered =
            || self.window.sent().filter(|inflight| inflight.awaiting != Awaiting::Comp);
        let last = unanswered().last().map_or(self.last_id, |inflight| inflight.id);
        self.detector.note_close(unanswered().count(), last);
    }

    /// Encodes the requests that may be sent now. Returns whether it stopped only because `out` is
    /// long enough.
    pub fn transmit(&mut self, negotiated: &Negotiated, inflight: u16, out: &mut Vec<u8>) -> bool {
        let full = out.len() + BATCH_BYTES;
        while out.len() < full {
            let window = inflight.min(negotiated.window).min(self.detector.window());
            if !self.window.is_caught_up() {
                let Some(at) = self.window.next_unsent(window) else { return false };
                self.window.note_resent(at, 0);
                self.resend(at, negotiated, out);
            } else if let Some(pending) = self.next_queued(negotiated, window) {
                self.send_new(pending, negotiated, out);
            } else {
                return false;
            }
        }
        true
    }

    fn next_queued(&mut self, negotiated: &Negotiated, window: u16) -> Option<QueuedRequest> {
        let has_room = match self.queue.front()?.request.qos() {
            QoS::AtMostOnce => true,
            QoS::ExactlyOnce if negotiated.encoder.version != Version::V5 => {
                self.window.has_room(window.min(ConnectSettings::MQTT_3_QOS_2_WINDOW))
            }
            _ => self.window.has_room(window),
        };
        if has_room { self.queue.pop_front() } else { None }
    }

    fn send_new(&mut self, pending: QueuedRequest, negotiated: &Negotiated, out: &mut Vec<u8>) {
        let qos = pending.request.qos();
        let id = (qos > QoS::AtMostOnce).then(|| self.window.next_id(&mut self.last_id));
        match (pending.encode(id, negotiated, out), id) {
            (Ok(()), Some(id)) => {
                let awaiting = if qos == QoS::ExactlyOnce { Awaiting::Rec } else { Awaiting::Ack };
                self.window.push(
                    Inflight { id, awaiting, sent_at_ms: 0, message: None },
                    &mut self.memory,
                );
                self.inflight.insert(id, pending);
            }
            (result, _) => self.finish(pending, result.map(|()| Vec::new())),
        }
    }

    /// Resends an in-flight request with its original packet id. [MQTT-4.4.0-1]
    fn resend(&mut self, at: usize, negotiated: &Negotiated, out: &mut Vec<u8>) {
        let Inflight { id, awaiting, .. } = *self.window.get(at);
        if awaiting == Awaiting::Comp {
            return negotiated.encoder.ack(out, AckKind::PubRel, id, ReasonCode::SUCCESS);
        }
        let Some(pending) = self.inflight.get_mut(&id) else { return };
        pending.is_resent = true;
        let result = if self.detector.take_poison(id) {
            Err(Error::Connection(
                "the broker closes the connection whenever it is sent this; it may be too large or \
                 not allowed"
                    .into(),
            ))
        } else {
            pending.encode(Some(id), negotiated, out)
        };
        if let Err(error) = result {
            self.complete(id, Err(error));
        }
    }

    pub fn handle_ack(
        &mut self,
        Ack { kind, id, code }: Ack,
        negotiated: &Negotiated,
        out: &mut Vec<u8>,
    ) {
        let at = self.window.position(id);
        if kind == AckKind::PubRec && !code.is_error() {
            if let Some(at) = at {
                self.window.release(at, 0, &mut self.memory);
            }
            return negotiated.encoder.ack(out, AckKind::PubRel, id, ReasonCode::SUCCESS);
        }
        // PUBCOMP's one error says that an earlier PUBREL had done the job.
        let is_refused = code.is_error() && kind != AckKind::PubComp;
        self.answer(
            id,
            if is_refused { Err(Error::Refused(code.value())) } else { Ok(Vec::new()) },
        );
    }

    /// Handles a SUBACK or an UNSUBACK.
    pub fn handle_codes(&mut self, id: PacketId, codes: &[u8]) {
        let refusal = codes.iter().copied().find(|&code| code >= 0x80);
        match self.inflight.get(&id).map(|pending| &pending.request) {
            Some(ClientRequest::Subscribe(filters)) => {
                for ((filter, options), &code) in filters.iter().zip(codes) {
                    if code < 0x80 {
                        self.subscriptions.insert(filter.clone(), *options);
                    } else {
                        log::debug!("the broker refused the filter {filter:?} with {code:#04x}");
                    }
                }
            }
            Some(ClientRequest::Unsubscribe(filter)) if refusal.is_none() => {
                self.subscriptions.remove(filter);
            }
            _ => {}
        }
        let refusal = refusal.filter(|_| codes.iter().all(|&code| code >= 0x80));
        self.answer(id, refusal.map_or_else(|| Ok(codes.into()), |code| Err(Error::Refused(code))));
    }

    fn answer(&mut self, id: PacketId, answer: Response) {
        if let Some(pending) = self.inflight.get(&id) {
            self.detector.note_answer(pending.is_resent);
            self.complete(id, answer);
        }
    }

    fn complete(&mut self, id: PacketId, answer: Response) {
        if let Some(at) = self.window.position(id) {
            self.window.remove(at, &mut self.memory);
        }
        if let Some(pending) = self.inflight.remove(&id) {
            self.finish(pending, answer);
        }
    }

    fn finish(&mut self, pending: QueuedRequest, answer: Response) {
        self.bytes -= pending.request.bytes();
        let unreported = match pending.caller {
            Some(caller) => caller.send(answer).err().map(|unsent| unsent.0),
            None => Some(answer),
        };
        if let Some(Err(error)) = unreported {
            self.unreported.get_or_insert(error);
        }
    }

    /// Fails every call that waits. The requests stay queued, so that `flush` fails too.
    pub fn fail_callers(&mut self, error: &Error) {
        let all = self.queue.iter_mut().chain(self.inflight.values_mut());
        for to in all.filter_map(|pending| pending.caller.take()) {
            let _ = to.send(Err(error.clone()));
        }
    }
}

impl ClientRequest {
    fn bytes(&self) -> usize {
        ENTRY_BYTES + if let Self::Publish(message) = self { message.bytes().len() } else { 0 }
    }

    fn qos(&self) -> QoS {
        if let Self::Publish(message) = self { message.view().qos } else { QoS::AtLeastOnce }
    }
}

impl QueuedRequest {
    /// Encodes the request. It refuses a message that CONNACK has ruled out, since sending that
    /// would end the connection.
    fn encode(
        &self,
        id: Option<PacketId>,
        to: &Negotiated,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let some_id = id.unwrap_or(PacketId::MAX);
        match &self.request {
            ClientRequest::Unsubscribe(filter) => to.encoder.unsubscribe(out, some_id, &[filter]),
            ClientRequest::Subscribe(filters) => {
                let entries = filters.iter().map(|(f, o)| (f.as_str(), *o, RetainHandling::Always));
                to.encoder.subscribe(out, some_id, &entries.collect::<Vec<_>>());
            }
            ClientRequest::Publish(message) => {
                let message = message.view();
                let packet =
                    OutPublish { dup: self.is_resent, ..packets::to_publish(&message, some_id) };
                to.check(&packet).map_err(|code| Error::Refused(code.value()))?;
                to.encoder.publish(out, &packet);
                out.extend_from_slice(message.payload);
            }
        }
        Ok(())
    }
}
