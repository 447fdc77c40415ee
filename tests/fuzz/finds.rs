//! What fuzzing has found, each with the other cases of its kind.

use super::targets::log::files::{self, FRAME, RAW_END, RENUMBER};
use super::targets::memory_disk::MemoryDisk;
use super::targets::{boot, log};
use batonmq::StoreError;
use batonmq::internals::{ClockReading, Epoch, MessageRef, QoS, Record, RoutingInfo, StoredId};
use batonmq::internals::{StoreSettings, TopicFilter, TopicName, Will, log_files, recover, repair};
use std::borrow::Cow;
use std::fs;
use std::sync::Arc;

const LAST_FILE_NUMBER: u64 = 999_999_999_999;

fn id(counter: u64) -> StoredId {
    StoredId::new(0, counter).unwrap()
}

fn message(topic: &[u8]) -> MessageRef<'_> {
    let message = MessageRef::new(TopicName::trusted(topic), b"x", QoS::AtLeastOnce);
    MessageRef { retain: true, expires_at_ms: Some(1), ..message }
}

fn input_of(record: &Record) -> Vec<u8> {
    let mut input = Vec::new();
    record.encode(&mut input);
    input.push(FRAME);
    input
}

#[track_caller]
fn assert_is_damage_that_a_repair_removes(record: &Record) {
    let input = input_of(record);
    let disk = Arc::new(MemoryDisk::new(files::build(&input, |_| {})));
    let result = recover(disk, &StoreSettings::default());
    assert!(matches!(result, Err(StoreError::Damaged { .. })), "{record:?}");
    log::run(&input);
}

#[test]
fn record_with_a_number_that_cannot_be_counted_on_from_is_damage() {
    let last_id = id((1 << 52) - 1);
    let session = id(1);
    let filter = TopicFilter::trusted("a");
    let routing = Some(RoutingInfo { source: None, version: u64::MAX });
    for record in [
        Record::Ceiling { epoch: Epoch(0), counter: u64::MAX, version: 0 },
        Record::Ceiling { epoch: Epoch(0), counter: last_id.counter(), version: 0 },
        Record::Ceiling { epoch: Epoch(u64::MAX), counter: 0, version: 0 },
        Record::Ceiling { epoch: Epoch(0), counter: 0, version: u64::MAX },
        Record::Clock(ClockReading { steady_ms: u64::MAX, skew_ms: 0 }),
        Record::Clock(ClockReading { steady_ms: 0, skew_ms: i64::MIN }),
        Record::Message { id: last_id, routing: None, retained: false, body: message(b"a") },
        Record::Message { id: id(1), routing, retained: false, body: message(b"a") },
        Record::Subscribe { session, filter, options: Default::default(), since: u64::MAX },
        Record::Claimed { session, epoch: Epoch(u64::MAX) },
        Record::Cleared { owner: last_id },
    ] {
        assert_is_damage_that_a_repair_removes(&record);
    }
}

#[test]
fn retained_message_or_will_with_an_invalid_topic_is_damage() {
    for topic in [&b""[..], b"a/#", b"+", b"a\0", b"\xff"] {
        let body = message(topic);
        let retained = Record::Message { id: id(1), routing: None, retained: true, body };
        assert_is_damage_that_a_repair_removes(&retained);
        let will = Will { message: body.to_message(), delay_s: 0, expiry_s: None, held_ms: None };
        let will = Record::Will { session: id(1), client_id: "c", will: Cow::Owned(will) };
        assert_is_damage_that_a_repair_removes(&will);
    }
}

#[test]
fn message_for_a_group_on_another_node_may_have_a_filter_as_its_topic() {
    let id = StoredId::new(3072, 1).unwrap();
    let record =
        Record::Message { id, routing: None, retained: false, body: message(b"$share/g/#") };
    assert!(boot::run(&input_of(&record)));
}

#[test]
fn end_file_that_names_an_impossible_segment_is_ignored() {
    let input = [&[RAW_END][..], &[0xff; 16]].concat();
    assert!(log::run(&input));
}

#[test]
fn file_with_an_impossible_number_is_no_part_of_the_log() {
    for name in [format!("{}.snap", u64::MAX), format!("{}.log", LAST_FILE_NUMBER + 1)] {
        let disk = MemoryDisk::new([(name, Vec::new())].into());
        assert!(log_files(&disk).unwrap().is_empty());
    }
}

#[test]
fn repair_at_the_last_file_number_is_refused_and_keeps_the_log() {
    let files = files::build(&[&[RENUMBER][..], &LAST_FILE_NUMBER.to_le_bytes()].concat(), |_| {});
    let folder = log::folder_of(&files);
    let error = repair(folder.path()).err().unwrap();
    assert_eq!(error.to_string(), "the log has used up its file numbers");
    for (name, bytes) in files {
        assert_eq!(fs::read(folder.path().join(name)).unwrap(), bytes);
    }
}
