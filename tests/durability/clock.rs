//! A step of the wall clock expires nothing. libfaketime moves the clock of the broker alone.

use super::common::*;
use crate::support::{Connect, Daemon, Publish, batonmq, wait_for};
use std::fs;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

fn set_clock(broker: &Daemon, hours_ahead: i64) {
    fs::write(broker.path("clock.new"), format!("{hours_ahead:+}h")).unwrap();
    fs::rename(broker.path("clock.new"), broker.path("clock")).unwrap();
}

fn launch(broker: &mut Daemon) {
    let library =
        Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
    let mut command = batonmq();
    command.env("LD_PRELOAD", String::from_utf8(library.unwrap().stdout).unwrap().trim());
    command.env("FAKETIME_TIMESTAMP_FILE", broker.path("clock"));
    command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    broker.launch_with(command, "threads = 1");
}

/// Steps the clock, and returns once the broker's events show it.
fn step_clock(broker: &Daemon, hours_ahead: i64) {
    set_clock(broker, hours_ahead);
    let mut observer = broker.client("observer");
    observer.subscribe("$SYS/brokers/+/clients/probe/connected", 1);
    wait_for("the broker to see the step", || {
        broker.client("probe").disconnect();
        let seen_ms = observer.receive().json()["ts"].as_i64().unwrap();
        let true_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
        ((seen_ms - true_ms - hours_ahead * 3_600_000).abs() < 600_000).then_some(())
    });
}

/// A session, a queued and a retained message and a will, which each have an hour.
fn leave_things_for_an_hour(broker: &Daemon) {
    let will = Publish::new("t", "will", 1).with(WILL_DELAY, 3600);
    let device = Connect { clean: false, ..Connect::new(5, "device") }.with(SESSION_EXPIRY, 3600);
    let mut device = broker.connect(&device.will(will));
    device.subscribe("t", 1);
    device.send([0xe0, 1, 0x04]);
    device.await_close();
    let message = Publish::new("t", "kept", 1).retained().with(MESSAGE_EXPIRY, 3600);
    broker.client("shop").publish(message);
}

#[test]
fn stop_right_after_a_correction_expires_nothing() {
    let mut broker = Daemon::prepare();
    set_clock(&broker, -2);
    launch(&mut broker);
    leave_things_for_an_hour(&broker);
    set_clock(&broker, 0);
    broker.stop();
    launch(&mut broker);
    assert_eq!(resume(broker.address(), "device").receive().text(), "kept");
}

#[test]
fn correcting_a_slow_clock_expires_nothing_then_or_after_a_restart() {
    for stop_mode in StopMode::BOTH {
        let mut broker = Daemon::prepare();
        set_clock(&broker, -2);
        launch(&mut broker);
        leave_things_for_an_hour(&broker);
        step_clock(&broker, 0);
        assert_eq!(retained_texts(broker.address(), "t"), ["kept"]);
        for _ in 0..2 {
            stop_mode.end(&mut broker);
            launch(&mut broker);
        }
        let queued = receive_backlog(&mut resume(broker.address(), "device"));
        let [message] = &queued[..] else { panic!("{queued:?}") };
        assert!((3000..=3600).contains(&message.properties.number(MESSAGE_EXPIRY).unwrap()));
        assert_eq!(retained_texts(broker.address(), "t"), ["kept"]);
    }
}

#[test]
fn time_for_which_the_broker_is_down_still_counts_after_a_step() {
    for hours_ahead in [-5, 5] {
        let mut broker = Daemon::prepare();
        set_clock(&broker, hours_ahead);
        launch(&mut broker);
        leave_things_for_an_hour(&broker);
        step_clock(&broker, 0);
        broker.stop();
        set_clock(&broker, 2);
        launch(&mut broker);
        assert!(!broker.connect(&persistent("device")).session_present);
        assert_eq!(retained_under(broker.address(), "t"), []);
    }
}

#[test]
fn session_expires_on_time_after_a_start_with_a_slow_clock() {
    let mut broker = Daemon::prepare();
    set_clock(&broker, 0);
    launch(&mut broker);
    // The session's end cuts the will's delay short.
    let will = Publish::new("t", "expired", 1).retained().with(WILL_DELAY, 3600);
    let device = Connect { clean: false, ..Connect::new(5, "device") }.with(SESSION_EXPIRY, 3);
    let mut device = broker.connect(&device.will(will));
    device.send([0xe0, 1, 0x04]);
    device.await_close();
    broker.stop();
    set_clock(&broker, -5);
    launch(&mut broker);
    assert_eq!(broker.subscriber("observer", "t", 1).receive().text(), "expired");
}
