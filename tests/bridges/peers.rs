//! A link that can be cut, a Mosquitto that can be killed, and a broker played by hand. tests/client
//! uses them too.

#![allow(dead_code, reason = "each test program uses a part")]

use crate::support::tools::program;
use crate::support::{Client, Connect, PATIENCE, wait_for};
use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread;
use tempfile::TempDir;

/// Passes connections on to a broker. Its address stays when the broker's changes.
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

/// It is killed when this is dropped.
pub struct Mosquitto {
    pub address: SocketAddr,
    pub folder: TempDir,
    process: Option<Child>,
}

impl Mosquitto {
    /// `config` follows its one listener.
    pub fn start(config: &str) -> Self {
        let folder = TempDir::new().unwrap();
        // Started as root, it goes on as another user.
        fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
        let mut broker = Self { address: ([127, 0, 0, 1], 0).into(), folder, process: None };
        broker.launch(config);
        broker
    }

    /// On a new port. It cannot pick one itself, and another test may take the one picked for it.
    pub fn launch(&mut self, config: &str) {
        assert!((0..5).any(|_| self.try_launch(config)), "{}", self.log());
    }

    fn try_launch(&mut self, config: &str) -> bool {
        self.address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let config = format!(
            "listener {} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\nlog_dest stderr\n\
             max_queued_messages 100000\n{config}\n",
            self.address.port()
        );
        let folder = self.folder.path();
        fs::write(folder.join("mosquitto.conf"), config).unwrap();
        let mut command = program("mosquitto");
        command.current_dir(folder).args(["-c", "mosquitto.conf"]);
        let mut process =
            command.stderr(File::create(folder.join("log")).unwrap()).spawn().unwrap();
        let running = wait_for("mosquitto to start", || {
            let ended = process.try_wait().unwrap().is_some();
            (ended || self.log().contains(" running")).then_some(!ended)
        });
        self.process = Some(process);
        running
    }

    #[track_caller]
    pub fn client(&self, client_id: &str) -> Client {
        Client::connect(self.address, &Connect::new(5, client_id))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// Returns once it has written its database.
    pub fn save(&self) {
        let database = self.folder.path().join("mosquitto.db");
        let _ = fs::remove_file(&database);
        signal(self.process.as_ref().unwrap().id(), "USR1");
        wait_for("mosquitto.db", || database.exists().then_some(()));
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

pub fn signal(pid: u32, name: &str) {
    let line = format!("kill -s {name} {pid}");
    assert!(Command::new("sh").args(["-c", &line]).status().unwrap().success());
}

impl Drop for Mosquitto {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("Mosquitto's log:\n{}", self.log());
        }
    }
}

/// One connection of a broker that the test plays itself.
pub struct Hand(TcpStream);

impl Hand {
    pub fn listen() -> (TcpListener, SocketAddr) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        (listener, address)
    }

    /// Admits the next client, in the version that it speaks.
    #[track_caller]
    pub fn accept(listener: &TcpListener, session_present: bool) -> Self {
        let socket = wait_for("a connection", || listener.accept().ok()).0;
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        let mut hand = Self(socket);
        let is_v5 = hand.expect(0x10)[6] == 5;
        let length = 2 + u8::from(is_v5);
        hand.send(&[0x20, length, session_present.into(), 0, 0][..2 + usize::from(length)]);
        hand
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).unwrap();
    }

    /// A packet's first byte and its body, or `None` at the end.
    pub fn next(&mut self) -> Option<(u8, Vec<u8>)> {
        let mut head = [0; 2];
        if self.0.read(&mut head[..1]).unwrap() == 0 {
            return None;
        }
        self.0.read_exact(&mut head[1..]).unwrap();
        assert!(head[1] < 128, "only short packets are read");
        let mut body = vec![0; head[1].into()];
        self.0.read_exact(&mut body).unwrap();
        Some((head[0], body))
    }

    #[track_caller]
    pub fn expect(&mut self, first: u8) -> Vec<u8> {
        let (came, body) = self.next().expect("it closed the connection");
        assert_eq!(came, first, "{body:?}");
        body
    }

    /// Answers a SUBSCRIBE of MQTT 3.1.1, and returns it.
    #[track_caller]
    pub fn grant(&mut self) -> Vec<u8> {
        let body = self.expect(0x82);
        self.send([0x90, 3, body[0], body[1], body[body.len() - 1]]);
        body
    }

    /// Sends `packet` over and over and reads nothing, until the other end gives up.
    #[track_caller]
    pub fn flood(mut self, packet: &[u8]) {
        let batch = packet.repeat((64 << 10) / packet.len());
        let error = (0..1024).find_map(|_| self.0.write_all(&batch).err());
        assert_ne!(error.expect("it took 64 MiB").kind(), std::io::ErrorKind::WouldBlock);
    }
}
