use super::rig::{NODE, Rig, files, write};
use super::wait_until;
use crate::cluster::nats::Log;
use crate::cluster::nats::log::entry::Op;
use crate::model::MessageRef;
use crate::store::{Disk, StoreSettings, recover};
use crate::topic::TopicName;
use crate::wal::LogWriter;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

#[test]
fn the_store_recovers_and_compacts_and_old_entries_go() {
    let (rig, mut expected) = (Rig::new(3, ""), BTreeMap::new());
    for term in 1..=4 {
        let log = rig.open(term);
        let (recovered, mut writer) = recover(log.clone(), &StoreSettings::default()).unwrap();
        let retained = recovered.retained.iter().map(|(_, message)| message.view());
        let retained = retained.map(|body| (body.topic.as_bytes().to_vec(), body.payload.to_vec()));
        assert_eq!(retained.collect::<BTreeMap<_, _>>(), expected);

        let mut wal = LogWriter::new(Some(writer.write_queue.clone()), 0, recovered.last_counter);
        for number in 0..100 {
            let topic = format!("t/{}", number % (20 / term)).into_bytes();
            let payload = format!("{term} {number}").into_bytes();
            let body =
                MessageRef::new(TopicName::trusted(&topic), &payload, crate::QoS::AtLeastOnce);
            wal.record_message(MessageRef { retain: true, ..body }, None, true);
            wal.commit();
            expected.insert(topic, payload);

            let before = rig.extent().1;
            assert!(writer.write().unwrap());
            writer.sync().unwrap();
            writer.mark();
            if number == 80 {
                let compaction = writer.cut().unwrap();
                compaction.run(&*log, &writer.catalog, &AtomicBool::new(false), None).unwrap();
                wait_until("old entries to go", || rig.extent().0 > before);
            }
        }
    }
}

#[test]
fn files_survive_any_operations_through_a_small_max_payload() {
    let (rig, mut random) = (Rig::new(1, "max_payload: 2048"), fastrand::Rng::with_seed(8));
    let mut model = BTreeMap::<String, Vec<u8>>::new();
    for term in 1..=12 {
        let log = rig.open(term);
        assert!(files(&log) == model, "term {term}");
        for _ in 0..60 {
            let [name, other] = [(); 2].map(|()| format!("../file {}", random.u8(..3)));
            match random.u8(..8) {
                0 => assert_eq!(log.remove(&name).is_ok(), model.remove(&name).is_some()),
                1 => match model.remove(&name) {
                    Some(bytes) => {
                        log.rename(&name, &other).unwrap();
                        model.insert(other, bytes);
                    }
                    None => assert_eq!(
                        log.rename(&name, &other).unwrap_err().kind(),
                        ErrorKind::NotFound
                    ),
                },
                2 => {
                    let bytes = model.entry(name.clone()).or_default();
                    bytes.truncate(random.usize(..=bytes.len()));
                    log.truncate(&name, bytes.len() as u64).unwrap();
                }
                _ => {
                    let mut bytes = vec![0; random.usize(..20_000) >> random.u8(..16)];
                    random.fill(&mut bytes);
                    log.append(&name, &bytes).unwrap();
                    model.entry(name).or_default().extend(bytes);
                }
            }
        }
        log.sync("").unwrap();
        assert!(files(&log) == model, "term {term}");
    }
    wait_until("old entries to go", || rig.extent().0 > 1);
}

#[test]
fn a_zombie_is_fenced_and_nothing_of_it_counts() {
    let rig = Rig::new(3, "");
    let zombie = rig.open(1);
    write(&zombie, "f", b"old");
    let heir = rig.open(2);
    zombie.append("f", b" zombie").unwrap();
    assert!(zombie.sync("f").unwrap_err().to_string().contains("taken in term 2"));
    assert!(zombie.is_lost() && zombie.list().is_err());
    write(&heir, "f", b" new");

    assert!(rig.try_open(1).unwrap().is_none() && rig.try_open(2).unwrap().is_none());
    write(&heir, "f", b" more");
    assert!(!heir.is_lost());

    let (unused, again) = (rig.open(3), rig.open(3));
    assert!(unused.rename("f", "g").is_err());
    assert_eq!(files(&again)["f"], b"old new more");
}

#[test]
fn a_zombie_is_fenced_after_the_fence_has_been_deleted() {
    let rig = Rig::new(1, "");
    let zombie = rig.open(1);
    write(&zombie, "old", b"x");
    let heir = rig.open(2);
    write(&heir, "new", b"y");
    heir.remove("old").unwrap();
    wait_until("the fence to go", || rig.extent().0 >= 4);
    zombie.append("old", b"z").unwrap();
    assert!(zombie.sync("old").is_err());
}

