//! batonmq and a real Mosquitto 2.0 read the same generated ACL files, and must decide alike.
//! `ACL_SEED=7` replays one file.

use crate::support::{Client, Connect, Daemon, Mosquitto, Publish, batonmq, tools};
use fastrand::Rng;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::{env, iter};
use tempfile::TempDir;

const SEEDS: u64 = 16;
const PASSWORD: &str = "secret";
/// Publishes what the others may or may not receive.
const FEEDER: &str = "feeder";
/// Has no section in any file.
const STRANGER: &str = "stranger";
const USERS: [&str; 6] = ["ann", "bob", "a b", "+", "b#", "a/b"];
const CLIENT_IDS: [&str; 10] = ["a", "b", "c1", "c2", "ann", "a b", "é", "+", "#", "b/a"];
/// Ends a client's deliveries. No generated rule can match it.
const MARKER: &str = "$marker";
const MOSQUITTO_CONFIG: &str = "listener PORT 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n\
    password_file passwords\nacl_file acl\nlog_dest stderr\n";

struct Case {
    acl: String,
    clients: Vec<Who>,
    topics: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug)]
struct Who {
    client_id: &'static str,
    user: Option<&'static str>,
    shares: bool,
}

/// What one client turned out to be allowed.
#[derive(Debug, Default, PartialEq)]
struct Allowed {
    publish: BTreeSet<String>,
    subscribe: BTreeSet<String>,
    receive: BTreeSet<String>,
}

#[test]
fn decisions_match_mosquittos() {
    let folder = TempDir::new().unwrap();
    let acl = folder.path().join("acl");
    let passwords = folder.path().join("passwords");
    write_passwords(&passwords);
    let chosen = env::var("ACL_SEED").ok().map(|seed| seed.parse::<u64>().unwrap());
    let mut allowed = 0;
    let mut asked = 0;
    for seed in chosen.map_or(0..SEEDS, |seed| seed..seed + 1) {
        let case = Case::generate(&mut Rng::with_seed(seed));
        fs::write(&acl, &case.acl).unwrap();
        let theirs = case.observe(Mosquitto::start_in(folder.path(), MOSQUITTO_CONFIG).address());
        let ours = observe_batonmq(&case, &acl, &passwords);
        for ((who, ours), theirs) in case.clients.iter().zip(ours).zip(theirs) {
            let context = format!("seed {seed}, {who:?}, with this file:\n{}", case.acl);
            if who.holds('/') {
                // Mosquitto 2.0 lets such a name reach into another client's part of a pattern.
                assert!(ours.publish.is_subset(&theirs.publish), "{ours:?} {theirs:?} {context}");
                assert!(ours.receive.is_subset(&theirs.receive), "{ours:?} {theirs:?} {context}");
                assert_eq!(ours.subscribe, theirs.subscribe, "{context}");
            } else {
                assert_eq!(ours, theirs, "{context}");
            }
            allowed += ours.publish.len() + ours.receive.len();
            asked += 2 * case.topics.len();
        }
    }
    let telling = (asked / 10..asked * 9 / 10).contains(&allowed);
    assert!(telling || chosen.is_some(), "{allowed} of {asked} allowed: the files test too little");
}

fn observe_batonmq(case: &Case, acl: &Path, passwords: &Path) -> Vec<Allowed> {
    let mut daemon = Daemon::prepare();
    let mut command = batonmq();
    command.arg("--acl-file").arg(acl).arg("--password-file").arg(passwords);
    command.arg("--allow-anonymous");
    daemon.launch_with(command, "");
    case.observe(daemon.address())
}

impl Case {
    fn generate(rng: &mut Rng) -> Self {
        let clients: Vec<_> = CLIENT_IDS.iter().map(|id| Who::generate(id, rng)).collect();
        let mut acl = format!("# generated\ntopic read {MARKER}\n");
        let mut topics = BTreeSet::from(["$SYS/a", "$SYSTEM", "$shared/a"].map(String::from));
        let has_patterns = rng.u8(..8) > 0;
        for _ in 0..rng.usize(15..40) {
            if rng.u8(..5) == 0 {
                acl += &format!("\nuser {}\n", pick(&USERS, rng));
            }
            let keyword = if has_patterns && rng.u8(..3) == 0 { "pattern" } else { "topic" };
            let filter = generate_filter(rng);
            // Without an access word, a filter's first word would be taken for one.
            let words = ["", "read ", "write ", "readwrite ", "readwrite  ", "deny "];
            let access = pick(&words[usize::from(filter.contains(' '))..], rng);
            acl += &format!("{keyword} {access}{filter}\n");
            topics.extend((0..3).map(|_| topic_near(&filter, pick(&clients, rng), rng)));
        }
        topics.remove("");
        for user in USERS {
            acl += &format!("user {user}\ntopic read {MARKER}\n");
        }
        acl += &format!("user {FEEDER}\ntopic #\ntopic $x/#\ntopic $SYSTEM\ntopic $shared/#\n");
        acl += &format!("topic {MARKER}\n");
        // The stranger can get its marker only from a pattern.
        let clients = clients.into_iter().filter(|who| has_patterns || who.user != Some(STRANGER));
        if has_patterns {
            acl += &format!("pattern read {MARKER}\n");
        }
        Self { acl, clients: clients.collect(), topics }
    }

