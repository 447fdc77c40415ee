//! What a client has been asked to send, until the broker has answered. It does no I/O.

use super::Error;
use super::inbox::ENTRY_BYTES;
use super::link::{Caution, Granted, Terms};
use super::properties::seconds_left;
use crate::codec::{Ack, AckKind, OutPublish, PacketId, QoS, ReasonCode, RetainHandling};
use crate::codec::{SubscriptionOptions, Version};
use crate::model::MessageBuf;
use crate::session::{Awaiting, Inflight, InflightWindow};
use crossbeam_channel::Sender;
use std::collections::{BTreeMap, HashMap, VecDeque};

/// How much is encoded for one write.
const BATCH_BYTES: usize = 128 << 10;

pub enum Request {
    Publish(MessageBuf),
    Subscribe(Vec<(String, SubscriptionOptions)>),
    Unsubscribe(String),
}

/// SUBACK's codes, or none.
pub type Answer = Result<Vec<u8>, Error>;

struct Pending {
    request: Request,
    /// Without one, a failure is left in [`Requests::unreported`].
    caller: Option<Sender<Answer>>,
    is_resent: bool,
}

pub struct Requests {
    queue: VecDeque<Pending>,
    /// Of the queue and the flights.
    pub bytes: usize,
    /// SUBSCRIBE and UNSUBSCRIBE are among them, so that they share the ids and the order.
    flights: InflightWindow,
    flying: HashMap<PacketId, Pending>,
    last_id: PacketId,
    /// What the broker has granted, to be asked for again if it loses the session.
    subscriptions: BTreeMap<String, SubscriptionOptions>,
    pub caution: Caution,
    pub unreported: Option<Error>,
}

impl Requests {
    pub fn new() -> Self {
        let (queue, flights, flying, subscriptions, caution) = Default::default();
        let last_id = PacketId::MAX;
        Self { queue, bytes: 0, flights, flying, last_id, subscriptions, caution, unreported: None }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.flights.is_empty()
    }

    pub fn push(&mut self, request: Request, caller: Option<Sender<Answer>>) {
        self.bytes += request.bytes();
        self.queue.push_back(Pending { request, caller, is_resent: false });
    }

    /// A connection has begun. Flights are sent again even to a new session: twice is better than
    /// never.
    pub fn begin(&mut self, granted: &Granted) {
        self.flights.rewind();
        if granted.session_present {
            return;
        }
        // Flights go first, and an older wish must not follow and undo them.
        for pending in self.flying.values() {
            match &pending.request {
                Request::Unsubscribe(filter) => _ = self.subscriptions.remove(filter),
                Request::Subscribe(filters) => {
                    filters.iter().for_each(|(filter, _)| _ = self.subscriptions.remove(filter));
                }
                Request::Publish(_) => {}
            }
        }
        // One to a packet: some brokers limit the filters in a SUBSCRIBE.
        for subscription in std::mem::take(&mut self.subscriptions) {
            self.push(Request::Subscribe(vec![subscription]), None);
            self.queue.rotate_right(1);
        }
    }

    /// The broker has closed the connection, perhaps because of what it was sent.
    pub fn note_close(&mut self) {
        let unanswered = || self.flights.sent().filter(|flight| flight.awaiting != Awaiting::Comp);
        let last = unanswered().last().map_or(self.last_id, |flight| flight.id);
        self.caution.note_close(unanswered().count(), last);
    }

    /// Encodes what may go now. True if it stopped only because `out` is long enough.
    pub fn transmit(&mut self, granted: &Granted, inflight: u16, out: &mut Vec<u8>) -> bool {
        let full = out.len() + BATCH_BYTES;
        while out.len() < full {
            let window = inflight.min(granted.window).min(self.caution.window());
            if !self.flights.is_caught_up() {
                let Some(at) = self.flights.take_unsent(window) else { return false };
                self.resend(at, granted, out);
            } else if let Some(pending) = self.next_queued(granted, window) {
                self.launch(pending, granted, out);
            } else {
                return false;
            }
        }
        true
    }

    fn next_queued(&mut self, granted: &Granted, window: u16) -> Option<Pending> {
        let has_room = match self.queue.front()?.request.qos() {
            QoS::AtMostOnce => true,
            QoS::ExactlyOnce if granted.encoder.version != Version::V5 => {
                self.flights.has_room(window.min(Terms::BLIND_QOS_2_WINDOW))
            }
            _ => self.flights.has_room(window),
        };
        has_room.then(|| self.queue.pop_front())?
    }

    fn launch(&mut self, pending: Pending, granted: &Granted, out: &mut Vec<u8>) {
        let qos = pending.request.qos();
        let id = (qos > QoS::AtMostOnce).then(|| self.flights.next_id(&mut self.last_id));
        match (pending.encode(id, granted, out), id) {
            (Ok(()), Some(id)) => {
                let awaiting = if qos == QoS::ExactlyOnce { Awaiting::Rec } else { Awaiting::Ack };
                self.flights.push(Inflight { id, awaiting, sent_at_ms: 0, message: None });
                self.flying.insert(id, pending);
            }
            (result, _) => self.finish(pending, result.map(|()| Vec::new())),
        }
    }

