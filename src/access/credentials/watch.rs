//! Follows the credentials file as it changes, for one `stat` a login.

use super::file::Document;
use super::index::Index;
use parking_lot::{Mutex, RwLock};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::mem;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct Watch {
    path: PathBuf,
    /// Of the last file that was good. It is never locked over I/O, so a reactor may read it.
    index: RwLock<Arc<Index>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How many good files there have been.
    edition: u64,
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
        let mut state = State::default();
        let index = RwLock::new(Arc::new(state.load(&path)?));
        Ok(Self { path, index, state: Mutex::new(state) })
    }

    /// Logins wait for a reload, so that none gets in on a credential that has been removed.
    pub fn current(&self) -> Arc<Index> {
        self.refresh();
        self.index.read().clone()
    }

    /// Looks at the credentials as they were last read.
    pub fn peek<T>(&self, look: impl FnOnce(&Index) -> T) -> T {
        look(&self.index.read())
    }

    /// Reads the file if it has changed, and returns a number that grows with each change.
    pub fn refresh(&self) -> u64 {
        let now = if_present(fs::metadata(&self.path)).map(|found| found.as_ref().map(Stamp::of));
        let mut state = self.state.lock();
        if now.is_ok_and(|now| now == state.seen.as_ref().map(|(stamp, _)| *stamp)) {
            return state.edition;
        }
        match state.load(&self.path) {
            Ok(index) => {
                log::info!("{:?} now gives {} credentials", self.path, index.count());
                // The old one is freed outside the lock.
                let _old = mem::replace(&mut *self.index.write(), Arc::new(index));
                state.edition += 1;
                state.complaint = None;
            }
            Err(why) if state.complaint.as_ref() == Some(&why) => {}
            Err(why) => {
                log::error!("the credentials stay as they were, because of {why}");
                state.complaint = Some(why);
            }
        }
        state.edition
    }
}

impl State {
    /// A file that cannot be read does not count as seen: a shortage of descriptors passes.
    fn load(&mut self, path: &Path) -> Result<Index, String> {
        let unreadable = |error| format!("{path:?}: it cannot be read: {error}");
        let Some(mut file) = if_present(File::open(path)).map_err(unreadable)? else {
            self.seen = None;
            return Ok(Index::new(Document::empty()));
        };
        let stamp = Stamp::of(&file.metadata().map_err(unreadable)?);
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(unreadable)?;
        self.seen = Some((stamp, file));
        Ok(Index::new(Document::parse(&bytes, path)?))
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
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}
