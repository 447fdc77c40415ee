//! The dynamic-security plugin's file, against the plugin itself.

use super::common::{ImportDir, admits, assert_has, login, may_publish};
use crate::support::{Client, Publish};
use fastrand::Rng;
use serde_json::{Value, json};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::{env, fs};

const USERS: [&str; 3] = ["ann", "bob", "cy"];
const TOPICS: [&str; 7] = ["a", "b", "a/a", "a/b", "b/a", "a/b/a", "$x/a"];
const FILTERS: [&str; 10] = ["#", "+", "a", "a/#", "a/+", "+/a", "a/b", "a/+/#", "b/#", "$x/#"];
const SHARED: [&str; 2] = ["$share/g/a/#", "$share/g/b"];

fn conf() -> String {
    let in_system = || {
        let folders = fs::read_dir("/usr/lib").unwrap().map(|entry| entry.unwrap().path());
        let mut candidates = folders.map(|folder| folder.join("mosquitto_dynamic_security.so"));
        candidates.find(|path| path.exists()).expect("the mosquitto package has the plugin")
    };
    crate::support::tools::program("mosquitto");
    let plugin = env::var_os("MOSQUITTO_PLUGIN").map_or_else(in_system, PathBuf::from);
    format!(
        "listener PORT 127.0.0.1\nallow_anonymous true\nplugin {}\nplugin_opt_config_file roles.json\n",
        plugin.display()
    )
}

/// The plugin's fields for the password `secret`.
fn client(dir: &ImportDir, user: &str) -> Value {
    dir.write_passwords("hashed", &[user]);
    let line = dir.text("hashed");
    let [_, "7", iterations, salt, digest] = line.trim().split('$').collect::<Vec<_>>()[..] else {
        panic!("{line}")
    };
    let iterations: u32 = iterations.parse().unwrap();
    json!({"username": user, "password": digest, "salt": salt, "iterations": iterations})
}

fn rule(kind: &str, topic: &str, allow: bool, priority: i32) -> Value {
    json!({"acltype": kind, "topic": topic, "allow": allow, "priority": priority})
}

fn generate(dir: &ImportDir, rng: &mut Rng) -> Value {
    let kinds =
        ["publishClientSend", "publishClientReceive", "subscribeLiteral", "subscribePattern"];
    let mut roles = vec![];
    for name in ["r1", "r2", "r3", "r4"] {
        let mut acls =
            vec![rule("subscribeLiteral", "$end", true, 9), rule(kinds[1], "$end", true, 9)];
        for kind in kinds {
            let mut filters = FILTERS;
            rng.shuffle(&mut filters);
            acls.extend(filters[..2].iter().map(|f| rule(kind, f, rng.u8(..3) > 0, rng.i32(0..2))));
        }
        acls.extend(rng.bool().then(|| rule(kinds[3], "$share/+/a/#", true, 0)));
        roles.push(json!({"rolename": name, "acls": acls}));
    }
    let feeding = ["#", "$x/#", "$end"].map(|topic| rule(kinds[0], topic, true, 0));
    roles.push(json!({"rolename": "feeding", "acls": feeding}));
    let mut some = |key: &str, names: &[&str], count| {
        let mut names = names.to_vec();
        rng.shuffle(&mut names);
        let ranked =
            names[..count].iter().map(|name| json!({key: name, "priority": rng.i32(-1..2)}));
        ranked.collect::<Value>()
    };
    let names = ["r1", "r2", "r3", "r4"];
    let groups = ["g2", "g1"].map(|name| {
        let roles = some("rolename", &names, 2);
        let clients = some("username", &USERS, 2);
        json!({"groupname": name, "roles": roles, "clients": clients})
    });
    let mut clients = ["ann", "bob", "cy", "feeder"].map(|user| client(dir, user));
    for (c, count) in clients.iter_mut().zip([1, 1, 2]) {
        c["roles"] = some("rolename", &names, count);
    }
    clients[3]["roles"] = json!([{"rolename": "feeding"}]);
    let defaults = json!({
        "publishClientSend": rng.bool(), "publishClientReceive": rng.bool(),
        "subscribe": rng.bool(), "unsubscribe": true,
    });
    json!({
        "defaultACLAccess": defaults, "clients": clients, "groups": groups, "roles": roles,
        "anonymousGroup": "g1",
    })
}

/// For each user: where it may publish, what it may subscribe to, and what then reaches it.
fn observe(address: SocketAddr) -> Vec<[Vec<String>; 3]> {
    let mut feeder = Client::connect(address, &login("feeder", Some("feeder")));
    let users = USERS.into_iter().map(Some).chain([None]);
    let observed = users.map(|user| {
        let mut client = Client::connect(address, &login("c", user));
        let written = TOPICS.into_iter().filter(|topic| may_publish(&mut client, topic));
        let written = written.map(String::from).collect();
        let granted = FILTERS.into_iter().chain(["$end"]).filter(|f| client.subscribe(f, 0) < 0x80);
        let mut granted: Vec<_> = granted.map(String::from).collect();
        for topic in TOPICS.into_iter().chain(["$end"]) {
            feeder.send(Publish::new(topic, "fed", 0).encode(5));
        }
        let heard = std::iter::from_fn(|| Some(client.next_publish()));
        let heard = heard.take_while(|message| message.topic != "$end");
        let mut heard: Vec<_> = heard.filter(|m| m.text() == "fed").map(|m| m.topic).collect();
        heard.dedup();
        granted
            .extend(SHARED.into_iter().filter(|f| client.subscribe(f, 0) < 0x80).map(String::from));
        [written, granted, heard]
    });
    observed.collect()
}

