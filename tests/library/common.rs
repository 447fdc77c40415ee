use crate::support::{Client, Connect, Embedded, TIMEOUT};
use batonmq::{Action, Broker, Builder, Connection, DropReason, Ending, Interceptor};
use batonmq::{Message, Observer, QoS, Subscription};
use crossbeam_channel::{Receiver, Sender, unbounded};
use std::sync::{Arc, OnceLock, Weak};
use std::thread;

/// Returns a builder with three shards, a free port and no disk. `config` is TOML.
pub fn builder(config: &str) -> Builder {
    Embedded::configure(Broker::builder(), &format!("storage = 'memory'\n{config}")).threads(3)
}

#[track_caller]
pub fn client(broker: &Broker, client_id: &str) -> Client {
    Client::connect(broker.addresses()[0], &Connect::new(5, client_id))
}

pub fn message(topic: &str, payload: &str, qos: QoS) -> Message {
    Message::new(topic, payload).unwrap().with_qos(qos)
}

#[track_caller]
pub fn next(subscription: &mut Subscription) -> Message {
    subscription.receive_timeout(TIMEOUT).unwrap().expect("no message came")
}

#[track_caller]
pub fn next_text(subscription: &mut Subscription) -> String {
    text(&next(subscription)).into()
}

pub fn text(message: &Message) -> &str {
    str::from_utf8(message.payload()).unwrap()
}

#[track_caller]
pub fn take<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(TIMEOUT).expect("nothing came")
}

/// Fails where `work` would hang.
#[track_caller]
pub fn in_time<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (done, result) = unbounded();
    thread::spawn(move || done.send(work()));
    take(&result)
}

/// Gives a hook access to its own broker, once that has started.
#[derive(Clone, Default)]
pub struct BrokerSlot(Arc<OnceLock<Weak<Broker>>>);

impl BrokerSlot {
    pub fn start(&self, builder: Builder) -> Arc<Broker> {
        let broker = Arc::new(builder.start().unwrap());
        self.0.set(Arc::downgrade(&broker)).unwrap();
        broker
    }

    pub fn broker(&self) -> Arc<Broker> {
        self.0.wait().upgrade().unwrap()
    }
}

struct Intercept<F>(bool, F);

pub fn interceptor(
    may_block: bool,
    decide: impl Fn(&Connection, &Message) -> Action + Send + Sync + 'static,
) -> impl Interceptor {
    Intercept(may_block, decide)
}

impl<F: Fn(&Connection, &Message) -> Action + Send + Sync + 'static> Interceptor for Intercept<F> {
    fn intercept(&self, client: &Connection, message: &Message) -> Action {
        self.1(client, message)
    }

    fn may_block(&self) -> bool {
        self.0
    }
}

/// An observer that hands on each call as a line, with the epoch if it has one.
pub struct Lines<F>(pub F);

pub fn recorder() -> (impl Observer, Receiver<String>) {
    held_recorder().1
}

/// Returns an observer that blocks in its first call until the sender is dropped.
pub fn held_recorder() -> (Sender<()>, (impl Observer, Receiver<String>)) {
    let (hold, held) = unbounded();
    let (record, lines) = unbounded();
    let observer = Lines(move |line: String, _: u64| {
        let _ = held.recv();
        let _ = record.send(line);
    });
    (hold, (observer, lines))
}

impl<F: FnMut(String, u64) + Send + 'static> Observer for Lines<F> {
    fn connected(&mut self, client: &Connection) {
        self.0(format!("{} connected", client.client_id()), client.epoch());
    }

    fn disconnected(&mut self, client: &Connection, ending: &Ending) {
        self.0(format!("{} disconnected {}", client.client_id(), ending.reason()), client.epoch());
    }

    fn connection_lost(&mut self, client: &Connection, ending: &Ending) {
        self.0(format!("{} lost {}", client.client_id(), ending.reason()), client.epoch());
    }

    fn subscribed(&mut self, client_id: &str, filter: &str, qos: QoS) {
        self.0(format!("{client_id} subscribed {filter} {}", qos as u8), 0);
    }

    fn unsubscribed(&mut self, client_id: &str, filter: &str) {
        self.0(format!("{client_id} unsubscribed {filter}"), 0);
    }

    fn published(&mut self, client_id: &str, message: &Message) {
        self.0(format!("{client_id} published {}", message.topic()), 0);
    }

    fn acknowledged(&mut self, client_id: &str, message: &Message) {
        self.0(format!("{client_id} acknowledged {}", message.topic()), 0);
    }

    fn dropped(&mut self, client_id: &str, reason: DropReason, count: u64) {
        self.0(format!("{client_id} dropped {count} {}", reason.name()), 0);
    }
}
