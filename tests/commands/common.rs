use crate::support::{Client, Connect, Daemon, batonmq};
use serde_json::Value;
use std::ops::{Deref, DerefMut};
use std::process::{Command, Output};

/// A daemon with an admin port.
pub struct Broker {
    daemon: Daemon,
    pub url: String,
}

impl Broker {
    pub fn start(config: &str) -> Self {
        Self::launch(Daemon::prepare(), config)
    }

    pub fn launch(mut daemon: Daemon, config: &str) -> Self {
        let url = daemon.launch_with_admin(batonmq(), config).url;
        Self { daemon, url }
    }

    pub fn token(&self) -> String {
        self.api().token
    }

    /// Returns a command with this daemon's data folder, and no address.
    pub fn bare_command(&self, words: &[&str]) -> Command {
        let mut command = batonmq();
        command.env_remove("BATONMQ_TOKEN").args(words).arg("--data-dir").arg(self.data_dir());
        command
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = self.bare_command(words);
        command.args(["--admin", &self.url]);
        command
    }

    #[track_caller]
    pub fn run(&self, words: &[&str]) -> String {
        succeed(&mut self.command(words))
    }

    #[track_caller]
    pub fn json(&self, words: &[&str]) -> Value {
        serde_json::from_str(&succeed(self.command(words).arg("--json"))).unwrap()
    }

    /// Returns one field of each item of a list, sorted.
    #[track_caller]
    pub fn column(&self, words: &[&str], field: &str) -> Vec<String> {
        let list = self.json(words);
        let cell = |item: &Value| item[field].as_str().unwrap().to_owned();
        let mut cells: Vec<_> = list.as_array().unwrap().iter().map(cell).collect();
        cells.sort();
        cells
    }

    #[track_caller]
    pub fn refuse(&self, words: &[&str]) -> String {
        fail(&mut self.command(words))
    }

    /// Two devices take one id from each other, often enough to flap. The last stays.
    pub fn share_id(&self, id: &str) -> Client {
        let mut holder = self.client(id);
        for user in ["east", "west"].repeat(10) {
            holder = self.connect(&Connect::new(5, id).login(user, "word"));
        }
        holder
    }
}

/// Expects exit code 0, and returns the standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(status.success(), "{command:?} ended with {status}:\n{stdout}{stderr}");
    stdout
}

/// Expects exit code 1, and returns the standard error.
#[track_caller]
pub fn fail(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

/// Expects each part, in this order. A run of spaces counts as one.
#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    let squeezed = text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    let mut rest = squeezed.as_str();
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else { panic!("no {part:?} in:\n{text}") };
        rest = after;
    }
}

impl Deref for Broker {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.daemon
    }
}

impl DerefMut for Broker {
    fn deref_mut(&mut self) -> &mut Daemon {
        &mut self.daemon
    }
}