    fn observe(&self, address: SocketAddr) -> Vec<Allowed> {
        let login = |who: &Who| (Client::connect(address, &who.connect()), Allowed::default());
        let mut clients: Vec<_> = self.clients.iter().map(login).collect();
        for (client, allowed) in &mut clients {
            let accepted = |topic: &&String| client.publish(Publish::new(topic, "", 1)) < 0x80;
            allowed.publish = self.topics.iter().filter(accepted).cloned().collect();
        }
        for (at, (client, allowed)) in clients.iter_mut().enumerate() {
            let share =
                if self.clients[at].shares { format!("$share/{at}/") } else { String::new() };
            let filters = [format!("{share}#"), "$x/#".into(), "$shared/#".into(), MARKER.into()];
            allowed.subscribe =
                filters.into_iter().filter(|f| client.subscribe(f, 0) < 0x80).collect();
        }
        let mut feeder = Client::connect(address, &Connect::new(5, FEEDER).login(FEEDER, PASSWORD));
        for topic in self.topics.iter().map(String::as_str).chain([MARKER]) {
            feeder.publish(Publish::new(topic, "fed", 1));
        }
        let drain = |(mut client, allowed): (Client, Allowed)| {
            // A client's own trial may still have been on its way when the others subscribed.
            let fed = iter::repeat_with(|| client.receive()).filter(|it| it.text() == "fed");
            let receive = fed.map(|it| it.topic).take_while(|topic| topic != MARKER).collect();
            Allowed { receive, ..allowed }
        };
        clients.into_iter().map(drain).collect()
    }
}

impl Who {
    fn generate(client_id: &'static str, rng: &mut Rng) -> Self {
        let user = match rng.u8(..6) {
            0 | 1 => None,
            2 if !client_id.contains(['+', '#']) => Some(STRANGER),
            _ => Some(pick(&USERS, rng)),
        };
        Self { client_id, user, shares: rng.u8(..4) == 0 }
    }

    fn holds(&self, character: char) -> bool {
        self.client_id.contains(character) || self.user.is_some_and(|user| user.contains(character))
    }

    fn connect(&self) -> Connect {
        let connect = Connect::new(5, self.client_id);
        match self.user {
            Some(user) => connect.login(user, PASSWORD),
            None => connect,
        }
    }
}

fn generate_filter(rng: &mut Rng) -> String {
    let choices = ["a", "b", "a b", "", "+", "+", "+", "%c", "%u", "x%c", "%u-%c"];
    let mut levels: Vec<_> = (0..rng.usize(..3)).map(|_| pick(&choices, rng)).collect();
    if rng.u8(..8) == 0 {
        levels.insert(0, "$x");
    }
    if levels.concat().is_empty() || rng.bool() {
        levels.push("#");
    }
    levels.join("/")
}

/// A topic that the filter matches for this client, or only just misses.
fn topic_near(filter: &str, who: Who, rng: &mut Rng) -> String {
    let mut topic = filter.to_owned();
    if rng.u8(..6) > 0 {
        topic = topic.replace("%c", who.client_id).replace("%u", who.user.unwrap_or(""));
    }
    topic = topic.replace("/#", pick(&["", "/", "/a", "/b/a"], rng));
    topic = topic.replace(['+', '#'], pick(&["a", "b", "c1", ""], rng));
    topic + pick(&["", "", "", "", "/a", "a"], rng)
}

fn pick<T: Copy>(choices: &[T], rng: &mut Rng) -> T {
    choices[rng.usize(..choices.len())]
}

fn write_passwords(path: &Path) {
    File::create(path).unwrap();
    for user in USERS.into_iter().chain([FEEDER, STRANGER]) {
        let mut command = tools::program("mosquitto_passwd");
        let output = command.arg("-b").arg(path).args([user, PASSWORD]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}
