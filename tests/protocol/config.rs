use super::common::*;
use std::fs;

#[test]
fn mistake_in_the_file_is_named_and_nothing_is_started() {
    let cases: [(&str, &[&str]); 11] = [
        ("treads = 2", &["line 2", "treads", "threads"]),
        ("[limits]\npacket_size = 5", &["line 3", "packet_size", "packet_bytes"]),
        ("[mqtt", &["line 2"]),
        ("limits.packet_bytes = \"lots\"", &["line 2", "lots"]),
        ("limits.packet_bytes = \"1GiB\"", &["limits.packet_bytes", "at most"]),
        ("mqtt.connect_timeout = \"soon\"", &["line 2", "soon"]),
        ("mqtt.keep_alive_max = \"2days\"", &["mqtt.keep_alive_max", "65535"]),
        ("mqtt.receive_maximum = 0", &["line 2", "receive_maximum"]),
        ("queue.overflow = \"oldest\"", &["drop_oldest", "drop_newest"]),
        ("node = \"a/b\"", &["node", "a/b"]),
        ("[[listener]]\nurl = \"127.0.0.1:1883\"", &["line 3", "mqtt://"]),
    ];
    for (config, words) in cases {
        let mut daemon = Daemon::prepare();
        assert_eq!(daemon.try_launch(batonmq(), config).map_err(|s| s.code()), Err(Some(1)));
        let log = daemon.log();
        assert!(log.contains("batonmq.toml") && words.iter().all(|w| log.contains(w)), "{log}");
        assert!(!daemon.data_dir().exists());
    }
}

#[test]
fn empty_list_of_listeners_is_an_error() {
    let mut daemon = Daemon::prepare();
    // The comment keeps the harness from adding a listener.
    assert!(daemon.try_launch(batonmq(), "listener = [] # No [[listener]].").is_err());
    assert!(daemon.log().contains("listener"));
}

#[test]
fn missing_file_is_named() {
    let daemon = Daemon::prepare();
    let mut command = batonmq();
    command.current_dir(daemon.folder.path()).args(["--listen", "mqtt://127.0.0.1:0"]);
    let output = command.args(["--config", "absent.toml"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("absent.toml"));
}

#[test]
fn file_saved_on_windows_is_read() {
    let mut daemon = Daemon::prepare();
    let config = "\u{feff}threads = 2\r\n\r\n[mqtt] # Café\r\nreceive_maximum = 7\r\n";
    fs::write(daemon.path("windows.toml"), config).unwrap();
    let mut command = batonmq();
    command.args(["--config", "windows.toml", "--listen", "mqtt://127.0.0.1:0", "--admin", "off"]);
    daemon.spawn(command).unwrap();
    let client = daemon.client("c");
    assert_eq!(client.properties.number(RECEIVE_MAXIMUM), Some(7));
}

#[test]
fn flags_win_over_the_file() {
    let mut daemon = Daemon::prepare();
    let mut command = batonmq();
    command.args(["--listen", "mqtt://127.0.0.1:0", "--node", "flag", "--data-dir", "flag"]);
    command.args(["--threads", "2", "--admin", "off"]);
    let file = "node = \"file\"\ndata_dir = \"file\"\n[[listener]]\nurl = \"mqtt://[::1]:0\"";
    daemon.launch_with(command, file);
    assert!(matches!(daemon.addresses[..], [address] if address.is_ipv4()));
    assert!(daemon.path("flag").exists() && !daemon.path("file").exists());
    let mut observer = daemon.observer();
    let _device = daemon.client("device");
    assert!(observer.receive().topic.starts_with("$SYS/brokers/flag/"));
    wait_for("two shards", || (shard_threads(&daemon).len() == 2).then_some(()));
}

#[test]
fn rust_log_sets_the_level() {
    let mut verbose = Daemon::prepare();
    let mut command = batonmq();
    command.env("RUST_LOG", "debug");
    verbose.launch_with(command, "");
    for (mut daemon, is_logged) in [(verbose, true), (Daemon::start(""), false)] {
        daemon.assert_serves();
        daemon.stop();
        assert_eq!(daemon.log().contains("client \"probe\" connected"), is_logged);
    }
}

#[test]
fn pinned_shards_have_one_core_each() {
    let daemon = Daemon::start("threads = 3\npin_threads = true");
    let is_pinned = |status: &&String| {
        let cores = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        cores.unwrap().trim().parse::<usize>().is_ok()
    };
    wait_for("three pinned shards", || {
        (shard_threads(&daemon).iter().filter(is_pinned).count() == 3).then_some(())
    });
    daemon.assert_serves();
}

/// What the kernel says of each.
fn shard_threads(daemon: &Daemon) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
    let statuses = threads.filter_map(|t| fs::read_to_string(t.ok()?.path().join("status")).ok());
    statuses.filter(|status| status.starts_with("Name:\tshard-")).collect()
}
