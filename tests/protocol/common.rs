//! Helpers that the tests of this area share.

pub use crate::support::codes::*;
pub use crate::support::wire::{self, PUBACK, PUBCOMP, PUBREC, PUBREL};
pub use crate::support::{Client, Connect, Daemon, Packet, Properties, Publish, batonmq, wait_for};

pub const VERSIONS: [u8; 3] = [3, 4, 5];

/// Seconds that no test lasts.
pub const AN_HOUR: u32 = 3600;

const MARKER: &str = "marker";

/// Returns `code` if the version has a DISCONNECT to carry it.
pub fn disconnect_code(version: u8, code: u8) -> Option<u8> {
    (version == 5).then_some(code)
}

pub fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

impl Daemon {
    #[track_caller]
    pub fn subscriber(&self, client_id: &str, filter: &str, options: u8) -> Client {
        let mut client = self.client(client_id);
        assert_eq!(client.subscribe(filter, options), options & 3);
        client
    }

    /// Follows the topic `status`, and the presence events of the client `device`.
    pub fn observer(&self) -> Client {
        let mut observer = self.subscriber("observer", "status", 1);
        observer.subscribe("$SYS/brokers/+/clients/device/+", 1);
        observer
    }

    /// Leaves a session with one subscription and no connection.
    #[track_caller]
    pub fn create_offline_session(&self, connect: &Connect, filter: &str, options: u8) {
        let mut client = self.connect(connect);
        assert_eq!(client.subscribe(filter, options), options & 3);
        client.disconnect();
    }

    #[track_caller]
    pub fn refusal(&self, connect: &Connect) -> Option<u8> {
        Client::try_connect(self.address(), connect).err()
    }

    /// Shows that a new client can connect and get a message.
    #[track_caller]
    pub fn assert_serves(&self) {
        let mut client = self.client("probe");
        client.assert_served();
        client.disconnect();
    }
}

impl Client {
    #[track_caller]
    pub fn publish_to(&mut self, topic: &str, payload: impl AsRef<[u8]>, qos: u8) -> u8 {
        self.publish(Publish::new(topic, payload, qos))
    }

    /// Publishes each number of a range.
    #[track_caller]
    pub fn publish_range(&mut self, topic: &str, range: std::ops::Range<usize>, qos: u8) {
        for number in numbers(range) {
            assert!(self.publish_to(topic, number, qos) < 0x80);
        }
    }

    /// Returns once the message is retained.
    #[track_caller]
    pub fn retain(&mut self, topic: &str, payload: impl AsRef<[u8]>) {
        assert!(self.publish(Publish::new(topic, payload, 1).retained()) < 0x80);
    }

    /// Returns the payloads of the next messages.
    #[track_caller]
    pub fn texts(&mut self, count: usize) -> Vec<String> {
        (0..count).map(|_| self.receive().text().into()).collect()
    }

    /// Returns all messages up to a marker that `publisher` sends now, after its other messages.
    #[track_caller]
    pub fn all_from(&mut self, publisher: &mut Client) -> Vec<Publish> {
        self.subscribe(MARKER, 0);
        publisher.publish_to(MARKER, "", 0);
        self.until_marker()
    }

    #[track_caller]
    pub fn texts_from(&mut self, publisher: &mut Client) -> Vec<String> {
        self.all_from(publisher).iter().map(|message| message.text().into()).collect()
    }

    /// Returns all messages that are in its queue now.
    #[track_caller]
    pub fn backlog(&mut self) -> Vec<Publish> {
        self.subscribe(MARKER, 0);
        self.publish_to(MARKER, "", 0);
        self.until_marker()
    }

    #[track_caller]
    pub fn backlog_texts(&mut self) -> Vec<String> {
        self.backlog().iter().map(|message| message.text().into()).collect()
    }

    #[track_caller]
    fn until_marker(&mut self) -> Vec<Publish> {
        let all = std::iter::repeat_with(|| self.receive()).take_while(|m| m.topic != MARKER);
        let all = all.collect();
        self.unsubscribe(&[MARKER]);
        all
    }

    #[track_caller]
    pub fn assert_served(&mut self) {
        assert_eq!(self.backlog(), []);
    }

    /// Returns the next events: a status, `connected`, or `disconnected` with its reason.
    #[track_caller]
    pub fn presence_events(&mut self, count: usize) -> Vec<String> {
        let tell = |message: Publish| match message.topic.rsplit_once('/') {
            Some((_, "connected")) => "connected".into(),
            Some(_) => format!("disconnected {}", message.json()["reason"].as_str().unwrap()),
            None => message.text().into(),
        };
        (0..count).map(|_| tell(self.receive())).collect()
    }
}

/// Returns the CONNECT of `device`, whose will is `text` on the topic `status`.
pub fn device(version: u8, text: &str) -> Connect {
    Connect::new(version, "device").will(Publish::new("status", text, 1))
}

/// Returns the same CONNECT as [`device`], with a Will Delay Interval.
pub fn device_with_will_delay(text: &str, delay_s: u32) -> Connect {
    Connect::new(5, "device").will(Publish::new("status", text, 1).with(WILL_DELAY, delay_s))
}

/// Returns once more than `seconds` have passed on the broker's clock, as a delayed will shows.
pub fn await_broker_seconds(daemon: &Daemon, seconds: u32) {
    let mut observer = daemon.subscriber("alarm-observer", "alarm", 0);
    let will = Publish::new("alarm", "", 0).with(WILL_DELAY, seconds + 1);
    drop(daemon.connect(&Connect::new(5, "alarm").persistent().will(will)));
    observer.receive();
}
