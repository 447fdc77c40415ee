//! One file of the data folder as a copy of the cluster's entries.

use super::merge::{MergeBase, digest_of, entries, text_of};
use super::replica::Replica;
use super::{SyncError, Synced};
use crate::api::edit_results::{self, EditResult, digest};
use crate::atomic_file::{self, NewOwner, UpdateError};
use crate::model::wall_ms;
use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::marker::PhantomData;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A bad file that is younger may be one that an editor is still writing.
const SETTLING: Duration = Duration::from_secs(2);

pub struct Mirror<T> {
    path: PathBuf,
    base_path: PathBuf,
    base: MergeBase,
    /// The digest of the file as this run last wrote it.
    pub digest: Option<String>,
    /// A reload may have read what the file held before each of these.
    rewrites: u64,
    /// While the file has this signature and the replica this revision, there is nothing to do.
    settled: Option<(Option<FileSignature>, u64)>,
    kind: PhantomData<T>,
}

/// The bucket's id and decoy key, which the first node creates and all nodes' files share.
#[derive(serde::Deserialize, serde::Serialize)]
pub struct BucketIdentity {
    pub id: String,
    /// An unknown user must be shown the same salt on every node.
    pub decoy_key: String,
}

/// A file's inode, length and change time.
type FileSignature = (u64, u64, i64, i64);

impl<T: Synced> Mirror<T> {
    pub fn open(data_dir: &Path) -> Result<Self, SyncError> {
        let base_path = data_dir.join(edit_results::FOLDER).join(T::FILE);
        let bad = |source| SyncError::BadBase { path: base_path.clone(), file: T::FILE, source };
        let base = read(&base_path)?.map(|bytes| serde_json::from_slice(&bytes).map_err(bad));
        let base = base.transpose()?.unwrap_or_default();
        let path = data_dir.join(T::FILE);
        Ok(Self {
            path,
            base_path,
            base,
            digest: None,
            rewrites: 0,
            settled: None,
            kind: PhantomData,
        })
    }

    /// Returns a value that changes whenever the broker has to read the file again.
    pub fn version(&self) -> Option<String> {
        self.digest.as_ref().map(|digest| format!("{digest}.{}", self.rewrites))
    }

    pub fn is_settled(&self, replica: &Replica) -> bool {
        self.settled == Some((self.signature(), replica.revision()))
    }

    /// Takes the file's edits into the cluster, and then gives it what the cluster has.
    pub async fn reconcile(
        &mut self,
        replica: &mut Replica,
        about: &BucketIdentity,
        room: usize,
        results: &mut Vec<EditResult>,
    ) -> Result<(), SyncError> {
        if self.is_settled(replica) {
            return Ok(());
        }
        if self.base.cluster != about.id {
            self.base = MergeBase { cluster: about.id.clone(), ..MergeBase::default() };
            self.digest = None;
        }
        let signature = self.signature();
        let found = read(&self.path)?;
        let is_ours = found.as_deref().map(digest) == self.digest;
        let marker = marker_of::<T>();
        if T::EMPTY_FILE_COUNTS && found.is_some() && replica.value(&marker).is_none() {
            replica.commit(|_| (vec![(marker.clone(), Some("true".into()))], ())).await?;
        }
        match &found {
            _ if is_ours => {}
            Some(bytes) => self.take_edits(bytes, replica, room, results).await?,
            None => log::warn!("{:?} has gone, and is written again from the cluster", self.path),
        }
        let is_needed = found.is_some()
            || replica.value(&marker).is_some()
            || replica.values(T::PREFIX).next().is_some();
        let is_current =
            is_ours && found.is_some() && self.base.revision == replica.newest(T::PREFIX);
        if !is_needed {
            self.digest = None;
        } else if !is_current {
            // Metadata from after the write might be that of an edit, so the next tick settles it.
            return self.write(found.as_deref(), replica, about);
        }
        self.settled = Some((signature, replica.revision()));
        Ok(())
    }

