//! The broker's binary as a child process.

use super::{Api, Client, Connect, Process, Signal, wait_for};
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use tempfile::TempDir;

/// Returns a command that runs the broker's binary.
pub fn batonmq() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_batonmq"));
    command.env_remove("RUST_LOG");
    command
}

/// Returns a command that runs the shell line `prelude`, and then the binary in the same process.
pub fn after_shell(prelude: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.env_remove("RUST_LOG").args(["-c", &format!("{prelude}; exec \"$0\" \"$@\"")]);
    shell.arg(batonmq().get_program());
    shell
}

/// Returns the address in a log line that announces a listener.
pub fn listener_address(line: &str) -> Option<SocketAddr> {
    line.split_once("listening on ")?.1.split(['/', '"']).nth(2)?.parse().ok()
}

/// Runs a command of the binary in the daemon's folder, and expects it to succeed.
#[track_caller]
pub fn run(daemon: &Daemon, line: &str) {
    let output = batonmq().current_dir(daemon.path("")).args(line.split_whitespace()).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
}

/// A broker process in a folder of its own, with three shards and a free port unless its
/// configuration says otherwise. It is killed when this is dropped.
pub struct Daemon {
    pub folder: TempDir,
    /// The addresses of its listeners, in their order.
    pub addresses: Vec<SocketAddr>,
    process: Option<Process>,
}

impl Daemon {
    /// Creates an empty folder, for files that the broker needs before it starts.
    pub fn prepare() -> Self {
        Self { folder: TempDir::new().unwrap(), addresses: Vec::new(), process: None }
    }

    /// Starts a broker in a new folder. `config` is TOML.
    pub fn start(config: &str) -> Self {
        let mut daemon = Self::prepare();
        daemon.launch(config);
        daemon
    }

    /// Starts it, or starts it again on the same data.
    pub fn launch(&mut self, config: &str) {
        self.launch_with(batonmq(), config);
    }

    /// Starts it with `command`, which runs the binary, perhaps with flags or through a wrapper.
    pub fn launch_with(&mut self, command: Command, config: &str) {
        if let Err(status) = self.try_launch(command, config) {
            panic!("the broker ended with {status}:\n{}", self.log());
        }
    }

    /// Starts it with an admin port, and returns a client for that port.
    pub fn launch_with_admin(&mut self, mut command: Command, config: &str) -> Api {
        command.args(["--admin", "127.0.0.1:0"]);
        self.launch_with(command, config);
        self.api()
    }

    /// Returns the exit status if the broker ends before it is ready.
    pub fn try_launch(&mut self, mut command: Command, config: &str) -> Result<(), ExitStatus> {
        self.configure(config);
        command.args(["--config", "batonmq.toml"]);
        if !config.contains("[admin") && command.get_args().all(|argument| argument != "--admin") {
            command.args(["--admin", "off"]);
        }
        self.spawn(command)
    }

    /// Runs `command` in the folder with no further arguments, and waits until the broker is ready.
    pub fn spawn(&mut self, mut command: Command) -> Result<(), ExitStatus> {
        assert!(self.process.is_none(), "it is still running");
        let log = File::create(self.path("log")).unwrap();
        let mut process = Process::spawn(command.current_dir(self.folder.path()).stderr(log));
        let started = wait_for("the broker to start", || match process.exit_status() {
            Some(status) => Some(Err(status)),
            None => self.is_ready().then_some(Ok(())),
        });
        self.process = started.is_ok().then_some(process);
        self.addresses = self.log().lines().filter_map(listener_address).collect();
        started
    }

    fn is_ready(&self) -> bool {
        let log = self.log();
        log.contains("ready\n") || log.contains("\"ready\"")
    }

    /// Writes the file that it reads at a start and at a reload.
    pub fn configure(&self, config: &str) {
        let threads = if config.contains("threads =") { "" } else { "threads = 3\n" };
        let listener = "\n[[listener]]\nurl = \"mqtt://127.0.0.1:0\"\n";
        let listener = if config.contains("[[listener]]") { "" } else { listener };
        fs::write(self.path("batonmq.toml"), [threads, config, listener].concat()).unwrap();
    }

    pub fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    #[track_caller]
    pub fn connect(&self, connect: &Connect) -> Client {
        Client::connect(self.address(), connect)
    }

    /// Connects an MQTT 5 client with a clean session.
    #[track_caller]
    pub fn client(&self, client_id: &str) -> Client {
        self.connect(&Connect::new(5, client_id))
    }

    /// Returns a client for its admin port.
    pub fn api(&self) -> Api {
        Api::of(&self.data_dir())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path("batonmq-data")
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("log")).unwrap()).into_owned()
    }

    /// Waits for a log line that contains `text`, and returns the first.
    #[track_caller]
    pub fn await_log(&self, text: &str) -> String {
        wait_for(text, || self.log().lines().find(|line| line.contains(text)).map(String::from))
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("it is not running").pid()
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().expect("it is not running").signal(signal);
    }

    pub fn await_exit(&mut self) -> ExitStatus {
        self.process.take().expect("it is not running").await_exit()
    }

    /// Sends SIGTERM, and expects it to exit with 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.await_exit().success(), "{}", self.log());
    }

    /// Sends SIGKILL, and waits for the process to end.
    pub fn kill(&mut self) {
        self.process = None;
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() && self.path("log").exists() {
            eprintln!("the broker's log:\n{}", self.log());
        }
    }
}
