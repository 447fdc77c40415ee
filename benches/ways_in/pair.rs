//! A publisher and a subscriber that time messages through the broker.
//!
//! Messages leave at a fixed rate whether or not earlier ones have come back, and each counts from
//! when it was due, so a stall weighs as much as it lasted.

use crate::brokers::PASSWORD;
use crate::support::{Client, Connect, Packet, Publish};
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const TOPIC: &str = "pair";

pub struct Pair {
    stop: Arc<AtomicBool>,
    sender: JoinHandle<Client>,
    receiver: JoinHandle<Vec<f64>>,
}

impl Pair {
    pub fn start(address: SocketAddr, rate: NonZeroU32) -> Self {
        let connect = |id| Client::connect(address, &Connect::new(4, id).login("user-0", PASSWORD));
        let mut publisher = connect("from");
        let mut subscriber = connect("to");
        subscriber.subscribe(TOPIC, 0);
        let start = Instant::now();
        let stop = Arc::<AtomicBool>::default();
        let due = move |number: u32| start + Duration::from_secs(number.into()) / rate.get();
        let stopped = stop.clone();
        let sender = thread::spawn(move || {
            for number in (0..).take_while(|&number| number == 0 || !stopped.load(Relaxed)) {
                thread::sleep(due(number).saturating_duration_since(Instant::now()));
                publisher.send(Publish::new(TOPIC, number.to_string(), 0).encode(4));
            }
            publisher.send(Publish::new(TOPIC, "end", 0).encode(4));
            publisher
        });
        let receiver = thread::spawn(move || {
            let mut latencies_ms = Vec::new();
            while let Packet::Publish(publish) = subscriber.next()
                && let Ok(number) = publish.text().parse::<u32>()
            {
                assert_eq!(number as usize, latencies_ms.len(), "the pair lost a message");
                latencies_ms.push(due(number).elapsed().as_secs_f64() * 1e3);
            }
            latencies_ms
        });
        Self { stop, sender, receiver }
    }

    /// Waits for the messages that are under way, and returns each one's latency in milliseconds.
    pub fn finish(self) -> Vec<f64> {
        self.stop.store(true, Relaxed);
        let _still_connected = self.sender.join().unwrap();
        self.receiver.join().unwrap()
    }
}
