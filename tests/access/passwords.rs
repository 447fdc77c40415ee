use super::common::*;
use crate::support::{Client, Connect, Daemon, tools};
use std::fs;
use std::io::{Read, Write};

#[track_caller]
fn assert_checks(daemon: &Daemon, name: &str) {
    assert_eq!(connack_code(daemon.address(), &user(name, name)), 0, "{name}");
    let wrong = Connect::new(5, name).login(name, "wrong");
    assert_eq!(connack_code(daemon.address(), &wrong), BAD_LOGIN, "{name}");
}

#[test]
fn a_file_from_mosquitto_passwd_is_read() {
    let mut daemon = Daemon::prepare();
    let hashes = ["sha512", "sha512-pbkdf2"];
    fs::write(daemon.path("passwords"), "").unwrap();
    for hash in hashes {
        let mut passwd = tools::program("mosquitto_passwd");
        passwd.args(["-H", hash, "-b"]).arg(daemon.path("passwords"));
        assert!(passwd.args([hash, &password_of(hash)]).output().unwrap().status.success());
    }
    daemon.launch(PASSWORDS);
    for name in hashes.iter() {
        assert_checks(&daemon, name);
    }
}

#[test]
fn every_hash_that_passwd_writes_is_read() {
    let mut daemon = with_users();
    let hashes = ["sha512-pbkdf2", "argon2id", "sha512", "sha256"];
    for hash in hashes {
        run(&daemon, &format!("passwd -H {hash} -b passwords {hash} {}", password_of(hash)));
    }
    run(&daemon, "passwd -D passwords bob");
    daemon.launch(PASSWORDS);

    for name in hashes.iter() {
        assert_checks(&daemon, name);
    }
    assert_eq!(connack_code(daemon.address(), &user("bob", "bob")), BAD_LOGIN);
}

#[test]
fn an_unknown_user_and_a_wrong_password_get_the_same_bytes() {
    let mut daemon = with_users();
    add_credential(&daemon, "pump", "");
    daemon.launch(&format!("{PASSWORDS}[[auth.link]]\ntype = 'credentials'"));

    for version in [3, 4, 5] {
        let [unknown, in_file, stored] = ["eve", "ann", "pump"].map(|name| {
            let mut stream = Client::dial(daemon.address());
            let mut answer = Vec::new();
            stream.write_all(&Connect::new(version, "c").login(name, "wrong").encode()).unwrap();
            stream.read_to_end(&mut answer).unwrap();
            answer
        });
        assert_eq!(unknown[0], 0x20);
        assert_eq!([&in_file, &stored], [&unknown; 2]);
    }
}

#[test]
fn another_users_password_opens_nothing() {
    let mut daemon = with_users();
    daemon.launch(PASSWORDS);
    for owner in ["ann", "bob", "root"] {
        let connect = Connect::new(5, "c").login("eve", &password_of(owner));
        assert_eq!(connack_code(daemon.address(), &connect), BAD_LOGIN);
    }
}