    async fn take_edits(
        &mut self,
        bytes: &[u8],
        replica: &mut Replica,
        room: usize,
        results: &mut Vec<EditResult>,
    ) -> Result<(), SyncError> {
        let edits = match T::parse(bytes, &self.path) {
            Ok(file) => self.base.edits(file),
            Err(why) if self.age().is_some_and(|age| age < SETTLING) => return Err(why),
            // It has to make way, or this node would miss the cluster's changes.
            Err(why) => return self.set_aside(bytes, &why.to_string()),
        };
        let refusals = loop {
            let plan = |replica: &Replica| {
                let (writes, refusals) = self.base.plan(&edits, replica, room);
                let is_done = writes.is_empty();
                (writes, is_done.then_some(refusals))
            };
            if let Some(refusals) = replica.commit(plan).await? {
                break refusals;
            }
        };
        let at_ms = wall_ms();
        for (key, item) in &edits {
            let problem = refusals.get(key).map(|why| why.to_string());
            match &problem {
                None => {
                    self.base.digests.insert(key.clone(), digest_of(text_of(item).as_deref()));
                }
                Some(why) => {
                    let what = item.as_ref().map_or("a removal".into(), T::label);
                    log::warn!("{what} in {:?} is not taken into the cluster: {why}", self.path);
                }
            }
            results.push(EditResult { key: key.clone(), at_ms, problem });
        }
        if let taken @ 1.. = edits.len() - refusals.len() {
            log::info!("{taken} entries or removals in {:?} went into the cluster", self.path);
        }
        match refusals.len() {
            0 => Ok(()),
            count => {
                self.set_aside(bytes, &format!("{count} edits of {:?} are not taken", self.path))
            }
        }
    }

    /// Keeps a copy of a refused file. Its name comes from the content, so a retry makes no other.
    fn set_aside(&self, bytes: &[u8], why: &str) -> Result<(), SyncError> {
        let copy = self.path.with_file_name(format!("{}.refused-{}", T::FILE, &digest(bytes)[..8]));
        atomic_file::write(&copy, NewOwner::Folder, bytes)?;
        log::error!("{why}; the file is kept as {copy:?}, and replaced with what the cluster has");
        Ok(())
    }

    fn write(
        &mut self,
        found: Option<&[u8]>,
        replica: &Replica,
        about: &BucketIdentity,
    ) -> Result<(), SyncError> {
        // A file with two alike would not load. An edit too large for one change may pass that state.
        let mut logins = HashSet::new();
        let all = entries::<T>(replica);
        let all: Vec<_> = all.filter(|(_, t)| t.login().is_none_or(|l| logins.insert(l))).collect();
        if let left @ 1.. = replica.values(T::PREFIX).count() - all.len() {
            log::error!("{:?} lacks {left} entries of the cluster; use a newer batonmq", self.path);
        }
        let digests = all.iter().map(|(key, t)| (key.to_string(), digest_of(Some(&t.text()))));
        let cluster = about.id.clone();
        let revision = replica.newest(T::PREFIX);
        let base = MergeBase { cluster, revision, digests: digests.collect() };
        let bytes = T::render(all.into_iter().map(|(_, item)| item).collect(), &about.decoy_key)?;
        if found != Some(&bytes) {
            self.rewrites += 1;
            atomic_file::update(&self.path, NewOwner::Folder, |now| {
                if now == found {
                    Ok(bytes.clone())
                } else {
                    Err(SyncError::BeingEdited(self.path.clone()))
                }
            })
            .map_err(|error| match error {
                UpdateError::Rejected(error) => error,
                UpdateError::File(error) => error.into(),
            })?;
        }
        let text = serde_json::to_vec(&base).expect("it is plain data");
        self.base = base;
        self.digest = None;
        atomic_file::write(&self.base_path, NewOwner::Folder, &text)?;
        self.digest = Some(digest(&bytes));
        Ok(())
    }

    fn signature(&self) -> Option<FileSignature> {
        let file = fs::metadata(&self.path).ok()?;
        Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    }

    fn age(&self) -> Option<Duration> {
        fs::metadata(&self.path).ok()?.modified().ok()?.elapsed().ok()
    }
}

/// Returns the key which says that the cluster has this file, even if it is empty.
pub fn marker_of<T: Synced>() -> String {
    format!("has-{}", T::PREFIX)
}

fn read(path: &Path) -> Result<Option<Vec<u8>>, SyncError> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|source| SyncError::Read { path: path.into(), source }),
    }
}
