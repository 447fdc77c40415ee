//! The log: its records, its frames and its files. A sound log is recovered and compacted, which
//! must not change what it holds. A damaged one is repaired, and must then be sound.

pub mod files;

use super::memory_disk::{Files, MemoryDisk};
use batonmq::internals::{ClockReading, Epoch, Expiry, MessageBuf, MessageRef, Page, QueueEntry};
use batonmq::internals::{QoS, TopicFilter, TopicName, Writer, check, load, recover, repair};
use batonmq::internals::{Record, Recovered, StoreError, StoreSettings, StoredId, StoredSession};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use tempfile::TempDir;

pub fn run(input: &[u8]) -> bool {
    let mut last_ids = BTreeMap::new();
    let mut has_rising_ids = true;
    let files = files::build(input, |record| {
        if let Record::Message { id, .. } = record {
            has_rising_ids &= last_ids.insert(id.lane(), id) < Some(id);
        }
        check_round_trip(record);
    });
    let disk = Arc::new(MemoryDisk::new(files.clone()));
    let settings = StoreSettings::default();
    let (before, mut writer) = match recover(disk.clone(), &settings) {
        Ok(recovered) => recovered,
        Err(StoreError::Damaged { .. } | StoreError::Gone) => {
            check_repair(&files);
            return false;
        }
        Err(_) => return false,
    };
    let held = contents(&before, &writer);
    // It fails at the last file number.
    let Ok(compaction) = writer.cut() else { return false };
    compaction.run(&*disk, &writer.catalog, &AtomicBool::new(false), None).unwrap();
    writer.close().unwrap();
    let (after, writer) = recover(disk, &settings).unwrap();
    let held_after = contents(&after, &writer);
    // No broker writes other logs, and in them an id does not name one message.
    if has_rising_ids && before.sessions.iter().all(|(_, it)| has_distinct_packet_ids(it)) {
        assert_eq!(held_after, held);
    }
    true
}

fn has_distinct_packet_ids(session: &StoredSession) -> bool {
    let mut seen = BTreeSet::new();
    session.inflight.iter().all(|inflight| seen.insert(inflight.id))
}

fn check_round_trip(record: Record) {
    let mut bytes = Vec::new();
    record.encode(&mut bytes);
    let mut rest = &bytes[..];
    assert_eq!(Record::decode(&mut rest), Some(record));
    assert!(rest.is_empty());
}

pub fn folder_of(files: &Files) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
}

fn check_repair(files: &Files) {
    let folder = folder_of(files);
    let (report, copy) = match repair(folder.path()) {
        Err(error) if error.to_string().contains("file numbers") => return,
        repaired => repaired.unwrap(),
    };
    assert!(copy.is_some() && !report.damage.is_empty());
    assert!(check(folder.path()).unwrap().damage.is_empty());
}

/// Describes what a compaction has to keep.
fn contents(recovered: &Recovered, writer: &Writer) -> Vec<String> {
    let with_bodies = |entries: Vec<QueueEntry>| -> Vec<_> {
        let bodies = bodies(recovered, writer, &entries);
        entries
            .into_iter()
            .zip(bodies)
            .filter_map(|(it, body)| Some((it, digest(&body?))))
            .collect()
    };
    let mut lines = vec![format!("{:?}", (recovered.epoch_ceiling, recovered.clock))];
    for (id, it) in &recovered.sessions {
        // If records disagree on it, a snapshot keeps the connection's.
        let client_id = it.presence.as_ref().map_or(&it.client_id, |it| &it.client_id);
        let settings = (client_id, it.expiry_s, &it.owner, it.application, it.queue_caps);
        let connection = (&it.last_login, &it.presence, &it.will, it.epoch);
        let flows = (with_bodies(entries(it)), &it.awaiting_release);
        lines.push(format!("{:?}", (id, settings, connection, &it.subscriptions, flows)));
    }
    for (id, group) in &recovered.groups {
        let queued = group.queue.iter().flat_map(Page::iter).chain(group.held.values().cloned());
        lines.push(format!("{:?}", (id, &group.filter, with_bodies(queued.collect()))));
    }
    let retained = recovered.retained.iter().filter(|(_, body)| body.view().retain);
    lines.extend(retained.map(|(id, body)| format!("{id:?} {}", digest(body))));
    lines.extend(recovered.unsettled.iter().map(|unsettled| format!("{unsettled:?}")));
    lines.extend(recovered.heard.iter().map(|heard| format!("{heard:?}")));
    lines.extend(recovered.stamps.iter().map(|stamp| format!("{stamp:?}")));
    lines.sort();
    lines
}

