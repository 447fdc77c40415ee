//! Reloads the credentials file when it changes, at the cost of one `stat` for each login.

use super::file::{CredentialsFileError, Document};
use super::index::CredentialIndex;
use parking_lot::{Mutex, RwLock};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::mem;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct CredentialsWatcher {
    path: PathBuf,
    /// The index of the last valid file. The lock is never held during I/O, so a reactor may take it.
    index: RwLock<Arc<CredentialIndex>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How many times a valid file has been reloaded.
    generation: u64,
    /// The last file that was read, valid or not. It is held open so that no later file can get its
    /// inode number: file times are too coarse to tell two quick changes apart.
    seen: Option<(FileVersion, File)>,
    /// The read error that was logged last. Each login retries the read, and must not log it again.
    logged_read_error: Option<ErrorKind>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct FileVersion {
    inode: (u64, u64),
    bytes: u64,
    changed: (i64, i64),
}

impl CredentialsWatcher {
    pub fn new(path: PathBuf) -> Result<Self, CredentialsFileError> {
        let path = std::path::absolute(&path).unwrap_or(path);
        let mut state = State::default();
        let index = RwLock::new(Arc::new(state.load(&path)?));
        Ok(Self { path, index, state: Mutex::new(state) })
    }

    /// Returns the index, reloaded if the file has changed. Logins wait for the reload, so that none
    /// succeeds with a credential that has been removed.
    pub fn current(&self) -> Arc<CredentialIndex> {
        self.refresh();
        self.index.read().clone()
    }

    /// Calls `look` with the credentials as they were last read. It does no I/O.
    pub fn peek<T>(&self, look: impl FnOnce(&CredentialIndex) -> T) -> T {
        look(&self.index.read())
    }

    /// Reads the file if it has changed, and returns a number that grows with each change.
    pub fn refresh(&self) -> u64 {
        let now =
            if_present(fs::metadata(&self.path)).map(|found| found.as_ref().map(FileVersion::of));
        let mut state = self.state.lock();
        if now.is_ok_and(|now| now == state.seen.as_ref().map(|(version, _)| *version)) {
            return state.generation;
        }
        match state.load(&self.path) {
            Ok(index) => {
                log::info!("{:?} now gives {} credentials", self.path, index.count());
                // The old one is freed outside the lock.
                let _old = mem::replace(&mut *self.index.write(), Arc::new(index));
                state.generation += 1;
                state.logged_read_error = None;
            }
            Err(error) => {
                let read_error = match &error {
                    CredentialsFileError::Read { source, .. } => Some(source.kind()),
                    _ => None,
                };
                if read_error.is_none() || read_error != state.logged_read_error {
                    log::error!("the credentials stay as they were: {error}");
                }
                state.logged_read_error = read_error;
            }
        }
        state.generation
    }
}

impl State {
    /// Reads and parses the file. An unreadable file does not count as seen, since the cause may be
    /// temporary, such as a lack of file descriptors.
    fn load(&mut self, path: &Path) -> Result<CredentialIndex, CredentialsFileError> {
        let unreadable = |source| CredentialsFileError::Read { path: path.into(), source };
        let Some(mut file) = if_present(File::open(path)).map_err(unreadable)? else {
            self.seen = None;
            return Ok(CredentialIndex::new(Document::empty()));
        };
        let version = FileVersion::of(&file.metadata().map_err(unreadable)?);
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(unreadable)?;
        self.seen = Some((version, file));
        Ok(CredentialIndex::new(Document::parse(&bytes, path)?))
    }
}

impl FileVersion {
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
