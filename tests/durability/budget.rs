//! The disk budget and the reserve, on a real file system of 24 MiB.

use super::common::*;
use crate::support::wire::PUBACK;
use crate::support::{Api, Client, Daemon, Process, Publish, batonmq, wait_for};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

/// So many that no session's share of the budget is reached before the budget is.
const SESSIONS: usize = 12;

/// A tmpfs in a mount namespace of its own, which needs no privileges. It lasts as long as the
/// process that mounted it, and is reached through that process's root.
struct SmallDisk {
    _holder: Process,
    path: PathBuf,
}

impl SmallDisk {
    /// Puts the broker's data folder on it.
    fn under(broker: &Daemon) -> Self {
        let point = broker.path("mount");
        fs::create_dir(&point).unwrap();
        let script = r#"mount -t tmpfs -o size=24m tmpfs "$0" && echo mounted && read line"#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(&point);
        let mut holder = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let said = BufReader::new(holder.0.stdout.take().unwrap()).lines().next();
        assert!(said.is_some(), "unshare could not mount a tmpfs");
        let path = PathBuf::from(format!("/proc/{}/root{}", holder.pid(), point.display()));
        fs::create_dir(path.join("data")).unwrap();
        std::os::unix::fs::symlink(path.join("data"), broker.data_dir()).unwrap();
        Self { _holder: holder, path }
    }

    /// As another program would.
    fn fill(&self) {
        let path = self.path.join("filler");
        let mut file = File::options().create(true).append(true).open(path).unwrap();
        let error = std::iter::repeat_with(|| file.write(&[0; 4096])).find_map(Result::err);
        assert_eq!(error.unwrap().kind(), ErrorKind::StorageFull);
    }

    fn make_room(&self) {
        fs::remove_file(self.path.join("filler")).unwrap();
    }
}

/// What `du` says of the files, without the few that are not the store's.
fn allocated_bytes(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let files = files.filter(|file| !file.file_name().to_string_lossy().starts_with("admin-"));
    files.filter_map(|file| Some(file.metadata().ok()?.blocks() * 512)).sum()
}

fn name(session: usize) -> String {
    format!("device-{session}")
}

fn open_sessions(broker: &Daemon) {
    for session in 0..SESSIONS {
        subscribe_and_leave(broker.address(), &name(session), &name(session), 1);
    }
}

/// Publishes to all sessions until the store is full, and returns the numbers that each was
/// promised.
fn fill_queues(broker: &Daemon, api: &Api, bytes: usize) -> Vec<Vec<usize>> {
    let mut shop = broker.client("shop");
    let mut promised = vec![Vec::new(); SESSIONS];
    let mut numbers = 0..;
    while api.metric("store_full") == 0 {
        for (session, promised) in promised.iter_mut().enumerate() {
            let batch: Vec<_> = numbers.by_ref().take((20_000 / bytes).clamp(1, 200)).collect();
            promised.extend(offer(&mut shop, &name(session), &batch, bytes));
        }
    }
    promised
}

/// Returns the numbers that were not refused.
fn offer(shop: &mut Client, topic: &str, numbers: &[usize], bytes: usize) -> Vec<usize> {
    let packet = |(id, &number)| Publish { id, ..Publish::new(topic, numbered(number, bytes), 1) };
    shop.send((1..).zip(numbers).flat_map(|pair| packet(pair).encode(5)).collect::<Vec<_>>());
    let accepted = (1..).zip(numbers).filter(|&(id, _)| shop.await_ack(PUBACK, id) < 0x80);
    accepted.map(|(_, &number)| number).collect()
}

#[track_caller]
fn expect_drained(broker: &Daemon, session: usize, promised: &[usize]) {
    let mut device = resume(broker.address(), &name(session));
    for &number in promised {
        assert_eq!(number_of(&device.receive()), number);
    }
    device.ping();
    device.disconnect();
}

/// A clean start discards the session.
fn delete_session(broker: &Daemon, session: usize) {
    broker.client(&name(session)).disconnect();
}

#[test]
fn broker_that_has_filled_its_disk_is_drained_and_has_room_again() {
    // Draining the smallest messages writes more than they take.
    for bytes in [8, 60_000] {
        let mut broker = Daemon::prepare();
        let _disk = SmallDisk::under(&broker);
        let api = broker.launch_with_admin(batonmq(), "");
        open_sessions(&broker);
        let promised = fill_queues(&broker, &api, bytes);
        assert!(api.metric("store_used_bytes") > 4 << 20);
        broker.await_log("the store is full");
        assert_eq!(api.get_public("/healthz").0, 200, "a load balancer must let readers in");

        broker.kill();
        let api = broker.launch_with_admin(batonmq(), "");
        for (session, numbers) in promised.iter().enumerate() {
            expect_drained(&broker, session, numbers);
        }
        api.await_metric("store_full", 0);
        wait_for("the log to shrink", || (api.metric("store_used_bytes") < 2 << 20).then_some(()));
        assert!(!broker.log().contains("cannot write") && !broker.log().contains("failed"));
    }
}

