//! Follows the credentials file as it changes, for one `stat` a login.

use super::file::Document;
use super::index::Index;
use parking_lot::Mutex;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct Watch {
    path: PathBuf,
    state: Mutex<State>,
}

struct State {
    /// Of the last file that was good.
    index: Arc<Index>,
    /// The last file that was read, good or bad. It is held open so that no successor can get its
    /// inode number: file times are too coarse to tell two quick changes apart.
    seen: Option<(Stamp, File)>,
    /// What was logged last, so that it is not logged at each login.
    complaint: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    inode: (u64, u64),
    bytes: u64,
    changed: (i64, i64),
}

impl Watch {
    pub fn new(path: PathBuf) -> Result<Self, String> {
        let path = std::path::absolute(&path).unwrap_or(path);
        let index = Arc::new(Index::new(Document::empty()));
        let mut state = State { index, seen: None, complaint: None };
        state.load(&path)?;
        Ok(Self { path, state: Mutex::new(state) })
    }

    /// Logins wait for a reload, so that none gets in on a credential that has been removed.
    pub fn current(&self) -> Arc<Index> {
        let now = if_present(fs::metadata(&self.path)).map(|found| found.as_ref().map(Stamp::of));
        let mut state = self.state.lock();
        if now.is_ok_and(|now| now == state.seen.as_ref().map(|(stamp, _)| *stamp)) {
            return state.index.clone();
        }
        let complaint = state.load(&self.path).err();
        match &complaint {
            None => log::info!("{:?} now gives {} credentials", self.path, state.index.count()),
            Some(_) if complaint == state.complaint => {}
            Some(why) => log::error!("the credentials stay as they were, because of {why}"),
        }
        state.complaint = complaint;
        state.index.clone()
    }
}

impl State {
    /// A file that cannot be read does not count as seen: a shortage of descriptors passes.
    fn load(&mut self, path: &Path) -> Result<(), String> {
        let unreadable = |error| format!("{path:?}: it cannot be read: {error}");
        let Some(mut file) = if_present(File::open(path)).map_err(unreadable)? else {
            self.seen = None;
            self.index = Arc::new(Index::new(Document::empty()));
            return Ok(());
        };
        let stamp = Stamp::of(&file.metadata().map_err(unreadable)?);
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(unreadable)?;
        self.seen = Some((stamp, file));
        self.index = Arc::new(Index::new(Document::parse(&bytes, path)?));
        Ok(())
    }
}

impl Stamp {
    fn of(file: &Metadata) -> Self {
        let changed = (file.ctime(), file.ctime_nsec());
        Self { inode: (file.dev(), file.ino()), bytes: file.len(), changed }
    }
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
