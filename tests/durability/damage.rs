//! What a broker does at its start with a log that is not as it was written.

use super::common::*;
use super::files::*;
use crate::support::{Daemon, Publish};
use std::fs;
use std::path::PathBuf;

/// A stopped broker with three retained messages, each in a frame of its own, and its one segment.
pub fn three_retained() -> (Daemon, PathBuf) {
    let mut broker = Daemon::start("threads = 1");
    let mut sensor = broker.client("sensor");
    for (topic, text) in [("1", "first"), ("2", "second"), ("3", "third")] {
        sensor.publish(Publish::new(topic, text, 1).retained());
    }
    sensor.disconnect();
    broker.stop();
    let segment = last_segment(&broker.data_dir());
    (broker, segment)
}

/// A stopped broker with two segments and no snapshot.
fn two_segments() -> (Daemon, Vec<PathBuf>) {
    let mut broker = Daemon::start(SMALL_SEGMENTS);
    let mut sensor = broker.client("sensor");
    sensor.publish(Publish::new("1", format!("{:5000}", "first"), 1).retained());
    sensor.publish(Publish::new("2", "second", 1).retained());
    broker.stop();
    let segments = with_extension(&broker.data_dir(), "log");
    assert_eq!(segments.len(), 2);
    (broker, segments)
}

/// A stopped broker with a backlog of 100 messages in a snapshot of several frames.
pub fn compacted() -> (Daemon, PathBuf) {
    let mut broker = Daemon::start(SMALL_SEGMENTS);
    subscribe_and_leave(broker.address(), "device", "orders", 1);
    publish_numbers(&mut broker.client("shop"), "orders", 0..100, 1000);
    super::compaction::force(&broker);
    broker.stop();
    let snapshot = with_extension(&broker.data_dir(), "snap").pop().unwrap();
    (broker, snapshot)
}

#[test]
fn write_that_was_cut_short_is_removed_and_reported() {
    let (mut broker, segment) = three_retained();
    let end = fs::read(broker.data_dir().join("end")).unwrap();
    broker.launch("");
    broker.client("sensor").publish(Publish::new("3", "unsynced", 1).retained());
    broker.kill();
    // As if the power had failed before that sync.
    fs::write(broker.data_dir().join("end"), end).unwrap();
    let offset = edit(&segment, |bytes| {
        let at = bytes.windows(8).position(|window| window == b"unsynced").unwrap();
        let frame = frames(bytes).into_iter().find(|frame| frame.contains(&at)).unwrap();
        bytes.truncate(at);
        frame.start
    });
    store(&broker, &["check"]).expect(0, "torn tail");

    broker.launch("");
    let line = broker.await_log("torn tail");
    assert!(line.contains(&format!("{} at offset {offset}", name_of(&segment))), "{line}");
    broker.client("sensor").publish(Publish::new("4", "fourth", 1).retained());
    StopMode::Term.restart(&mut broker, 2);
    assert!(!broker.log().contains("torn tail"));
    assert_eq!(retained_texts(broker.address(), "#"), ["first", "second", "third", "fourth"]);
}

#[test]
fn zeros_or_garbage_behind_the_last_frame_are_a_torn_tail() {
    for tail in [vec![0; 4096], vec![0xff; 100], vec![7]] {
        let (mut broker, segment) = three_retained();
        edit(&segment, |bytes| bytes.extend(&tail));
        broker.launch("");
        broker.await_log(&format!("torn tail of {} bytes", tail.len()));
        assert_eq!(retained_texts(broker.address(), "#"), ["first", "second", "third"]);
    }
}

#[test]
fn damage_in_synced_data_is_refused_with_its_file_and_offset() {
    for text in ["first", "third"] {
        let (mut broker, segment) = three_retained();
        let offset = damage_text(&segment, text);
        let said = refusal(&mut broker);
        assert!(
            said.contains(&format!("000000000001.log is damaged at offset {offset}")),
            "{said}"
        );
        assert!(said.contains("batonmq store repair"));
    }
}

#[test]
fn damaged_length_of_a_frame_is_not_taken_for_a_torn_tail() {
    let (mut broker, segment) = three_retained();
    edit(&segment, |bytes| bytes[HEADER_BYTES + 3] = 0x7f);
    assert!(refusal(&mut broker).contains("is damaged at offset 28"));
}

#[test]
fn damaged_file_header_is_refused_and_repaired_without_loss() {
    let (mut broker, segment) = three_retained();
    edit(&segment, |bytes| bytes[..HEADER_BYTES].fill(0));
    assert!(refusal(&mut broker).contains("000000000001.log is damaged at offset 0"));

    store(&broker, &["repair"]).expect(0, "repaired");
    broker.launch("");
    assert_eq!(retained_texts(broker.address(), "#"), ["first", "second", "third"]);
}

#[test]
fn flipped_bit_in_the_format_number_is_damage() {
    let (mut broker, segment) = three_retained();
    edit(&segment, |bytes| bytes[10] ^= 1);
    let said = refusal(&mut broker);
    assert!(said.contains("is damaged at offset 0"), "{said}");
    assert_eq!(store(&broker, &["repair"]).expect(0, "repaired").count("retained messages"), 3);
}

#[test]
fn newer_format_is_refused_by_name_and_not_repaired() {
    let (mut broker, segment) = three_retained();
    edit(&segment, |bytes| {
        bytes[8..12].copy_from_slice(&99_u32.to_le_bytes());
        let checksum = crc32fast::hash(&bytes[..24]);
        bytes[24..HEADER_BYTES].copy_from_slice(&checksum.to_le_bytes());
    });
    assert!(refusal(&mut broker).contains("000000000001.log has format 99"));

    let before = contents(&broker.data_dir());
    store(&broker, &["check"]).expect(1, "has format 99");
    store(&broker, &["repair"]).expect(1, "has format 99");
    assert!(contents(&broker.data_dir()) == before);
}