#[test]
fn readers_skip_repeats_and_strays_also_above_a_half_swept_floor() {
    let rig = Rig::new(1, "");
    drop(rig.open(1));
    let start = rig.extent().1;
    rig.put(2, [0, 0, 0], &[]);
    rig.put(2, [1, 0, 0], &[Op::Create("dead")]);
    rig.put(1, [1, 0, 0], &[Op::Create("zombie")]);
    rig.put(2, [2, 1, 0], &[Op::Create("f"), Op::Append("f", 0, b"a")]);
    rig.put(2, [4, 1, 0], &[Op::Append("f", 2, b"c")]);
    rig.put(2, [2, 1, 0], &[Op::Create("f"), Op::Append("f", 0, b"a")]);
    rig.put(2, [3, 1, 0], &[Op::Append("f", 1, b"b"), Op::Remove("dead")]);
    rig.put(2, [4, 1, 0], &[Op::Append("f", 2, b"c")]);
    rig.put(2, [5, 4, start + 4], &[]);
    (1..=start + 2).for_each(|sequence| rig.delete(sequence));
    let log = rig.open(3);
    assert_eq!(files(&log), BTreeMap::from([("f".into(), b"abc".into())]));
    wait_until("the sweep to be finished", || rig.extent().0 == start + 4);
}

#[test]
fn lost_entries_are_reported() {
    let rig = Rig::new(1, "");
    let log = rig.open(1);
    ["a", "b", "c"].into_iter().for_each(|name| write(&log, name, b"x"));
    rig.delete(rig.extent().1 - 1);
    let error = rig.try_open(2).err().unwrap().to_string();
    assert!(error.contains("entries are missing") && error.contains(&rig.stream), "{error}");

    (0..2).for_each(|_| rig.side.settle(async || Log::destroy(&rig.nats, NODE).await).unwrap());
    assert!(files(&rig.open(3)).is_empty());
    log.append("a", b"y").unwrap();
    assert!(log.sync("a").unwrap_err().to_string().contains("JetStream has lost data"));
}

#[test]
fn a_mirror_that_cannot_be_written_fails_the_append_alone() {
    let rig = Rig::new(1, "");
    let (log, mirror) = (rig.open(1), rig.folder.path().join("mirror"));
    std::fs::write(&mirror, "in the way").unwrap();
    assert!(log.append("f", b"lost").is_err() && !log.is_lost());
    std::fs::remove_file(&mirror).unwrap();
    write(&log, "f", b"kept");
    assert_eq!(files(&rig.open(2))["f"], b"kept");
    assert_eq!(std::fs::read_dir(&mirror).unwrap().count(), 0);
}

#[test]
fn without_jetstream_calls_wait_in_bounded_memory_until_it_is_back_or_an_abort() {
    let mut rig = Rig::new(1, "");
    let log = rig.open(1);
    for is_aborted in [false, true] {
        rig.servers.kill(0);
        let writer = log.clone();
        let writer = thread::spawn(move || {
            writer.append("f", &vec![7; 16 << 20]).and_then(|()| writer.sync("f"))
        });
        wait_until("the append to wait", || log.waiting() > Duration::from_millis(600));
        assert!(log.list().unwrap()[0].1 % (16 << 20) < 5 << 20);
        if is_aborted {
            log.abort()
        } else {
            rig.servers.restart(0)
        }
        assert_eq!(writer.join().unwrap().is_err(), is_aborted);
        assert_eq!(log.waiting(), Duration::ZERO);
    }
    rig.servers.restart(0);
    assert!(files(&rig.open(2))["f"] == vec![7; 16 << 20]);
}

#[test]
fn nothing_synced_is_lost_when_the_leader_dies_or_freezes() {
    let mut rig = Rig::new(3, "");
    let log = rig.open(1);
    write(&log, "old", b"x");
    let record =
        |number: u64| number.to_le_bytes().repeat(if number % 64 == 9 { 80_000 } else { 4 });
    let (synced, stop) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
    let (writer, count, stopped) = (log.clone(), synced.clone(), stop.clone());
    let writer = thread::spawn(move || {
        while !stopped.load(SeqCst) {
            write(&writer, "f", &record(count.load(SeqCst)));
            count.fetch_add(1, SeqCst);
        }
    });
    let goes_on = || {
        let before = synced.load(SeqCst);
        wait_until("writing to go on", || synced.load(SeqCst) > before + 100);
    };
    goes_on();
    log.remove("old").unwrap();
    wait_until("old entries to go", || rig.extent().0 > 1);

    let leader = rig.servers.leader_of(&rig.stream);
    rig.servers.kill(leader);
    goes_on();
    rig.servers.restart(leader);
    rig.servers.wait_until_ready();
    rig.servers.pause(rig.servers.leader_of(&rig.stream));
    goes_on();
    stop.store(true, SeqCst);
    writer.join().unwrap();

    let expected: Vec<u8> = (0..synced.load(SeqCst)).flat_map(record).collect();
    assert!(files(&rig.open(2)) == BTreeMap::from([("f".into(), expected)]));
}
