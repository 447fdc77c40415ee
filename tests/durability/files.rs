//! A data folder from the outside, read as docs/internals/log-format.md describes it.

use crate::support::{Daemon, batonmq};
use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

pub const HEADER_BYTES: usize = 28;
pub const FRAME_HEADER_BYTES: usize = 12;

/// Sorted. A snapshot's extension is `snap` and a segment's is `log`.
pub fn with_extension(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut paths = plain_files(folder);
    paths.retain(|path| path.extension().is_some_and(|other| other == extension));
    paths
}

fn plain_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.is_file()).collect();
    paths.sort();
    paths
}

pub fn last_segment(folder: &Path) -> PathBuf {
    with_extension(folder, "log").pop().unwrap()
}

pub fn name_of(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

/// Of a folder in which files may come and go.
pub fn total_bytes(folder: &Path) -> u64 {
    plain_files(folder).iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum()
}

/// The log's files by name.
pub fn contents(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let paths = ["log", "snap", "tmp"].into_iter().flat_map(|end| with_extension(folder, end));
    paths.map(|path| (name_of(&path).into(), fs::read(&path).unwrap())).collect()
}

pub fn copy_log(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for (name, bytes) in contents(from) {
        fs::write(to.join(name), bytes).unwrap();
    }
}

pub fn occurrences(folder: &Path, text: &str) -> usize {
    let count =
        |bytes: &Vec<u8>| bytes.windows(text.len()).filter(|w| *w == text.as_bytes()).count();
    contents(folder).values().map(count).sum()
}

pub fn edit<T>(path: &Path, change: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let mut bytes = fs::read(path).unwrap();
    let result = change(&mut bytes);
    fs::write(path, bytes).unwrap();
    result
}

/// Each frame of a sound file, with its header.
pub fn frames(file: &[u8]) -> Vec<Range<usize>> {
    let mut frames = Vec::new();
    let mut at = HEADER_BYTES;
    while at < file.len() {
        let length = u32::from_le_bytes(file[at..at + 4].try_into().unwrap()) as usize;
        frames.push(at..at + FRAME_HEADER_BYTES + length);
        at += FRAME_HEADER_BYTES + length;
    }
    frames
}

/// Flips a bit where the file has `text`, and returns the offset of that frame.
pub fn damage_text(path: &Path, text: &str) -> usize {
    edit(path, |bytes| {
        let at = bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
        bytes[at] ^= 1;
        frames(bytes).into_iter().find(|frame| frame.contains(&at)).unwrap().start
    })
}

/// How a `batonmq store` command ended.
#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    /// Standard output, then standard error.
    pub text: String,
}

impl Outcome {
    /// The number on the report's line with this label.
    #[track_caller]
    pub fn count(&self, label: &str) -> usize {
        let count =
            self.text.lines().find_map(|line| line.strip_prefix(label)?.trim().parse().ok());
        count.unwrap_or_else(|| panic!("no count of {label} in {self:?}"))
    }

    #[track_caller]
    pub fn expect(self, code: i32, text: &str) -> Self {
        assert!(self.code == code && self.text.contains(text), "{self:?} lacks {text:?}");
        self
    }
}

/// Runs `batonmq store` in the broker's working directory.
pub fn store(broker: &Daemon, arguments: &[&str]) -> Outcome {
    let mut command = batonmq();
    let output =
        command.current_dir(broker.path("")).arg("store").args(arguments).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    Outcome { code: output.status.code().unwrap(), text }
}

/// Expects the broker to refuse its data folder and to leave it as it was. Returns what it said.
#[track_caller]
pub fn refusal(broker: &mut Daemon) -> String {
    let before = contents(&broker.data_dir());
    let status = broker.try_launch(batonmq(), "").expect_err("the broker started");
    assert_eq!(status.code(), Some(1));
    assert!(contents(&broker.data_dir()) == before, "the log was changed");
    broker.log()
}