    /// [MQTT-4.4.0-1]
    fn resend(&mut self, at: usize, granted: &Granted, out: &mut Vec<u8>) {
        let Inflight { id, awaiting, .. } = *self.flights.get(at);
        if awaiting == Awaiting::Comp {
            return granted.encoder.ack(out, AckKind::PubRel, id, ReasonCode::SUCCESS);
        }
        let Some(pending) = self.flying.get_mut(&id) else { return };
        pending.is_resent = true;
        let result = match self.caution.condemns(id) {
            true => Err(Error::Connection(
                "the broker closes the connection whenever it is sent this; it may be too large or \
                 not allowed"
                    .into(),
            )),
            false => pending.encode(Some(id), granted, out),
        };
        if let Err(error) = result {
            self.land(id, Err(error));
        }
    }

    pub fn handle_ack(
        &mut self,
        Ack { kind, id, code }: Ack,
        granted: &Granted,
        out: &mut Vec<u8>,
    ) {
        let at = self.flights.position(id);
        if kind == AckKind::PubRec && !code.is_error() {
            at.into_iter().for_each(|at| _ = self.flights.release(at, 0));
            return granted.encoder.ack(out, AckKind::PubRel, id, ReasonCode::SUCCESS);
        }
        // PUBCOMP's one error says that an earlier PUBREL had done the job.
        let is_refused = code.is_error() && kind != AckKind::PubComp;
        self.answer(
            id,
            if is_refused { Err(Error::Refused(code.value())) } else { Ok(Vec::new()) },
        );
    }

    /// For SUBACK and UNSUBACK.
    pub fn handle_codes(&mut self, id: PacketId, codes: &[u8]) {
        let refusal = codes.iter().copied().find(|&code| code >= 0x80);
        match self.flying.get(&id).map(|pending| &pending.request) {
            Some(Request::Subscribe(filters)) => {
                for ((filter, options), &code) in filters.iter().zip(codes) {
                    if code < 0x80 {
                        self.subscriptions.insert(filter.clone(), *options);
                    } else {
                        log::debug!("the broker refused the filter {filter:?} with {code:#04x}");
                    }
                }
            }
            Some(Request::Unsubscribe(filter)) if refusal.is_none() => {
                self.subscriptions.remove(filter);
            }
            _ => {}
        }
        let refusal = refusal.filter(|_| codes.iter().all(|&code| code >= 0x80));
        self.answer(id, refusal.map_or_else(|| Ok(codes.into()), |code| Err(Error::Refused(code))));
    }

    fn answer(&mut self, id: PacketId, answer: Answer) {
        if let Some(pending) = self.flying.get(&id) {
            self.caution.note_answer(pending.is_resent);
            self.land(id, answer);
        }
    }

    fn land(&mut self, id: PacketId, answer: Answer) {
        self.flights.position(id).and_then(|at| self.flights.remove(at));
        if let Some(pending) = self.flying.remove(&id) {
            self.finish(pending, answer);
        }
    }

    fn finish(&mut self, pending: Pending, answer: Answer) {
        self.bytes -= pending.request.bytes();
        let unheard = match pending.caller {
            Some(caller) => caller.send(answer).err().map(|unsent| unsent.0),
            None => Some(answer),
        };
        if let Some(Err(error)) = unheard {
            self.unreported.get_or_insert(error);
        }
    }

    /// Fails every call that waits. What they asked for stays, so that `flush` sees it undone.
    pub fn fail_callers(&mut self, error: &Error) {
        let all = self.queue.iter_mut().chain(self.flying.values_mut());
        all.filter_map(|pending| pending.caller.take())
            .for_each(|to| _ = to.send(Err(error.clone())));
    }
}

impl Request {
    fn bytes(&self) -> usize {
        ENTRY_BYTES + if let Self::Publish(message) = self { message.bytes().len() } else { 0 }
    }

    fn qos(&self) -> QoS {
        if let Self::Publish(message) = self { message.view().qos } else { QoS::AtLeastOnce }
    }
}

impl Pending {
    /// What CONNACK has ruled out is refused here, since sending it would end the connection.
    fn encode(&self, id: Option<PacketId>, to: &Granted, out: &mut Vec<u8>) -> Result<(), Error> {
        let some_id = id.unwrap_or(PacketId::MAX);
        match &self.request {
            Request::Unsubscribe(filter) => to.encoder.unsubscribe(out, some_id, &[filter]),
            Request::Subscribe(filters) => {
                let entries = filters.iter().map(|(f, o)| (f.as_str(), *o, RetainHandling::Always));
                to.encoder.subscribe(out, some_id, &entries.collect::<Vec<_>>());
            }
            Request::Publish(message) => {
                let message = message.view();
                let packet = OutPublish {
                    topic: message.topic.as_bytes(),
                    qos: message.qos,
                    id,
                    retain: message.retain,
                    dup: self.is_resent,
                    // Some brokers take 0 for no expiry.
                    expiry_s: seconds_left(&message).map(|seconds| seconds.max(1)),
                    properties: message.properties,
                    payload_bytes: message.payload.len(),
                    ..OutPublish::default()
                };
                to.check(&packet).map_err(|code| Error::Refused(code.value()))?;
                to.encoder.publish(out, &packet);
                out.extend_from_slice(message.payload);
            }
        }
        Ok(())
    }
}