#[test]
fn disk_that_another_program_has_filled_is_drained_also_after_a_restart() {
    for stop_mode in [None, Some(StopMode::Term), Some(StopMode::Kill)] {
        let mut broker = Daemon::prepare();
        let disk = SmallDisk::under(&broker);
        let mut api = broker.launch_with_admin(batonmq(), "");
        open_sessions(&broker);
        let promised = fill_queues(&broker, &api, 1000);
        disk.fill();
        if let Some(stop_mode) = stop_mode {
            stop_mode.end(&mut broker);
            disk.fill();
            api = broker.launch_with_admin(batonmq(), "");
        }
        assert_eq!(api.metric("store_full"), 1);

        let used = api.metric("store_used_bytes");
        delete_session(&broker, 0);
        wait_for("the deletion to free space", || {
            (api.metric("store_used_bytes") < used - used / 20).then_some(())
        });
        for (session, numbers) in promised.iter().enumerate().skip(1) {
            expect_drained(&broker, session, numbers);
        }
        api.await_metric("store_full", 0);
    }
}

#[test]
fn store_is_full_while_another_program_leaves_no_free_space() {
    let mut broker = Daemon::prepare();
    let disk = SmallDisk::under(&broker);
    let api = broker.launch_with_admin(batonmq(), "");
    subscribe_and_leave(broker.address(), "device", "orders", 1);
    publish_numbers(&mut broker.client("shop"), "orders", 0..10, 100);

    disk.fill();
    broker.await_log("the store is full");
    let mut shop = broker.client("shop");
    let mut is_taken =
        |number| shop.publish(Publish::new("orders", numbered(number, 5000), 1)) == 0;
    let taken = (10..).find(|&number| !is_taken(number)).unwrap();
    expect_numbers(&mut resume(broker.address(), "device"), 0..taken);
    disk.make_room();
    wait_for("room", || is_taken(taken).then_some(()));
    assert_eq!(api.metric("store_full"), 0);
}

#[test]
fn broker_can_be_drained_while_another_program_keeps_taking_all_free_space() {
    let mut broker = Daemon::prepare();
    let disk = SmallDisk::under(&broker);
    let api = broker.launch_with_admin(batonmq(), "");
    open_sessions(&broker);
    let promised = fill_queues(&broker, &api, 1000);
    for (session, promised) in promised.iter().enumerate() {
        disk.fill();
        expect_drained(&broker, session, promised);
    }
    for _ in 0..300 {
        disk.fill();
        resume(broker.address(), &name(0)).disconnect();
    }
}

#[test]
fn default_budget_is_most_of_the_disk_whatever_the_log_has_taken() {
    let mut broker = Daemon::prepare();
    let _disk = SmallDisk::under(&broker);
    let api = broker.launch_with_admin(batonmq(), "");
    open_sessions(&broker);
    let budget = api.metric("store_budget_bytes");
    assert!((16 << 20..20 << 20).contains(&budget), "{budget}");

    fill_queues(&broker, &api, 10_000);
    broker.stop();
    let later = broker.launch_with_admin(batonmq(), "").metric("store_budget_bytes");
    assert!(later.abs_diff(budget) < budget / 20, "{budget} became {later}");
}

#[test]
fn folder_stays_within_its_budget_and_deleting_sessions_makes_room() {
    const BUDGET_BYTES: u64 = 8 << 20;
    let mut broker = Daemon::prepare();
    let api = broker.launch_with_admin(batonmq(), &format!("[store]\ndisk_bytes = {BUDGET_BYTES}"));
    assert_eq!(api.metric("store_budget_bytes"), BUDGET_BYTES);
    open_sessions(&broker);

    /// Ends the sampling also if the test fails.
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let is_done = AtomicBool::new(false);
    let folder = broker.data_dir();
    thread::scope(|scope| {
        let _done = Done(&is_done);
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                // Files come and go within one reading, so a single one can count too much.
                let bytes = allocated_bytes(&folder).min(allocated_bytes(&folder));
                assert!(bytes <= BUDGET_BYTES, "the folder takes {bytes} bytes");
                thread::yield_now();
            }
        });
        let promised = fill_queues(&broker, &api, 1000);
        let bytes = 1000 * promised.iter().map(Vec::len).sum::<usize>() as u64;
        assert!(bytes > api.metric("store_capacity_bytes") * 9 / 10);

        for session in 0..SESSIONS / 2 {
            delete_session(&broker, session);
        }
        api.await_metric("store_full", 0);
        expect_drained(&broker, SESSIONS - 1, &promised[SESSIONS - 1]);
    });
}

#[test]
fn flow_of_many_times_the_budget_is_never_refused_while_its_reader_keeps_up() {
    let mut broker = Daemon::prepare();
    let api = broker.launch_with_admin(batonmq(), "[store]\ndisk_bytes = \"4MiB\"");
    open_sessions(&broker);
    let mut shop = broker.client("shop");
    // Three quarters of what fits stay live throughout.
    for session in 0..SESSIONS {
        publish_numbers(&mut shop, &name(session), 0..75, 1000);
    }
    let mut reader = broker.connect(&persistent("reader"));
    reader.subscribe("flow", 1);
    for _ in 0..400 {
        publish_numbers(&mut shop, "flow", 0..10, 4000);
        expect_numbers(&mut reader, 0..10);
    }
    assert_eq!(api.metric("store_full"), 0);
    assert!(!broker.log().contains("the store is full"));
}

#[test]
fn message_for_many_sessions_counts_once_against_the_budget() {
    let mut broker = Daemon::prepare();
    let api = broker.launch_with_admin(batonmq(), "[store]\ndisk_bytes = \"32MiB\"");
    for session in 0..100 {
        subscribe_and_leave(broker.address(), &name(session), "news", 1);
    }
    let mut shop = broker.client("shop");
    assert_eq!(shop.publish(Publish::new("news", vec![b' '; 1 << 20], 1)), 0);
    await_logged(&mut shop);
    assert_eq!(api.metric("store_full"), 0);
    assert!(api.metric("store_used_bytes") < 2 << 20);
}