fn digest(body: &MessageBuf) -> u32 {
    crc32fast::hash(body.bytes())
}

/// Returns a session's messages in flight, and then those in its queue.
pub fn entries(session: &StoredSession) -> Vec<QueueEntry> {
    let inflight = session.inflight.iter().filter_map(|inflight| inflight.entry.clone());
    inflight.chain(session.queue.iter().flat_map(Page::iter)).collect()
}

/// Loads the body of each entry, if the log has it.
pub fn bodies(log: &Recovered, writer: &Writer, entries: &[QueueEntry]) -> Vec<Option<MessageBuf>> {
    // A load waits for a later id to be written.
    let is_old = |id: &StoredId| id.counter() <= log.last_counter;
    let ids: Vec<_> = entries.iter().filter_map(|entry| entry.stored).filter(is_old).collect();
    let loaded = load(&*writer.disk, &writer.catalog, &ids).unwrap().unwrap();
    let by_id: BTreeMap<_, _> = loaded.into_iter().collect();
    entries.iter().map(|entry| by_id.get(&entry.stored?)?.clone()).collect()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let snapshot = files::input_for(include_bytes!("../../../fixtures/format-2/000000000003.snap"));
    let segment = files::input_for(include_bytes!("../../../fixtures/format-2/000000000003.log"));
    let whole = [&snapshot[..], &[files::SNAPSHOT], &segment, &[files::END]].concat();
    // One record of each kind that the fixture has, and then the other kinds.
    let mut by_tag = BTreeMap::new();
    files::build(&whole, |record| {
        let mut bytes = Vec::new();
        record.encode(&mut bytes);
        by_tag.entry(bytes[0]).or_insert(bytes);
    });
    let mut small: Vec<u8> = by_tag.into_values().flatten().collect();
    small.extend([files::MARK, files::SEGMENT]);
    small.extend(rare_records());
    vec![whole, snapshot, small, rare_records()]
}

fn rare_records() -> Vec<u8> {
    let [session, group, message] = [1, 2, 3].map(|counter| StoredId::new(9, counter).unwrap());
    let topic = TopicName::trusted(b"a");
    let filter = TopicFilter::trusted("$share/g/a");
    let body = MessageRef::new(topic, b"x", QoS::AtLeastOnce);
    let expiry = Expiry::new(Some(5));
    let entry = QueueEntry { stored: Some(message), expiry, ..QueueEntry::default() };
    let entry = || Cow::Borrowed(&entry);
    let records = [
        Record::Session {
            id: session,
            client_id: "c",
            expiry_s: 9,
            owner: None,
            application: true,
        },
        Record::Group { id: group, filter },
        Record::Message { id: message, routing: Some(Default::default()), retained: false, body },
        Record::Served { message, group },
        Record::Routed { session, up_to: message },
        Record::PushBack { owner: session, routed: true, entry: entry() },
        Record::PushFront { owner: group, entry: entry() },
        Record::Hold { group, entry: entry() },
        Record::HoldEnded { group, message: session },
        Record::Withdraw { session, group },
        Record::Expired { owner: group, now_ms: 6, count: 1 },
        Record::Cleared { owner: group },
        Record::Replay { session, filter },
        Record::Replayed { session, filter, next: Some(b"a") },
        Record::Heard { node: 1, up_to: message },
        Record::Claimed { session, epoch: Epoch(7) },
        Record::Stamp { topic, stamp: 2 },
        Record::Horizon { stamp: 1 },
        Record::Clock(ClockReading { steady_ms: 1, skew_ms: -1 }),
    ];
    let mut bytes = Vec::new();
    for record in records {
        record.encode(&mut bytes);
    }
    bytes
}
