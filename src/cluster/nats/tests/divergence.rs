//! A leader that is lost with writes outstanding, and leads again later.

use super::fixture::{Fixture, files, write};
use super::wait_until;
use crate::cluster::nats::log::entry::Op;
use crate::store::Disk;
use async_nats::HeaderMap;
use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

impl Fixture {
    /// Kills the stream's followers, lets `propose` write to the leader, and then swaps who is dead.
    fn lose_leader(&mut self, propose: impl FnOnce(&Self)) -> usize {
        let leader = self.servers.leader_of(&self.stream);
        let followers = || (0..3).filter(move |&number| number != leader);
        for number in followers() {
            self.servers.kill(number);
        }
        wait_until("a connection to the leader", || {
            self.nats.is_connected()
                && self.nats.client.server_info().server_name == format!("n{leader}")
        });
        propose(self);
        self.servers.kill(leader);
        for number in followers() {
            self.servers.restart(number);
        }
        leader
    }

    fn bring_back_to_lead(&mut self, number: usize) {
        self.servers.restart(number);
        self.servers.wait_until_ready();
        wait_until("that server to lead", || {
            self.servers.leader_of(&self.stream) == number || {
                let _ = self.rt.run(self.nats.step_down(&self.stream));
                false
            }
        });
    }
}

#[test]
fn what_is_synced_after_a_leader_was_lost_is_there_when_it_leads_again() {
    let mut fixture = Fixture::new(3, "");
    let log = fixture.open(1);
    write(&log, "f", b"a");
    assert!(!log.take_repair_request());
    let mut writer = None;
    let lost = fixture.lose_leader(|_| {
        let writing = log.clone();
        writer = Some(thread::spawn(move || write(&writing, "f", b"b")));
        wait_until("probes to pile up", || log.waiting() > Duration::from_secs(3));
    });
    writer.unwrap().join().unwrap();
    for bytes in [b"c", b"d"] {
        write(&log, "f", bytes);
    }
    fixture.bring_back_to_lead(lost);
    assert_eq!(files(&fixture.open(2))["f"], b"abcd");
    assert!(log.take_repair_request());
}

#[test]
fn a_replica_with_a_dead_terms_entries_is_passed_over_until_the_files_are_replaced() {
    let mut fixture = Fixture::new(3, "");
    let dead = fixture.open(1);
    write(&dead, "f", b"a");
    let lost = fixture.lose_leader(|_| {
        let writing = dead.clone();
        let writer =
            thread::spawn(move || writing.append("f", b"?").and_then(|()| writing.sync("f")));
        wait_until("probes to pile up", || dead.waiting() > Duration::from_secs(3));
        dead.abort();
        assert!(writer.join().unwrap().is_err());
    });
    write(&fixture.open(2), "f", b"b");
    fixture.bring_back_to_lead(lost);
    let log = fixture.open(3);
    assert_eq!(files(&log)["f"], b"ab");
    assert_ne!(fixture.servers.leader_of(&fixture.stream), lost);

    write(&log, "g", b"ab");
    let before = fixture.stream_state().1;
    log.remove("f").unwrap();
    wait_until("old entries to go", || fixture.stream_state().0 >= before);
    fixture.bring_back_to_lead(lost);
    assert_eq!(files(&fixture.open(4)), BTreeMap::from([("g".into(), b"ab".into())]));
    assert_eq!(fixture.servers.leader_of(&fixture.stream), lost);
    assert!(log.take_repair_request());
}

#[test]
fn damage_on_all_replicas_is_reported_unless_it_is_below_the_floor() {
    let fixture = Fixture::new(3, "");
    drop(fixture.open(1));
    fixture.put(2, [0, 0, 0], &[]);
    fixture.put(2, [1, 0, 0], &[Op::Create("f"), Op::Append("f", 1, &[0; 600_000])]);
    fixture.put(2, [2, 1, 0], &[Op::Append("f", 0, &[0; 600_000])]);
    fixture.put(2, [3, 2, 0], &[Op::Create("g"), Op::Remove("f")]);
    let floor = fixture.stream_state().1;
    let error = fixture.try_open(2).err().unwrap().to_string();
    assert!(error.contains("goes on at 1"), "{error}");

    fixture.put(2, [4, 3, floor], &[]);
    assert_eq!(files(&fixture.open(3)), BTreeMap::from([("g".into(), vec![])]));
}

#[test]
fn a_message_id_that_was_used_at_another_revision_holds_up_no_swap() {
    let fixture = Fixture::new(1, "");
    let bucket = fixture.rt.retry(async || fixture.nats.bucket("b").await).unwrap();
    let mut headers = HeaderMap::new();
    headers.insert("Nats-Msg-Id", "k.1");
    let put = fixture.nats.client.request_with_headers("$KV.batonmq_b.k", headers, "x".into());
    fixture.rt.run(put).unwrap();
    let swap = || fixture.rt.retry(async || bucket.swap("k", 1, "y".into()).await).unwrap();
    assert_eq!((swap(), swap()), (Some(2), None));
}
