use super::reserve::Reserve;
use super::{Disk, DiskSpace, StoreError};
use crate::atomic_file;
use parking_lot::Mutex;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The segment and the snapshot being written, and the segment before.
const OPEN_FILES: usize = 4;

/// A data folder, locked for as long as this lives.
pub struct Folder {
    path: PathBuf,
    handle: File,
    /// Most recently used last. A sync has to use the descriptor that wrote, to see its errors.
    writing: Mutex<Vec<(String, Arc<File>)>>,
    overwriting: Mutex<Option<(String, File)>>,
    reserve: Reserve,
}

impl Folder {
    /// Creates the folder if it is missing.
    pub fn create(path: &Path) -> Result<Self, StoreError> {
        atomic_file::create_folder(path)?;
        Self::open(path)
    }

    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let handle = File::open(path)?;
        match handle.try_lock() {
            Ok(()) => {
                let path = std::path::absolute(path)?;
                let reserve = Reserve::in_folder(&path);
                Ok(Self {
                    path,
                    handle,
                    writing: Mutex::default(),
                    overwriting: Mutex::default(),
                    reserve,
                })
            }
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    fn for_writing(&self, name: &str) -> io::Result<Arc<File>> {
        let mut writing = self.writing.lock();
        let entry = match writing.iter().position(|(open, _)| open == name) {
            Some(at) => writing.remove(at),
            None => {
                let mut options = OpenOptions::new();
                options.append(true).create(true).mode(0o600);
                let file = self.reserve.draw_for(None, || options.open(self.path.join(name)));
                (name.into(), Arc::new(file?))
            }
        };
        let file = entry.1.clone();
        writing.push(entry);
        if writing.len() > OPEN_FILES {
            writing.remove(0);
        }
        Ok(file)
    }

    fn forget(&self, name: &str) {
        self.writing.lock().retain(|(open, _)| open != name);
        self.overwriting.lock().take_if(|(open, _)| open == name);
    }
}

/// Returns the plain files of a folder that may be changing.
pub(super) fn list(path: &Path) -> io::Result<Vec<(String, u64)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        match (entry.file_name().into_string(), fs::metadata(entry.path())) {
            (Ok(name), Ok(metadata)) if metadata.is_file() => files.push((name, metadata.len())),
            (_, Err(error)) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(files)
}

/// Returns the room on the file system that has `path`. Some have no size, and report 0.
pub fn space_at(path: &Path) -> Option<DiskSpace> {
    let status = rustix::fs::statvfs(path).ok().filter(|status| status.f_blocks > 0)?;
    Some(DiskSpace {
        total_bytes: status.f_blocks.saturating_mul(status.f_frsize),
        free_bytes: status.f_bavail.saturating_mul(status.f_frsize),
        reserved_bytes: 0,
    })
}

impl Disk for Folder {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        list(&self.path)
    }

    fn read(&self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        File::open(self.path.join(name))?.read_exact_at(buffer, offset)
    }

    fn append(&self, name: &str, mut bytes: &[u8]) -> io::Result<()> {
        let file = self.for_writing(name)?;
        while !bytes.is_empty() {
            match self.reserve.draw_for(Some(&file), || (&*file).write(bytes)) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => bytes = &bytes[count..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn truncate(&self, name: &str, length: u64) -> io::Result<()> {
        self.for_writing(name)?.set_len(length)
    }

    fn sync(&self, name: &str) -> io::Result<()> {
        self.for_writing(name)?.sync_data()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.forget(from);
        self.reserve.draw_for(None, || fs::rename(self.path.join(from), self.path.join(to)))?;
        self.handle.sync_all()
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.forget(name);
        self.reserve.refill_after(|| fs::remove_file(self.path.join(name)))
    }

    fn overwrite(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut overwriting = self.overwriting.lock();
        let (_, file) = match &mut *overwriting {
            Some(entry) if entry.0 == name => entry,
            other => {
                let mut options = OpenOptions::new();
                options.write(true).create(true).mode(0o600);
                let file = self.reserve.draw_for(None, || options.open(self.path.join(name)))?;
                other.insert((name.into(), file))
            }
        };
        self.reserve.draw_for(None, || file.write_all_at(bytes, 0))
    }

    fn space(&self) -> Option<DiskSpace> {
        Some(DiskSpace { reserved_bytes: self.reserve.bytes(), ..space_at(&self.path)? })
    }

    fn reserve(&self, bytes: u64) -> io::Result<()> {
        self.reserve.resize(bytes)
    }
}
