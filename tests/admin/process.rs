//! Logs, systemd, `check` and `completions`.

use super::common::*;
use crate::support::Signal;
use std::net::TcpListener;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

/// The exit code, and stdout with stderr behind it.
fn outcome(daemon: &Daemon, line: &str) -> (i32, Value) {
    let output = batonmq().current_dir(daemon.path("")).args(line.split(' ')).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text.into())
}

#[test]
fn each_line_of_a_json_log_is_an_object() {
    let (mut daemon, api) = start("log.format = 'json'\nmqtt.allow_control_characters = true");
    let id = "a\"b\n{}";
    let client = daemon.client(id);
    api.expect(204, &format!("DELETE /clients/{}", encoded(id)), "");
    drop(client);
    daemon.stop();
    let lines: Vec<Value> = daemon.log().lines().map(|line| line.parse().expect(line)).collect();
    assert!(texts(&lines, "ts").iter().all(|ts| humantime::parse_rfc3339(ts).is_ok()));
    assert!(texts(&lines, "level").contains(&"info"));
    assert!(texts(&lines, "message").iter().any(|text| text.contains(&format!("{id:?}"))));
}

#[test]
fn a_failure_to_start_is_json_too() {
    let daemon = Daemon::prepare();
    daemon.install("bad.toml", "treads = 1");
    let (code, text) = outcome(&daemon, "--config bad.toml --log-format json --admin off");
    let line: Value = text.as_str().unwrap().parse().unwrap();
    assert_eq!((code, &line["level"]), (1, &json!("error")));
    assert_says(&line["message"], &["treads"]);
}

#[test]
fn systemd_is_told_of_readiness_reloads_and_the_stop_and_its_watchdog_is_fed() {
    let mut daemon = Daemon::prepare();
    let socket = UnixDatagram::bind(daemon.path("notify")).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    let mut command = after_shell("export WATCHDOG_PID=$$");
    command.env("NOTIFY_SOCKET", daemon.path("notify")).env("WATCHDOG_USEC", "400000");
    daemon.launch_with_admin(command, "");
    let next = || {
        let mut buffer = [0; 256];
        let length = socket.recv(&mut buffer).unwrap();
        String::from_utf8_lossy(&buffer[..length]).trim().to_owned()
    };
    let next_change = || std::iter::repeat_with(next).take(600).find(|state| state != "WATCHDOG=1");
    assert_eq!([next(), next(), next()], ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);
    daemon.configure("a bad reload ends with READY too");
    daemon.signal(Signal::HUP);
    assert!(next_change().unwrap().starts_with("RELOADING=1\nMONOTONIC_USEC="));
    assert_eq!(next_change().unwrap(), "READY=1");
    daemon.signal(Signal::TERM);
    assert_eq!(next_change().unwrap(), "STOPPING=1");
}

#[test]
fn check_reads_all_that_a_start_would_and_binds_and_writes_nothing() {
    let daemon = Daemon::prepare();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    daemon.install("good.toml", &format!("[[listener]]\nurl = 'mqtt://{address}'"));
    let (code, text) = outcome(&daemon, &format!("--config good.toml check --admin {address}"));
    assert_eq!(code, 0);
    assert_says(&text, &["valid", &address.to_string()]);
    assert!(!daemon.data_dir().exists());

    daemon.install("acl", "\ntopic wrte x\n");
    daemon.install("bad.toml", "flapping.connections = 100");
    for (line, word) in [
        ("check --acl-file acl", "line 2"),
        ("check --password-file absent", "absent"),
        ("check --listen mqtt://0.0.0.0:0", "--allow-anonymous"),
        ("check --listen mqtts://127.0.0.1:0", "cert"),
        ("check --admin 18083", "127.0.0.1:18083"),
        ("check --config bad.toml", "flapping.connections"),
        ("--acl-file acl check", "behind"),
    ] {
        let (code, text) = outcome(&daemon, line);
        assert_ne!(code, 0, "{line}");
        assert_says(&text, &[word]);
    }
}

#[test]
fn bash_completes_a_command() {
    let daemon = Daemon::prepare();
    daemon.install("script", outcome(&daemon, "completions bash").1.as_str().unwrap());
    let script = "source ./script; COMP_WORDS=(batonmq cred); COMP_CWORD=1; \
                  _batonmq batonmq cred batonmq; echo ${COMPREPLY[@]}";
    let output = Command::new("bash").current_dir(daemon.path("")).args(["-c", script]).output();
    assert_eq!(output.unwrap().stdout, b"credentials\n");
    for shell in ["zsh", "fish"] {
        assert_says(&outcome(&daemon, &format!("completions {shell}")).1, &["password-file"]);
    }
}
