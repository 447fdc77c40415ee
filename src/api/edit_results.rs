//! How a command that has edited a file of a cluster's node learns what the cluster made of that. It
//! goes through the data folder, so it needs no admin port.

use crate::atomic_file::{self, NewOwner, create_folder};
use aws_lc_rs::digest::SHA256;
use serde::{Deserialize, Serialize};
use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

/// In the data folder, from the first time that it is a cluster's node.
pub const FOLDER: &str = "cluster-access";
pub const CREDENTIAL_PREFIX: &str = "credential-";
const OUTCOMES: &str = "outcomes.json";
const OUTCOMES_MAX: usize = 256;
const PATIENCE: Duration = Duration::from_secs(30);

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

pub fn credential_key(name: &str) -> String {
    CREDENTIAL_PREFIX.to_owned() + &digest(name.as_bytes())
}

pub fn digest(bytes: &[u8]) -> String {
    hex::encode(&aws_lc_rs::digest::digest(&SHA256, bytes).as_ref()[..16])
}

/// A node holds this while it runs.
pub fn lock(data_dir: &Path) -> Result<File, String> {
    let folder = data_dir.join(FOLDER);
    let opened = create_folder(&folder).and_then(|()| File::open(&folder));
    let locked = opened.and_then(|folder| folder.lock().map(|()| folder));
    locked.map_err(|error| format!("{folder:?} cannot be created and locked: {error}"))
}

pub fn record(data_dir: &Path, new: Vec<EditResult>) -> Result<(), String> {
    let mut all = results(data_dir);
    all.extend(new);
    let recent = serde_json::to_vec(&all[all.len().saturating_sub(OUTCOMES_MAX)..]);
    let recent = recent.map_err(|error| error.to_string())?;
    atomic_file::write(&data_dir.join(FOLDER).join(OUTCOMES), NewOwner::Folder, &recent)
        .map_err(|error| error.to_string())
}

/// Waits for the node to take up an edit of `key`, which began at the wall time `since_ms`.
pub fn await_status(data_dir: &Path, key: &str, since_ms: u64) -> Result<EditStatus, String> {
    let (folder, deadline) = (data_dir.join(FOLDER), Instant::now() + PATIENCE);
    if !folder.exists() {
        return Ok(EditStatus::NoCluster);
    }
    while Instant::now() < deadline {
        let mut known = results(data_dir).into_iter();
        if let Some(found) = known.find(|result| result.key == key && result.at_ms >= since_ms) {
            return found.problem.map_or(Ok(EditStatus::InForce), Err);
        }
        match File::open(&folder).map_err(TryLockError::Error).and_then(|f| f.try_lock_shared()) {
            Ok(()) => return Ok(EditStatus::Waiting),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(25)),
            Err(error) => return Err(format!("{folder:?} cannot be opened: {error}")),
        }
    }
    Err(format!(
        "the change is in this node's file, but has not reached the cluster in {PATIENCE:?}; \
         the node keeps trying, and its log says why"
    ))
}

fn results(data_dir: &Path) -> Vec<EditResult> {
    let bytes = fs::read(data_dir.join(FOLDER).join(OUTCOMES)).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}
