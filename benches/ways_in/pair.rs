//! A publisher and a subscriber that time messages through the broker.
//!
//! Messages leave at a fixed rate whether or not earlier ones have come back, and each counts from
//! when it was due, so a stall weighs as much as it lasted.

use crate::brokers::PASSWORD;
use crate::wire::{self, Connect, Packet, Properties, Publish};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const TOPIC: &str = "pair";

pub struct Pair {
    stop: Arc<AtomicBool>,
    sender: JoinHandle<Member>,
    receiver: JoinHandle<Vec<f64>>,
}

struct Member {
    stream: TcpStream,
    input: Vec<u8>,
}

impl Pair {
    pub fn start(address: SocketAddr, rate: NonZeroU32) -> Self {
        let [mut publisher, mut subscriber] = ["from", "to"].map(|id| Member::connect(address, id));
        subscriber.send(&wire::subscribe(4, 1, &[(TOPIC, 0)], &Properties::default()));
        subscriber.receive();
        let (start, stop) = (Instant::now(), Arc::<AtomicBool>::default());
        let due = move |number: u32| start + Duration::from_secs(number.into()) / rate.get();
        let stopped = stop.clone();
        let sender = thread::spawn(move || {
            for number in (0..).take_while(|&number| number == 0 || !stopped.load(Relaxed)) {
                thread::sleep(due(number).saturating_duration_since(Instant::now()));
                publisher.send(&Publish::new(TOPIC, number.to_string(), 0).encode(4));
            }
            publisher.send(&Publish::new(TOPIC, "end", 0).encode(4));
            publisher
        });
        let receiver = thread::spawn(move || {
            let mut latencies_ms = Vec::new();
            while let Packet::Publish(publish) = subscriber.receive()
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

impl Member {
    fn connect(address: SocketAddr, client_id: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut member = Self { stream, input: Vec::new() };
        member.send(&Connect::new(4, client_id).login("user-0", PASSWORD).encode());
        assert!(matches!(member.receive(), Packet::ConnAck { code: 0, .. }), "it was refused");
        member
    }

    fn send(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).unwrap();
    }

    fn receive(&mut self) -> Packet {
        loop {
            let mut rest = &self.input[..];
            if let Some(packet) = Packet::take(&mut rest, 4) {
                self.input.drain(..self.input.len() - rest.len());
                return packet;
            }
            let mut buffer = [0; 4096];
            let count = self.stream.read(&mut buffer).unwrap();
            assert!(count > 0, "the broker closed one of the pair");
            self.input.extend(&buffer[..count]);
        }
    }
}