#[test]
fn roles_decide_as_the_plugin_does() {
    let mut allowed = [0; 3];
    for seed in 0..12 {
        let mut dir = ImportDir::new();
        let file = generate(&dir, &mut Rng::with_seed(seed));
        dir.write("roles.json", file.to_string());
        let mosquitto = dir.start_mosquitto(&conf());
        let version = if dir.text("mosquitto.log").contains("version 2.0") { "2.0" } else { "2.1" };
        dir.import(&["--mosquitto-version", version]);
        dir.launch();
        let before = observe(mosquitto.address());
        assert_eq!(observe(dir.address()), before, "seed {seed}: {file:#}");
        for (at, count) in allowed.iter_mut().enumerate() {
            *count += before.iter().map(|user| user[at].len()).sum::<usize>();
        }
    }
    assert!(allowed.iter().all(|count| (50..500).contains(count)), "{allowed:?} tests too little");
}

#[test]
fn logins_keep_their_client_ids_and_the_disabled_stay_out() {
    let mut dir = ImportDir::new();
    let [free, mut tied, mut disabled] = USERS.map(|user| client(&dir, user));
    (tied["clientid"], disabled["disabled"]) = (json!("pump"), json!(true));
    let clients = json!([free, tied, disabled, {"username": "passwordless"}]);
    let file = json!({"defaultACLAccess": {"unsubscribe": true}, "clients": clients});
    dir.write("roles.json", file.to_string());
    let mosquitto = dir.start_mosquitto(&conf());
    dir.import(&[]);
    dir.launch();
    let users = ["ann", "bob", "cy", "passwordless", "stranger"];
    let logins =
        users.into_iter().flat_map(|user| ["pump", "other"].map(|id| login(id, Some(user))));
    let logins: Vec<_> = logins.chain([login("pump", None).login("bob", "wrong")]).collect();
    let admitted = |at| logins.iter().map(|login| admits(at, login)).collect::<Vec<_>>();
    assert_eq!(admitted(dir.address()), [&[true; 3][..], &[false; 8]].concat());
    assert_eq!(admitted(dir.address()), admitted(mosquitto.address()));
    assert!(!dir.text("imported.roles.json").contains("salt"));
}

fn with_role(role: Value) -> ImportDir {
    let dir = ImportDir::with(conf().replace("PORT", "1883"));
    let clients = json!([{"username": "ann", "roles": [{"rolename": "r"}]}]);
    let file =
        json!({"defaultACLAccess": {"unsubscribe": true}, "clients": clients, "roles": [role]});
    dir.write("roles.json", file.to_string());
    dir
}

#[test]
fn what_2_1_adds_to_roles_holds() {
    let acls =
        [rule("publishClientSend", "own/%u/%c", true, 0), rule("subscribePattern", "#", true, 0)];
    let dir = with_role(json!({"rolename": "r", "allowwildcardsubs": false, "acls": acls}));
    assert_has(&dir.refusal(&[]), "pass --mosquitto-version 2.1");
    dir.import(&["--mosquitto-version", "2.1"]);
    let cases = [
        ("c publish own/ann/c", "allowed by the role \"r\""),
        ("c publish own/bob/c", "denied by defaultACLAccess"),
        ("c/d publish own/ann/c/d", "denied"),
        ("c subscribe a/b", "allowed"),
        ("c subscribe a/+", "denied by the role"),
        ("c subscribe $SYS/x", "denied"),
    ];
    for (question, answer) in cases {
        let words = format!("--config imported.toml acl explain --user ann --client-id {question}");
        assert_has(&dir.run(&words.split(' ').collect::<Vec<_>>()).report, answer);
    }
}

#[test]
fn a_restriction_that_cannot_be_kept_fails_the_import() {
    let acls = [rule("unsubscribePattern", "#", false, 0)];
    let error = with_role(json!({"rolename": "r", "acls": acls})).refusal(&[]);
    assert_has(&error, "a client can always unsubscribe");
    let error = with_role(json!({"rolename": "r", "AllowWildcardSubs": false})).refusal(&[]);
    assert_has(&error, "unknown field `AllowWildcardSubs`");
}

#[test]
fn acl_explain_takes_a_shared_filter_whole_as_the_broker_does() {
    let dir = ImportDir::new();
    let roles = r#"{"clients": [{"username": "ann", "roles": [{"rolename": "r"}]}],
        "roles": [{"rolename": "r", "acls": [
            {"acltype": "subscribeLiteral", "topic": "$share/g/a", "allow": true},
            {"acltype": "subscribeLiteral", "topic": "b", "allow": true}]}]}"#;
    dir.write("roles", roles);
    let allows = |filter| {
        let fixed =
            "acl explain --acl-file roles --acl-dialect dynamic_security --user ann subscribe";
        dir.run(&fixed.split(' ').chain([filter]).collect::<Vec<_>>()).succeeded
    };
    assert_eq!(["$share/g/a", "a", "$share/g/b", "b"].map(allows), [true, false, false, true]);
}
