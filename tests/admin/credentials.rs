use super::common::*;

fn credential(name: &str) -> Value {
    json!({"name": name, "username": name, "password": "first-secret"})
}

#[test]
fn credentials_are_added_listed_and_checked_and_no_secret_is_shown() {
    let (daemon, api) = start("");
    for name in ["bob", "a/nn"] {
        assert_eq!(api.expect(201, "POST /credentials", credential(name))["has_password"], true);
    }
    api.expect(409, "POST /credentials", credential("bob"));
    api.expect(422, "POST /credentials", json!({"name": "eve", "username": "eve"}));
    api.expect(409, "PATCH /credentials/bob", json!({"username": "a/nn"}));
    api.expect(404, "PATCH /credentials/eve", json!({}));
    for change in [
        json!({"pasword": null}),
        json!({"password": ""}),
        json!({"username": null}),
        json!({"rules": {"publish": [{"regex": "("}]}}),
    ] {
        api.expect(422, "PATCH /credentials/bob", change);
    }
    let all = api.list("/credentials?limit=1");
    assert_eq!(texts(&all, "name"), ["a/nn", "bob"]);
    assert_eq!(api.list("/credentials?search=ob"), all[1..]);
    assert_eq!(api.get("/credentials/a%2Fnn"), all[0]);
    let shown = json!(all).to_string() + &daemon.log();
    assert!(!shown.contains("first-secret") && !shown.contains("SCRAM"));
    assert_eq!(connack_code(&daemon, &Connect::new(5, "c").login("bob", "first-secret")), 0);
}

#[test]
fn connected_clients_meet_a_change_before_it_is_answered() {
    let (daemon, api) = start("");
    let [mut ann, mut bob, mut cat] = ["ann", "bob", "cat"].map(|name| {
        api.expect(201, "POST /credentials", credential(name));
        daemon.connect(&Connect::new(5, name).login(name, "first-secret"))
    });
    assert!(may_publish(&mut ann, "b"));
    let rules = json!({"rules": {"publish": [{"filter": "a"}], "subscribe": []}});
    api.expect(200, "PATCH /credentials/ann", rules);
    assert_eq!(["b", "a"].map(|topic| may_publish(&mut ann, topic)), [false, true]);
    api.expect(
        200,
        "PATCH /credentials/ann",
        json!({"rules": null, "limits": null, "class": null}),
    );
    assert!(may_publish(&mut ann, "b"));

    api.expect(200, "PATCH /credentials/bob", json!({"password": "second-secret"}));
    api.expect(204, "DELETE /credentials/cat", "");
    assert_eq!([bob.await_close(), cat.await_close()], [Some(NOT_AUTHORIZED); 2]);
    assert_eq!(api.await_entries("cat", "disconnected", 1)[0]["reason"], "revoked");
    assert_eq!(connack_code(&daemon, &Connect::new(5, "bob").login("bob", "second-secret")), 0);
    ann.ping();
}

#[test]
fn the_first_credential_closes_each_listener_that_was_open() {
    let mut daemon = Daemon::prepare();
    run(&daemon, "passwd -c -b passwords bob own");
    let listener = "[[listener]]\nurl = 'mqtt://127.0.0.1:0'\n";
    let api = daemon.launch_with_admin(batonmq(), &[listener, listener, PASSWORDS].concat());
    let mut anonymous = daemon.client("anonymous");
    let mut bob = Client::connect(daemon.addresses[1], &Connect::new(5, "bob").login("bob", "own"));
    api.expect(201, "POST /credentials", credential("ann"));
    assert_eq!(connack_code(&daemon, &Connect::new(5, "another")), NOT_AUTHORIZED);
    assert_eq!(anonymous.await_close(), Some(NOT_AUTHORIZED));
    assert_eq!(connack_code(&daemon, &Connect::new(5, "ann").login("ann", "first-secret")), 0);
    bob.ping();
}

#[test]
fn a_credential_that_no_listener_would_ask_for_is_refused() {
    let mut daemon = Daemon::prepare();
    run(&daemon, "credentials add old --username old --password word");
    let api = daemon.launch_with_admin(batonmq(), "auth.link = [{ type = 'certificate' }]");
    daemon.await_log("no listener asks for them");

    let changes = [("POST /credentials", credential("ann")), ("PATCH /credentials/old", json!({}))];
    for (line, body) in changes {
        assert_says(
            &api.expect(409, line, body)["error"]["message"],
            &["no listener", "auth.link"],
        );
    }
    api.expect(204, "DELETE /credentials/old", "");
    assert!(api.list("/credentials").is_empty());
}

#[test]
fn beside_a_password_file_a_credential_is_in_force_when_it_is_answered() {
    let mut daemon = Daemon::prepare();
    run(&daemon, "passwd -c -b passwords ann sesame");
    let api = daemon.launch_with_admin(batonmq(), PASSWORDS);
    let mut ann = daemon.connect(&Connect::new(5, "ann").login("ann", "sesame"));
    for name in ["ann", "bob"] {
        let new = json!({"name": name, "username": name, "password": "word", "rules": {}});
        api.expect(201, "POST /credentials", new);
    }
    let mut bob = daemon.connect(&Connect::new(5, "bob").login("bob", "word"));
    assert!(!may_publish(&mut ann, "t") && !may_publish(&mut bob, "t"));
}

#[test]
fn a_change_that_names_an_old_revision_is_refused() {
    let (daemon, api) = start("");
    api.expect(201, "POST /credentials", credential("ann"));
    let through_api = |change: Value| drop(api.expect(200, "PATCH /credentials/ann", change));
    let others: [&dyn Fn(); 3] = [
        &|| through_api(json!({"rules": {}})),
        &|| through_api(json!({"password": "new"})),
        &|| run(&daemon, "credentials set ann --limit inflight=1"),
    ];
    for other in others {
        let seen = api.get("/credentials/ann");
        other();
        let stored = api.get("/credentials/ann");
        let stale = json!({"rules": null, "revision": seen["revision"]});
        let refusal = api.expect(409, "PATCH /credentials/ann", stale);
        assert_says(&refusal["error"]["message"], &["has been changed"]);
        assert_eq!(api.list("/credentials"), [stored]);
    }
    through_api(json!({"rules": null, "revision": api.get("/credentials/ann")["revision"]}));
    api.expect(422, "PATCH /credentials/ann", json!({"revision": 7}));
}
