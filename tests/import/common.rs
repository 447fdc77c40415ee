use crate::support::{Client, Connect, Daemon, Mosquitto, Packet, Publish, batonmq, tools};
use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::ops;
use std::path::{Path, PathBuf};

/// A folder with an old broker's files, in which batonmq imports them and then runs.
pub struct ImportDir(pub Daemon);

/// What an import printed.
pub struct Outcome {
    pub succeeded: bool,
    pub report: String,
    pub errors: String,
}

pub fn fixture(name: &str) -> Vec<u8> {
    fs::read(tools::repository("tests/fixtures/import").join(name)).unwrap()
}

impl ImportDir {
    pub fn new() -> Self {
        Self(Daemon::prepare())
    }

    pub fn with(conf: impl AsRef<[u8]>) -> Self {
        let dir = Self::new();
        dir.write("mosquitto.conf", conf);
        dir
    }

    /// For a `mosquitto.db` that no Mosquitto is going to load.
    pub fn with_database(bytes: impl AsRef<[u8]>) -> Self {
        let dir = Self::with("listener 1883 127.0.0.1\nallow_anonymous true\npersistence true\n");
        dir.write("mosquitto.db", bytes);
        dir
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Each user's password is `secret`.
    pub fn write_passwords(&self, name: &str, users: &[&str]) {
        self.write(name, users.iter().flat_map(|user| [user, ":secret\n"]).collect::<String>());
        let hashed = tools::program("mosquitto_passwd").arg("-U").arg(self.path(name)).status();
        assert!(hashed.unwrap().success());
    }

    /// Each `PORT` in `conf` becomes a free one.
    pub fn start_mosquitto(&self, conf: &str) -> Mosquitto {
        Mosquitto::start_in(self.folder.path(), conf)
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn run(&self, arguments: &[&str]) -> Outcome {
        let output = batonmq().args(arguments).current_dir(self.folder.path()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
        let succeeded = output.status.success();
        Outcome { succeeded, report: text(output.stdout), errors: text(output.stderr) }
    }

    pub fn try_import(&self, flags: &[&str]) -> Outcome {
        let fixed = "import mosquitto mosquitto.conf --out imported.toml --data-dir new/data";
        self.run(&fixed.split(' ').chain(flags.iter().copied()).collect::<Vec<_>>())
    }

    /// Returns the report.
    #[track_caller]
    pub fn import(&self, flags: &[&str]) -> String {
        let outcome = self.try_import(flags);
        assert!(outcome.succeeded, "{}{}", outcome.report, outcome.errors);
        outcome.report
    }

    /// Expects the import to fail and to change nothing, and returns its error.
    #[track_caller]
    pub fn refusal(&self, flags: &[&str]) -> String {
        let before = self.contents();
        let outcome = self.try_import(flags);
        assert!(!outcome.succeeded, "{}", outcome.report);
        assert!(self.contents() == before, "it left {:?}", self.contents().keys());
        outcome.errors
    }

    pub fn settings(&self) -> toml::Table {
        self.text("imported.toml").parse().unwrap()
    }

    /// Returns the listeners' URLs. It leaves out IPv6, since a machine may have none.
    pub fn urls(&self) -> Vec<String> {
        let settings = self.settings();
        let urls =
            settings["listener"].as_array().unwrap().iter().map(|l| l["url"].as_str().unwrap());
        urls.filter(|url| !url.contains('[')).map(String::from).collect()
    }

    /// Starts batonmq on what was imported, with each listener moved to a free port of loopback.
    pub fn launch(&mut self) {
        let address = regex::Regex::new(r#"(?m)^(url = "\w+://)[^/"]+"#).unwrap();
        let config = self.text("imported.toml");
        self.0.launch(&address.replace_all(&config, "${1}127.0.0.1:0"));
    }

    /// Returns every file and folder, with its contents.
    pub fn contents(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        fn walk(folder: &Path, found: &mut BTreeMap<PathBuf, Vec<u8>>) {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    walk(&path, found);
                }
                found.insert(path.clone(), fs::read(path).unwrap_or_default());
            }
        }
        let mut found = BTreeMap::new();
        walk(self.folder.path(), &mut found);
        found
    }
}

impl ops::Deref for ImportDir {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.0
    }
}

pub fn login(client_id: &str, user: Option<&str>) -> Connect {
    let connect = Connect::new(5, client_id);
    match user {
        Some(user) => connect.login(user, "secret"),
        None => connect,
    }
}

pub fn admits(address: SocketAddr, connect: &Connect) -> bool {
    let mut client = Client::open(address, connect.version);
    client.send(connect.encode());
    matches!(client.try_next(), Some(Packet::ConnAck { code: 0, .. }))
}

pub fn may_publish(client: &mut Client, topic: &str) -> bool {
    client.publish(Publish::new(topic, "x", 1)) < 0x80
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
