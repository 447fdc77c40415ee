//! A real Mosquitto. `MOSQUITTO=PATH` selects another binary than the system's.

use super::{Process, Signal, tools, wait_for};
use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};
use tempfile::TempDir;

/// Mosquitto cannot pick a port itself, and another test may take the one that was picked for it.
const START_ATTEMPTS: usize = 5;

/// A Mosquitto process. Dropping it kills the process.
pub struct Mosquitto {
    /// The listeners, in the order of the `PORT` placeholders in the configuration.
    pub addresses: Vec<SocketAddr>,
    pub folder: PathBuf,
    process: Option<Process>,
    _own_folder: Option<TempDir>,
}

impl Mosquitto {
    /// Starts it in a new folder, with one anonymous listener that `config` follows.
    pub fn start(config: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let mut broker = Self::prepare(folder.path());
        broker._own_folder = Some(folder);
        broker.launch(config);
        broker
    }

    /// Starts it in `folder`. `config` is the whole file, in which each `PORT` becomes a free port.
    pub fn start_in(folder: &Path, config: &str) -> Self {
        let mut broker = Self::prepare(folder);
        broker.launch_with(command, config);
        broker
    }

    /// Returns a broker that will run in `folder`, and does not start it.
    pub fn prepare(folder: &Path) -> Self {
        Self { addresses: Vec::new(), folder: folder.into(), process: None, _own_folder: None }
    }

    /// Starts it as [`Self::start`] does, on the same data and a new port.
    pub fn launch(&mut self, config: &str) {
        let config = format!(
            "listener PORT 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\nlog_dest stderr\n\
             max_queued_messages 100000\n{config}\n"
        );
        self.launch_with(command, &config);
    }

    /// Starts it as [`Self::start_in`] does. `command` runs the binary, perhaps through a wrapper.
    pub fn launch_with(&mut self, command: impl Fn() -> Command, config: &str) {
        let has_started = (0..START_ATTEMPTS).any(|_| self.try_launch(command(), config));
        assert!(has_started, "Mosquitto does not start");
    }

    fn try_launch(&mut self, mut command: Command, config: &str) -> bool {
        let bind = |_| TcpListener::bind("127.0.0.1:0").unwrap();
        let sockets: Vec<_> = config.matches("PORT").map(bind).collect();
        self.addresses = sockets.into_iter().map(|socket| socket.local_addr().unwrap()).collect();
        // Started as root, it would otherwise become a user who cannot read the folder.
        let mut config = format!("user root\n{config}");
        for address in &self.addresses {
            config = config.replacen("PORT", &address.port().to_string(), 1);
        }
        fs::write(self.folder.join("mosquitto.conf"), config).unwrap();

        let log = File::create(self.folder.join("mosquitto.log")).unwrap();
        command.args(["-c", "mosquitto.conf"]).current_dir(&self.folder).stderr(log);
        let mut process = Process::spawn(&mut command);
        let is_running = wait_for("Mosquitto to start", || match process.exit_status() {
            Some(_) => Some(false),
            None => self.is_ready().then_some(true),
        });
        self.process = is_running.then_some(process);
        is_running
    }

    fn is_ready(&self) -> bool {
        let log = self.log();
        // Early releases of 1.6 do not log that they run.
        let is_old = log.contains("version 1.6") && log.contains("Opening");
        let accepts = |address| TcpStream::connect(address).is_ok();
        log.contains(" running") || (is_old && self.addresses.iter().all(accepts))
    }

    pub fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    #[allow(dead_code, reason = "only a benchmark uses it")]
    pub fn pid(&self) -> u32 {
        self.process().pid()
    }

    pub fn log(&self) -> String {
        let log = fs::read(self.folder.join("mosquitto.log")).unwrap_or_default();
        String::from_utf8_lossy(&log).into_owned()
    }

    /// Makes it write its database, and waits for the file.
    pub fn save(&self) {
        let database = self.folder.join("mosquitto.db");
        let _ = fs::remove_file(&database);
        self.process().signal(Signal::USR1);
        wait_for("mosquitto.db", || database.exists().then_some(()));
    }

    /// Sends SIGTERM, on which it saves its state, and expects it to exit with 0.
    pub fn stop(mut self) {
        let mut process = self.process.take().expect("it is not running");
        process.signal(Signal::TERM);
        assert!(process.await_exit().success());
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) {
        self.process = None;
    }

    fn process(&self) -> &Process {
        self.process.as_ref().expect("it is not running")
    }
}

impl Drop for Mosquitto {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("Mosquitto's log:\n{}", self.log());
        }
    }
}

fn command() -> Command {
    env::var_os("MOSQUITTO").map_or_else(|| tools::program("mosquitto"), Command::new)
}
