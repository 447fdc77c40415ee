//! A link that can be cut.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// Passes connections on to a server. Its address stays when the server's changes.
pub struct Relay {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    target: Option<SocketAddr>,
    sockets: Vec<TcpStream>,
    /// Connections from before this many were made swallow their bytes.
    deaf_below: usize,
    connections: usize,
    bytes: usize,
    /// Cuts after a number of bytes below the bound.
    faults: Option<(fastrand::Rng, usize)>,
    refuses_bridges: bool,
    is_dropped: bool,
}

impl Relay {
    pub fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { target: Some(target), ..State::default() }));
        let relay = Self { address: listener.local_addr().unwrap(), state: state.clone() };
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                if state.lock().unwrap().is_dropped {
                    return;
                }
                join(near, &state);
            }
        });
        relay
    }

    /// Closes all connections, and each new one at once.
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.target = None;
        state.sockets.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    pub fn mend(&self, target: SocketAddr) {
        self.state.lock().unwrap().target = Some(target);
    }

    /// The present connections lose all bytes from here on, and stay open.
    pub fn deafen(&self) {
        let mut state = self.state.lock().unwrap();
        state.deaf_below = state.connections;
    }

    /// Each new connection is cut in the middle of whatever it carries. Later ones carry more, so
    /// that no burst is too long for all of them.
    pub fn cut_at_random(&self, seed: u64, bytes_max: usize) {
        self.state.lock().unwrap().faults = Some((fastrand::Rng::with_seed(seed), bytes_max));
    }

    /// Answers the protocol byte of `try_private` as a broker does that does not know it.
    pub fn refuse_bridges(&self) {
        self.state.lock().unwrap().refuses_bridges = true;
    }

    pub fn connections(&self) -> usize {
        self.state.lock().unwrap().connections
    }

    /// What it has read from both ends, whether it passed that on or not.
    pub fn bytes(&self) -> usize {
        self.state.lock().unwrap().bytes
    }
}

fn join(mut near: TcpStream, shared: &Arc<Mutex<State>>) -> Option<()> {
    let mut state = shared.lock().unwrap();
    let mut head = [0; 1024];
    if state.refuses_bridges && near.peek(&mut head).ok()? > 0 {
        let level = head.windows(4).position(|name| name == b"MQTT")? + 4;
        if head[level] & 0x80 != 0 {
            return near.read(&mut head).and_then(|_| near.write_all(&[0x20, 2, 0, 1])).ok();
        }
    }
    let far = TcpStream::connect(state.target?).ok()?;
    let number = state.connections;
    state.connections += 1;
    for (from, to) in [(&near, &far), (&far, &near)] {
        let (mut from, mut to, shared) =
            (from.try_clone().ok()?, to.try_clone().ok()?, shared.clone());
        let mut left = state
            .faults
            .as_mut()
            .map_or(usize::MAX, |(rng, most)| rng.usize(*most / 4..*most) + 100 * number);
        to.set_nodelay(true).ok()?;
        thread::spawn(move || {
            let mut buffer = [0; 16 << 10];
            let is_deaf = || number < shared.lock().unwrap().deaf_below;
            while let Ok(count @ 1..) = from.read(&mut buffer[..left.min(16 << 10)]) {
                left -= count;
                shared.lock().unwrap().bytes += count;
                if (!is_deaf() && to.write_all(&buffer[..count]).is_err()) || left == 0 {
                    break;
                }
            }
            if !is_deaf() {
                let _ = to.shutdown(Shutdown::Both);
            }
        });
    }
    state.sockets.extend([near, far]);
    Some(())
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut();
        self.state.lock().unwrap().is_dropped = true;
        let _ = TcpStream::connect(self.address);
    }
}
