//! Signals, descriptors, stderr and panics.

use super::common::*;
use crate::support::{
    Process, Signal, after_shell, is_child_process, listener_address, rerun_current_test,
};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

/// A broker that starts under `ulimit` with these arguments.
fn limited(arguments: &str) -> Daemon {
    let mut daemon = Daemon::prepare();
    daemon
        .launch_with(after_shell(&format!("ulimit {arguments}")), "mqtt.connect_timeout = \"1h\"");
    daemon
}

#[test]
fn soft_limit_on_open_files_is_raised() {
    let daemon = limited("-S -n 64");
    let mut clients: Vec<_> = (0..100).map(|n| daemon.client(&format!("c{n}"))).collect();
    clients[99].assert_served();
}

#[test]
fn running_out_of_descriptors_neither_spins_nor_harms_connected_clients() {
    let daemon = limited("-n 64");
    let mut client = daemon.connect(&Connect::new(5, "resident").persistent());
    let mut clock = daemon.client("clock");
    let alarm = Publish::new("alarm", "", 0).with(WILL_DELAY, 2);
    let mut sleeper = daemon.connect(&Connect::new(5, "sleeper").persistent().will(alarm));
    clock.subscribe("alarm", 0);
    let join = |number: usize| {
        let mut socket = Client::dial(daemon.address());
        let _ = socket.write_all(&Connect::new(5, &number.to_string()).encode());
        socket
    };
    let crowd: Vec<_> = (0..100).map(join).collect();
    daemon.await_log("cannot take new connections");
    client.retain("t", "stored all the same");
    client.assert_served();

    let cpu_ticks = || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", daemon.pid())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
    };
    let before = cpu_ticks();
    sleeper.send([0xe0, 1, 0x04]);
    clock.receive();
    assert!(cpu_ticks() - before < 50, "it was busy for a quarter of two idle seconds");

    drop(crowd);
    let open_files = || fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().count();
    wait_for("descriptors to come free", || (open_files() < 36).then_some(()));
    daemon.assert_serves();
}

#[test]
fn sigterm_sends_wills_and_events_and_then_says_why_it_closes() {
    let mut daemon = Daemon::start("");
    let mut observer = daemon.observer();
    let mut old = daemon.connect(&device(4, "will"));
    let _silent = Client::open(daemon.address(), 5);
    daemon.signal(Signal::TERM);
    let events = [(); 3].map(|()| observer.next_publish());
    assert_eq!(events[1].text(), "will");
    assert_eq!(events[2].json()["reason"], "server_shutting_down");
    assert_eq!((observer.await_close(), old.await_close()), (Some(0x8b), None));
    drop((observer, old));
    assert!(daemon.await_exit().success());
}

#[test]
fn drain_delivers_what_was_acknowledged_to_a_session_that_will_not_survive() {
    let mut daemon = Daemon::start("shutdown.drain_timeout = \"1h\"");
    let mut slow = daemon.connect(&Connect::new(5, "slow").with(RECEIVE_MAXIMUM, 1));
    slow.subscribe("t", 2);
    let mut publisher = daemon.client("publisher");
    publisher.publish_range("t", 0..20, 2);
    daemon.signal(Signal::TERM);
    assert_eq!(publisher.await_close(), Some(0x8b));
    for number in numbers(0..20) {
        assert_eq!(slow.receive().text(), number);
    }
    assert_eq!(slow.await_close(), Some(0x8b));
    drop((slow, publisher));
    assert!(daemon.await_exit().success());
}

#[test]
fn drain_timeout_ends_the_wait_for_a_client_that_never_answers() {
    let mut daemon = Daemon::start("shutdown.drain_timeout = \"200ms\"");
    let mut stuck = daemon.connect(&Connect::new(5, "stuck").with(RECEIVE_MAXIMUM, 1));
    stuck.subscribe("t", 1);
    stuck.publish_range("t", 0..3, 1);
    daemon.stop();
}

#[test]
fn hold_wills_keeps_wills_back_at_a_shutdown() {
    let mut daemon = Daemon::start("shutdown.hold_wills = \"1h\"");
    let mut observer = daemon.subscriber("observer", "status", 0);
    let _device = daemon.connect(&device(5, "will"));
    daemon.signal(Signal::TERM);
    assert!(matches!(observer.next(), Packet::Disconnect { code: 0x8b, .. }));
    assert!(daemon.await_exit().success());
}

#[test]
fn sighup_leaves_it_serving_and_sigint_stops_it() {
    let mut daemon = Daemon::start("");
    let mut client = daemon.client("c");
    daemon.signal(Signal::HUP);
    daemon.await_log("reloaded");
    client.assert_served();
    drop(client);
    daemon.signal(Signal::INT);
    assert!(daemon.await_exit().success());
}

/// Sends a packet that the broker logs a warning about.
fn misbehave(address: SocketAddr, client_id: &str) {
    let mut client = Client::connect(address, &Connect::new(5, client_id));
    client.send([0, 0]);
    client.await_close();
}

#[test]
fn stderr_that_nobody_reads_stalls_neither_clients_nor_the_exit() {
    for is_closed in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = batonmq();
        command.current_dir(&folder).args(["--threads", "3", "--listen", "mqtt://127.0.0.1:0"]);
        // At any other level, most of the lines below would be summed up.
        command.args(["--admin", "off"]).env("RUST_LOG", "debug");
        let mut process = Process::spawn(command.stderr(Stdio::piped()));
        let mut stderr = BufReader::new(process.0.stderr.take().unwrap());
        let mut lines = stderr.by_ref().lines().map(Result::unwrap);
        let address = lines.find_map(|line| listener_address(&line)).unwrap();
        let _unread = (!is_closed).then_some(stderr);

        // More bytes than a pipe holds, and more lines than the logger does.
        let mut client = Client::connect(address, &Connect::new(5, &"x".repeat(200)));
        let too_deep = "/".repeat(200);
        for _ in 0..6000 {
            assert_eq!(client.subscribe(&too_deep, 0), 0x8f);
        }
        client.assert_served();
        drop(client);
        process.signal(Signal::TERM);
        assert!(process.await_exit().success());
    }
}

struct PanickingLogger;

impl log::Log for PanickingLogger {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        assert!(!record.args().to_string().contains("trigger"), "the logger panics");
    }

    fn flush(&self) {}
}

/// It runs itself again, as a program that embeds a broker.
#[test]
fn panic_on_a_reactor_ends_the_process() {
    const SIGABRT: i32 = 6;
    if is_child_process() {
        log::set_logger(&PanickingLogger).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        let builder = batonmq::Broker::builder().listen("mqtt://127.0.0.1:0").threads(3);
        let broker = builder.data_dir("data").start().unwrap();
        misbehave(broker.addresses()[0], "trigger");
        // The socket closes as the reactor unwinds, a moment before the process ends.
        return wait_for("the process to end", || None);
    }
    let daemon = Daemon::prepare();
    let mut command = rerun_current_test();
    command.current_dir(daemon.folder.path()).stdout(Stdio::null());
    let mut child = Process::spawn(command.stderr(File::create(daemon.path("log")).unwrap()));
    assert_eq!(child.await_exit().signal(), Some(SIGABRT));
    let log = daemon.log();
    assert!(log.contains("the logger panics") && log.contains("panicked, so the process ends"));
}
