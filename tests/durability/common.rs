//! Steps that many scenarios share.

pub use crate::support::codes::*;

use crate::support::wire::PUBACK;
use crate::support::{Client, Connect, Daemon, Publish, wait_for};
use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, SystemTime};

/// So small that a few messages fill a segment.
pub const SMALL_SEGMENTS: &str = "[store]\nsegment_bytes = 4096\n";

/// How a run of the broker ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopMode {
    Kill,
    Term,
}

impl StopMode {
    pub const BOTH: [Self; 2] = [Self::Kill, Self::Term];

    #[track_caller]
    pub fn end(self, broker: &mut Daemon) {
        println!("ending the broker: {self:?}");
        match self {
            Self::Kill => broker.kill(),
            Self::Term => broker.stop(),
        }
    }

    /// Starts it again with default settings and this many shards.
    #[track_caller]
    pub fn restart(self, broker: &mut Daemon, threads: usize) {
        self.restart_with(broker, &format!("threads = {threads}\n"));
    }

    #[track_caller]
    pub fn restart_with(self, broker: &mut Daemon, config: &str) {
        self.end(broker);
        broker.launch(config);
    }
}

pub fn persistent(client_id: &str) -> Connect {
    Connect::new(5, client_id).persistent()
}

/// Leaves a persistent session with one subscription and no connection.
#[track_caller]
pub fn subscribe_and_leave(address: SocketAddr, client_id: &str, filter: &str, qos: u8) {
    let mut client = Client::connect(address, &persistent(client_id));
    assert_eq!(client.subscribe(filter, qos), qos);
    client.disconnect();
}

#[track_caller]
pub fn resume(address: SocketAddr, client_id: &str) -> Client {
    let client = Client::connect(address, &persistent(client_id));
    assert!(client.session_present, "the session of {client_id} is gone");
    client
}

/// Returns once all that this client has caused is in the log: a retained write is synced before
/// its PUBACK, and the log is synced in order.
#[track_caller]
pub fn await_logged(client: &mut Client) {
    client.publish(Publish::new("nobody/reads/this", "", 1).retained());
}

/// Returns a payload of `bytes` that starts with its number.
pub fn numbered(number: usize, bytes: usize) -> String {
    format!("{number:<bytes$}")
}

pub fn number_of(publish: &Publish) -> usize {
    publish.text().trim_end().parse().unwrap()
}

/// Publishes at QoS 1, many to a sync, and waits for every PUBACK.
#[track_caller]
pub fn publish_numbers(client: &mut Client, topic: &str, numbers: Range<usize>, bytes: usize) {
    for batch in numbers.collect::<Vec<_>>().chunks(200) {
        let ids: Vec<u16> = batch.iter().map(|_| client.next_id()).collect();
        let packet = |(&number, &id)| {
            Publish { id, ..Publish::new(topic, numbered(number, bytes), 1) }.encode(client.version)
        };
        let packets: Vec<_> = batch.iter().zip(&ids).map(packet).collect();
        client.send(packets.concat());
        for id in ids {
            assert!(client.await_ack(PUBACK, id) < 0x80);
        }
    }
}

#[track_caller]
pub fn expect_numbers(client: &mut Client, numbers: Range<usize>) {
    for number in numbers {
        assert_eq!(number_of(&client.receive()), number);
    }
}

/// Returns the payloads queued for `client`: all before a marker that it publishes itself.
#[track_caller]
pub fn receive_backlog_texts(client: &mut Client) -> Vec<String> {
    receive_backlog(client).iter().map(|publish| publish.text().trim_end().into()).collect()
}

#[track_caller]
pub fn receive_backlog(client: &mut Client) -> Vec<Publish> {
    let fence = format!("fence/{}", fastrand::u64(..));
    client.subscribe(&fence, 0);
    client.publish(Publish::new(&fence, "", 0));
    let mut messages = Vec::new();
    loop {
        match client.receive() {
            publish if publish.topic == fence => return messages,
            publish => messages.push(publish),
        }
    }
}

/// Returns what a new subscription is sent, in the order of the topics.
#[track_caller]
pub fn retained_under(address: SocketAddr, filter: &str) -> Vec<Publish> {
    let mut reader = Client::connect(address, &Connect::new(5, ""));
    reader.subscribe(filter, 2);
    let mut messages = receive_backlog(&mut reader);
    messages.sort_by(|a, b| a.topic.cmp(&b.topic));
    messages
}

#[track_caller]
pub fn retained_texts(address: SocketAddr, filter: &str) -> Vec<String> {
    retained_under(address, filter).iter().map(|publish| publish.text().into()).collect()
}

/// Returns once a deadline that the broker set before this call, `seconds` ahead, has passed.
pub fn await_deadline(seconds: u64) {
    let deadline = SystemTime::now() + Duration::from_secs(seconds) + Duration::from_millis(2);
    wait_for("a deadline to pass", || (SystemTime::now() > deadline).then_some(()));
}
