//! A TCP relay that can cut, mute or corrupt the connections through it.

use super::wire;
use parking_lot::Mutex;
use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::ops::ControlFlow;
use std::sync::{Arc, Weak};
use std::thread;

/// Forwards connections to a server. Its own address stays the same when the server's changes.
pub struct Relay {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

/// Edits the bytes of one MQTT packet on its way to the client. `Break` closes the connection.
pub type PacketFilter = Box<dyn FnMut(&mut Vec<u8>) -> ControlFlow<()> + Send>;

#[derive(Default)]
struct State {
    target: Option<SocketAddr>,
    sockets: Vec<Weak<TcpStream>>,
    /// The connections with a lower number than this discard their bytes.
    blackholed_below: usize,
    connections: usize,
    bytes: usize,
    random_cuts: Option<RandomCuts>,
    new_filter: Option<Box<dyn Fn() -> PacketFilter + Send>>,
    refuses_bridges: bool,
    is_dropped: bool,
}

struct RandomCuts {
    rng: fastrand::Rng,
    bytes_max: usize,
}

/// One direction of one connection.
struct Pipe {
    from: Arc<TcpStream>,
    to: Arc<TcpStream>,
    connection: usize,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { target: Some(target), ..State::default() }));
        let relay = Self { address: listener.local_addr().unwrap(), state: state.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if state.lock().is_dropped {
                    return;
                }
                // A connection that cannot be forwarded is closed, which the client sees.
                let _ = forward(client, &state);
            }
        });
        relay
    }

    pub fn url(&self) -> String {
        format!("mqtt://{}", self.address)
    }

    /// Closes all connections, and from now on each new one at once.
    pub fn cut(&self) {
        let mut state = self.state.lock();
        state.target = None;
        for socket in state.sockets.drain(..).filter_map(|socket| socket.upgrade()) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Forwards new connections to `target`.
    pub fn restore(&self, target: SocketAddr) {
        self.state.lock().target = Some(target);
    }

    /// Makes the present connections discard all bytes from now on, and keeps them open.
    pub fn blackhole(&self) {
        let mut state = self.state.lock();
        state.blackholed_below = state.connections;
    }

    /// Cuts each new connection after a random number of bytes. Later connections carry more, so
    /// that no burst is too long for all of them.
    pub fn cut_at_random(&self, seed: u64, bytes_max: usize) {
        let rng = fastrand::Rng::with_seed(seed);
        self.state.lock().random_cuts = Some(RandomCuts { rng, bytes_max });
    }

    /// Gives each new connection a filter for the server's packets, which must all be short.
    pub fn filter_packets(&self, new_filter: impl Fn() -> PacketFilter + Send + 'static) {
        self.state.lock().new_filter = Some(Box::new(new_filter));
    }

    /// Refuses the protocol level of `try_private`, like a broker that does not know it.
    pub fn refuse_bridges(&self) {
        self.state.lock().refuses_bridges = true;
    }

    pub fn connections(&self) -> usize {
        self.state.lock().connections
    }

    /// Returns how many bytes it has read from both ends, whether it forwarded them or not.
    pub fn bytes(&self) -> usize {
        self.state.lock().bytes
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut();
        self.state.lock().is_dropped = true;
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}

/// Connects to the target, and starts a thread for each direction.
fn forward(mut client: TcpStream, shared: &Arc<Mutex<State>>) -> io::Result<()> {
    const UNACCEPTABLE_PROTOCOL_VERSION: [u8; 4] = [0x20, 2, 0, 1];
    let mut state = shared.lock();
    if state.refuses_bridges && is_bridge(&client)? {
        let _connect = client.read(&mut [0; 1024])?;
        return client.write_all(&UNACCEPTABLE_PROTOCOL_VERSION);
    }
    let Some(target) = state.target else { return Ok(()) };
    let server = Arc::new(TcpStream::connect(target)?);
    let client = Arc::new(client);
    let connection = state.connections;
    state.connections += 1;

    let filter = state.new_filter.as_ref().map(|new_filter| new_filter());
    for (from, to, filter) in [(&client, &server, None), (&server, &client, filter)] {
        to.set_nodelay(true)?;
        state.sockets.push(Arc::downgrade(to));
        let bytes_max = match &mut state.random_cuts {
            Some(cuts) => cuts.rng.usize(cuts.bytes_max / 4..cuts.bytes_max) + 100 * connection,
            None => usize::MAX,
        };
        let pipe = Pipe { from: from.clone(), to: to.clone(), connection, state: shared.clone() };
        thread::spawn(move || pipe.run(filter, bytes_max));
    }
    Ok(())
}

/// Returns whether the CONNECT that waits on `client` has the bridge bit in its protocol level.
fn is_bridge(client: &TcpStream) -> io::Result<bool> {
    let mut head = [0; 1024];
    client.peek(&mut head)?;
    Ok(head.windows(5).any(|bytes| bytes.starts_with(b"MQTT") && bytes[4] & 0x80 != 0))
}

impl Pipe {
    fn run(self, filter: Option<PacketFilter>, bytes_max: usize) {
        // An error ends the connection like the end of the stream does.
        let _ = match filter {
            Some(filter) => self.copy_packets(filter),
            None => self.copy_bytes(bytes_max),
        };
        if !self.is_blackholed() {
            let _ = self.to.shutdown(Shutdown::Both);
        }
    }

    fn copy_bytes(&self, bytes_max: usize) -> io::Result<()> {
        let mut from = (&*self.from).take(bytes_max as u64);
        let mut buffer = [0; 16 << 10];
        while let count @ 1.. = from.read(&mut buffer)? {
            self.pass_on(&buffer[..count])?;
        }
        Ok(())
    }

    fn copy_packets(&self, mut filter: PacketFilter) -> io::Result<()> {
        let mut from = BufReader::new(&*self.from);
        while let Some(mut packet) = wire::read_short_packet(&mut from)?
            && filter(&mut packet).is_continue()
        {
            self.pass_on(&packet)?;
        }
        Ok(())
    }

    fn pass_on(&self, bytes: &[u8]) -> io::Result<()> {
        self.state.lock().bytes += bytes.len();
        if self.is_blackholed() { Ok(()) } else { (&*self.to).write_all(bytes) }
    }

    fn is_blackholed(&self) -> bool {
        self.connection < self.state.lock().blackholed_below
    }
}
