//! Tells a command that has edited a node's credentials file whether the cluster accepted the edit.
//! The results pass through the data folder, so this needs no admin port.

use crate::atomic_file::{self, NewOwner, WriteError, create_folder};
use aws_lc_rs::digest::SHA256;
use serde::{Deserialize, Serialize};
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// A folder in the data folder. It exists once the broker has been a node of a cluster.
pub const FOLDER: &str = "cluster-access";
pub const CREDENTIAL_PREFIX: &str = "credential-";
const RESULTS_FILE: &str = "outcomes.json";
const RESULTS_MAX: usize = 256;
const RESULT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize, Serialize)]
pub struct EditResult {
    pub key: String,
    /// Wall time.
    pub at_ms: u64,
    pub problem: Option<String>,
}

#[derive(PartialEq, Eq)]
pub enum EditStatus {
    NoCluster,
    /// The folder is that of a node which is not running.
    Waiting,
    InForce,
}

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("{folder:?} cannot be created and locked: {source}")]
    Lock { folder: PathBuf, source: io::Error },
    #[error("{folder:?} cannot be opened: {source}")]
    Open { folder: PathBuf, source: TryLockError },
    /// The `problem` that the node has recorded.
    #[error("{0}")]
    Refused(String),
    #[error(
        "the change is in this node's file, but has not reached the cluster in {RESULT_TIMEOUT:?}; \
         the node keeps trying, and its log says why"
    )]
    Timeout,
}

pub fn credential_key(name: &str) -> String {
    CREDENTIAL_PREFIX.to_owned() + &digest(name.as_bytes())
}

pub fn digest(bytes: &[u8]) -> String {
    hex::encode(&aws_lc_rs::digest::digest(&SHA256, bytes).as_ref()[..16])
}

/// Takes the lock that a node holds while it runs.
pub fn lock(data_dir: &Path) -> Result<File, EditError> {
    let folder = data_dir.join(FOLDER);
    let opened = create_folder(&folder).and_then(|()| File::open(&folder));
    let locked = opened.and_then(|folder| folder.lock().map(|()| folder));
    locked.map_err(|source| EditError::Lock { folder, source })
}

/// Appends results to the file that commands read, and drops the oldest.
pub fn record(data_dir: &Path, new: Vec<EditResult>) -> Result<(), WriteError> {
    let mut all = results(data_dir);
    all.extend(new);
    let recent = &all[all.len().saturating_sub(RESULTS_MAX)..];
    let bytes = serde_json::to_vec(recent).expect("it is plain data");
    atomic_file::write(&data_dir.join(FOLDER).join(RESULTS_FILE), NewOwner::Folder, &bytes)
}

/// Waits for the node to process an edit of `key` that was made at the wall time `since_ms`.
pub fn await_status(data_dir: &Path, key: &str, since_ms: u64) -> Result<EditStatus, EditError> {
    let folder = data_dir.join(FOLDER);
    let deadline = Instant::now() + RESULT_TIMEOUT;
    if !folder.exists() {
        return Ok(EditStatus::NoCluster);
    }
    while Instant::now() < deadline {
        let mut known = results(data_dir).into_iter();
        if let Some(found) = known.find(|result| result.key == key && result.at_ms >= since_ms) {
            return found
                .problem
                .map_or(Ok(EditStatus::InForce), |why| Err(EditError::Refused(why)));
        }
        match File::open(&folder).map_err(TryLockError::Error).and_then(|f| f.try_lock_shared()) {
            Ok(()) => return Ok(EditStatus::Waiting),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(25)),
            Err(source) => return Err(EditError::Open { folder, source }),
        }
    }
    Err(EditError::Timeout)
}

fn results(data_dir: &Path) -> Vec<EditResult> {
    let bytes = fs::read(data_dir.join(FOLDER).join(RESULTS_FILE)).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}
