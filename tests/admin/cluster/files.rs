//! `credentials.json` and `bans.json` on a cluster's node.

use super::*;
use std::fs;

fn names(api: &Api) -> Vec<String> {
    texts(&api.list("/credentials?limit=1000"), "name").into_iter().map(String::from).collect()
}

/// The texts of the files that were set aside.
fn refused(daemon: &Daemon) -> Vec<String> {
    let paths = fs::read_dir(daemon.data_dir()).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.to_string_lossy().contains(".refused-"));
    paths.map(|path| fs::read_to_string(path).unwrap()).collect()
}

#[test]
fn a_single_brokers_files_move_in_once_and_bring_back_nothing_that_was_deleted() {
    let nats = servers();
    let (mut a, alone) = start("");
    for name in ["ada", "bob"] {
        alone.expect(201, "POST /credentials", credential(name));
    }
    alone.expect(201, "POST /bans", json!({"kind": "user", "value": "eve"}));
    let backup = fs::read(a.data_dir().join("credentials.json")).unwrap();
    a.stop();
    let (b, api) = start(&settings(&nats, "b"));
    a.launch_with_admin(batonmq(), &settings(&nats, "a"));
    wait_for("the files to spread", || (login(&b, "eve", "").err() == Some(BANNED)).then_some(()));
    assert_eq!(names(&api), ["ada", "bob"]);
    login(&b, "bob", "word").unwrap();

    a.stop();
    await_states(&api, &["stood_in", "serving"]);
    api.expect(204, "DELETE /credentials/bob", "");
    api.expect(204, "DELETE /bans?kind=user&value=eve", "");
    api.expect(201, "POST /credentials", credential("eve"));
    a.launch_with_admin(batonmq(), &settings(&nats, "a"));
    assert_eq!(login(&a, "bob", "word").err(), Some(BAD_LOGIN));
    login(&a, "eve", "word").unwrap();
    assert_eq!(refused(&a), [""; 0]);

    let mut c = Daemon::prepare();
    fs::create_dir(c.data_dir()).unwrap();
    fs::write(c.data_dir().join("credentials.json"), &backup).unwrap();
    assert_eq!(names(&c.launch_with_admin(batonmq(), &settings(&nats, "c"))), ["ada", "eve"]);
    c.await_log("credential \"bob\" in");
    assert_eq!(refused(&c), [String::from_utf8(backup).unwrap()]);
}

#[test]
fn an_edit_of_a_file_goes_to_all_nodes_or_is_set_aside() {
    let nats = servers();
    let [(mut a, _), (_b, api)] = nodes(&nats, ["a", "b"]);
    let path = a.data_dir().join("credentials.json");
    let write = |list: Vec<Value>| {
        let text = format!("\u{feff}{:#}\n", json!({"version": 1, "credentials": list}));
        fs::write(&path, text.replace('\n', "\r\n")).unwrap();
    };
    let open = |name: &str, user: &str| json!({"name": name, "username": user});
    let await_rewrite = || {
        let is_its_own =
            || fs::read_to_string(&path).ok().filter(|text| text.contains("decoy_key"));
        wait_for("the node to write the file", is_its_own)
    };
    // More than one message holds.
    write((0..600).map(|n| open(&format!("n{n:03}"), &format!("u{n}"))).collect());
    wait_for("all to spread", || (names(&api).len() == 600).then_some(()));
    await_rewrite();
    write(vec![open("n000", "u1"), open("n001", "u0")]);
    wait_for("the removals to spread", || (names(&api).len() == 2).then_some(()));
    wait_for("the swap", || (api.get("/credentials/n000")["username"] == "u1").then_some(()));

    await_rewrite();
    fs::write(&path, "{ half").unwrap();
    a.await_log("the file is kept as");
    assert_eq!(refused(&a), ["{ half"]);
    assert!(await_rewrite().contains("n001"));
    fs::remove_file(&path).unwrap();
    assert!(await_rewrite().contains("n001"));

    a.stop();
    await_states(&api, &["stood_in", "serving"]);
    api.expect(200, "PATCH /credentials/n000", json!({"username": "theirs"}));
    api.expect(201, "POST /credentials", credential("taken"));
    write(vec![open("n000", "mine"), open("new", "new"), open("rival", "taken")]);
    let own = a.launch_with_admin(batonmq(), &settings(&nats, "a"));
    assert_eq!(names(&own), ["n000", "new", "taken"]);
    assert_eq!(own.get("/credentials/n000")["username"], "theirs");
    assert!(refused(&a).iter().any(|text| text.contains("mine") && text.contains("rival")));
    wait_for("the rest to spread", || (names(&api) == names(&own)).then_some(()));
}

#[test]
fn bans_hold_again_after_a_reload_without_their_file() {
    let nats = servers();
    let [(a, api)] = nodes(&nats, ["a"]);
    api.expect(201, "POST /bans", json!({"kind": "client_id", "value": "pump"}));
    let path = a.data_dir().join("bans.json");
    for _ in 0..3 {
        fs::remove_file(&path).unwrap();
        api.expect(200, "POST /reload", "");
        wait_for("the file", || path.exists().then_some(()));
        let connect = || Client::try_connect(a.address(), &Connect::new(5, "pump")).err();
        assert_eq!(wait_for("the ban to hold", connect), 0x8a);
    }
}
