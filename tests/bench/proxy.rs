//! A proxy that spoils one of the broker's deliveries.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    None,
    Lose,
    Repeat,
    /// It follows the next on its connection.
    Delay,
    ChangePayload,
    ChangeTopic,
    FlipRetain,
    HangUp,
    /// It alone befalls a PUBACK.
    Stall(Duration),
}

/// The fault befalls the PUBLISH that follows `spared` others. Returns the proxy's URL.
pub fn start(broker: SocketAddr, fault: Fault, spared: u32) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("mqtt://{}", listener.local_addr().unwrap());
    let publishes = Arc::new(AtomicU32::new(0));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(broker) else { return };
            [&client, &server].iter().for_each(|socket| drop(socket.set_nodelay(true)));
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
            let publishes = publishes.clone();
            let is_victim = move || publishes.fetch_add(1, Relaxed) == spared;
            thread::spawn(move || {
                (relay(server, &client, fault, is_victim), client.shutdown(Shutdown::Both))
            });
        }
    });
    url
}

fn relay(
    server: TcpStream,
    mut client: &TcpStream,
    fault: Fault,
    is_victim: impl Fn() -> bool,
) -> io::Result<()> {
    let (mut server, mut delayed) = (BufReader::new(server), Vec::new());
    loop {
        // Every packet of these tests is short enough for one byte of length.
        let mut packet = vec![0; 2];
        server.read_exact(&mut packet)?;
        packet.resize(2 + usize::from(packet[1]), 0);
        server.read_exact(&mut packet[2..])?;
        let is_publish = packet[0] >> 4 == 3;
        let is_prey = if matches!(fault, Fault::Stall(_)) { packet[0] == 0x40 } else { is_publish };
        match if is_prey && is_victim() { fault } else { Fault::None } {
            Fault::None if is_publish => packet.append(&mut delayed),
            Fault::None => {}
            Fault::Lose => packet.clear(),
            Fault::Repeat => packet.extend_from_within(..),
            Fault::Delay => delayed.append(&mut packet),
            Fault::ChangePayload => *packet.last_mut().unwrap() ^= 1,
            Fault::ChangeTopic => packet[4] = b'X',
            Fault::FlipRetain => packet[0] ^= 1,
            Fault::HangUp => return Ok(()),
            Fault::Stall(time) => thread::sleep(time),
        }
        client.write_all(&packet)?;
    }
}
