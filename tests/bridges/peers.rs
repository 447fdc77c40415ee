//! A Mosquitto that can be killed, and a broker played by hand. tests/client uses them too.

use crate::support::tools::program;
use crate::support::{PATIENCE, wait_for};
use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command};
use std::thread;
use tempfile::TempDir;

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