#[test]
fn missing_segment_is_refused_and_the_rest_salvaged() {
    let (mut broker, segments) = two_segments();
    fs::remove_file(&segments[0]).unwrap();
    let said = refusal(&mut broker);
    assert!(said.contains("000000000001.log") && said.contains("the file is missing"), "{said}");

    store(&broker, &["repair"]).expect(0, "repaired");
    broker.launch("");
    assert_eq!(retained_texts(broker.address(), "#"), ["second"]);
}

#[test]
fn last_segment_that_is_removed_is_refused_and_the_rest_salvaged() {
    let (mut broker, segments) = two_segments();
    fs::remove_file(&segments[1]).unwrap();
    let damage = "000000000002.log is damaged at offset 0: the file is missing";
    assert!(refusal(&mut broker).contains(damage));
    store(&broker, &["check"]).expect(1, damage);
    store(&broker, &["backup", "copy"]).expect(1, damage);

    store(&broker, &["repair"]).expect(0, "repaired");
    broker.launch("");
    assert_eq!(retained_under(broker.address(), "#").len(), 1);
}

#[test]
fn last_segment_that_is_cut_is_refused_and_the_rest_salvaged() {
    for stop_mode in StopMode::BOTH {
        for is_between_frames in [false, true] {
            let (mut broker, segment) = three_retained();
            broker.launch("");
            let mut sensor = broker.client("sensor");
            sensor.publish(Publish::new("4", "fourth", 1).retained());
            await_logged(&mut sensor);
            stop_mode.end(&mut broker);
            edit(&segment, |bytes| {
                let at = bytes.windows(6).position(|window| window == b"fourth").unwrap();
                let frame = frames(bytes).into_iter().find(|frame| frame.contains(&at)).unwrap();
                bytes.truncate(if is_between_frames { frame.start } else { at });
            });
            assert!(refusal(&mut broker).contains("the file is cut short"));
            store(&broker, &["check"]).expect(1, "the file is cut short");
            store(&broker, &["backup", "copy"]).expect(1, "the file is cut short");

            store(&broker, &["repair"]).expect(0, "repaired");
            broker.launch("");
            assert_eq!(retained_texts(broker.address(), "#"), ["first", "second", "third"]);
        }
    }
}

#[test]
fn end_of_the_log_that_is_overwritten_is_not_taken_for_a_torn_tail() {
    let (mut broker, segment) = three_retained();
    edit(&segment, |bytes| {
        let half = bytes.len() / 2;
        bytes[half..].fill(0);
    });
    assert!(refusal(&mut broker).contains("a checksum does not match"));
}

#[test]
fn backup_that_is_cut_is_refused() {
    let (broker, _) = three_retained();
    let mut copy = Daemon::prepare();
    store(&broker, &["backup", copy.data_dir().to_str().unwrap()]).expect(0, "no damage");
    edit(&last_segment(&copy.data_dir()), |bytes| bytes.truncate(frames(bytes)[1].start));
    assert!(refusal(&mut copy).contains("the file is cut short"));
}

#[test]
fn folder_whose_log_has_gone_is_refused_until_a_repair_starts_a_new_one() {
    let (mut broker, segment) = three_retained();
    fs::remove_file(segment).unwrap();
    let said = refusal(&mut broker);
    assert!(said.contains("all of its files are gone") && said.contains("store repair"), "{said}");
    store(&broker, &["check"]).expect(1, "all of its files are gone");

    store(&broker, &["repair"]).expect(0, "repaired");
    broker.launch("");
    assert!(retained_texts(broker.address(), "#").is_empty());
}

#[test]
fn log_whose_end_file_is_lost_opens_whole() {
    let (mut broker, _) = three_retained();
    fs::write(broker.data_dir().join("end"), "").unwrap();
    store(&broker, &["check"]).expect(0, "`end` is missing or not sound");
    broker.launch("");
    assert_eq!(retained_texts(broker.address(), "#"), ["first", "second", "third"]);
    broker.stop();
    assert!(!store(&broker, &["check"]).text.contains("`end`"));
}

#[test]
fn earlier_segment_that_lost_whole_frames_is_refused() {
    let (mut broker, segments) = two_segments();
    edit(&segments[0], |bytes| bytes.truncate(frames(bytes)[1].start));
    assert!(refusal(&mut broker).contains("the file's length has changed"));
}

#[test]
fn snapshot_that_is_cut_short_is_refused() {
    let (mut broker, snapshot) = compacted();
    edit(&snapshot, |bytes| bytes.truncate(frames(bytes)[1].start));
    assert!(refusal(&mut broker).contains("the snapshot is cut short"));
}

#[test]
fn snapshot_without_its_segment_is_refused() {
    let (mut broker, snapshot) = compacted();
    fs::remove_file(snapshot.with_extension("log")).unwrap();
    assert!(refusal(&mut broker).contains("the file is missing"));
}

#[test]
fn segments_without_their_snapshot_are_refused() {
    let (mut broker, _) = compacted();
    for path in with_extension(&broker.data_dir(), "snap").iter() {
        fs::remove_file(path).unwrap();
    }
    assert!(refusal(&mut broker).contains("the file is missing"));
}

#[test]
fn other_files_in_the_folder_are_left_alone() {
    let (mut broker, _) = three_retained();
    let others = ["notes.txt", "7.log", "notes.tmp"].map(|name| broker.data_dir().join(name));
    for path in others.iter() {
        fs::write(path, "not the broker's").unwrap();
    }
    broker.launch("");
    assert!(others.iter().all(|path| path.exists()));
}
