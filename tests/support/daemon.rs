use super::{Client, Connect, wait_for};
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use tempfile::TempDir;

/// The broker's binary.
pub fn batonmq() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_batonmq"));
    command.env_remove("RUST_LOG");
    command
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
    /// In the order of its listeners.
    pub addresses: Vec<SocketAddr>,
    process: Option<Child>,
}

impl Daemon {
    /// An empty folder, for files that the broker needs before it starts.
    pub fn prepare() -> Self {
        Self { folder: TempDir::new().unwrap(), addresses: Vec::new(), process: None }
    }

    /// `config` is TOML.
    pub fn start(config: &str) -> Self {
        let mut daemon = Self::prepare();
        daemon.launch(config);
        daemon
    }

    /// Starts it, or starts it again on the same data.
    pub fn launch(&mut self, config: &str) {
        self.launch_with(batonmq(), config);
    }

    /// `command` runs the binary, perhaps with flags or through a wrapper.
    pub fn launch_with(&mut self, command: Command, config: &str) {
        if let Err(status) = self.try_launch(command, config) {
            panic!("the broker ended with {status}:\n{}", self.log());
        }
    }

    pub fn try_launch(&mut self, mut command: Command, config: &str) -> Result<(), ExitStatus> {
        assert!(self.process.is_none(), "it is still running");
        self.configure(config);
        let log = File::create(self.path("log")).unwrap();
        command.current_dir(self.folder.path()).args(["--config", "batonmq.toml"]).stderr(log);
        if !config.contains("[admin") && command.get_args().all(|argument| argument != "--admin") {
            command.args(["--admin", "off"]);
        }
        let mut process = command.spawn().unwrap();
        let started = wait_for("the broker to start", || match process.try_wait().unwrap() {
            Some(status) => Some(Err(status)),
            None => ["ready\n", "\"ready\""]
                .iter()
                .any(|end| self.log().contains(end))
                .then_some(Ok(())),
        });
        self.process = started.is_ok().then_some(process);
        let address =
            |line: &str| line.split_once("listening on ")?.1.split(['/', '"']).nth(2)?.parse().ok();
        self.addresses = self.log().lines().filter_map(address).collect();
        started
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

    /// A clean MQTT 5 client.
    #[track_caller]
    pub fn client(&self, client_id: &str) -> Client {
        self.connect(&Connect::new(5, client_id))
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

    /// The first line that has `text`.
    #[track_caller]
    pub fn await_log(&self, text: &str) -> String {
        wait_for(text, || self.log().lines().find(|line| line.contains(text)).map(String::from))
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("it is not running").id()
    }

    /// `name` is such as `TERM`.
    pub fn signal(&self, name: &str) {
        let line = format!("kill -s {name} {}", self.pid());
        assert!(Command::new("sh").args(["-c", &line]).status().unwrap().success());
    }

    pub fn await_exit(&mut self) -> ExitStatus {
        let process = self.process.as_mut().expect("it is not running");
        let status = wait_for("the broker to exit", || process.try_wait().unwrap());
        self.process = None;
        status
    }

    /// Sends SIGTERM, and expects it to exit with 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal("TERM");
        assert!(self.await_exit().success(), "{}", self.log());
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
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
