//! Changing a file of secrets, so that a reader or a crash finds all of the old or all of the new.

use super::random;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

/// Whose a file is if it has to be created. Its mode is then 0600.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NewOwner {
    Caller,
    /// If the caller may give it away: root's command must not lock a service out of its own file.
    Folder,
}

/// Gives the file what `change` makes of its content, which is `None` if there is no file. Mode and
/// owner stay. Rivals take turns, and `change` is called again if one of them created the file.
pub fn rewrite(
    path: &Path,
    owner: NewOwner,
    mut change: impl FnMut(Option<&[u8]>) -> Result<Vec<u8>, String>,
) -> Result<(), String> {
    let failed = |error: io::Error| format!("{path:?} cannot be written: {error}");
    loop {
        let Some(mut old) = Locked::open(path).map_err(failed)? else {
            match create(path, owner, &change(None)?) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists && path.exists() => continue,
                result => return result.map_err(failed),
            }
        };
        let mut content = Vec::new();
        old.file.read_to_end(&mut content).map_err(failed)?;
        return old.replace(&change(Some(&content))?).map_err(failed);
    }
}

/// The file that is at a path now, locked against other writers.
struct Locked {
    file: File,
    /// With links resolved, so that they stay links.
    path: PathBuf,
    metadata: Metadata,
}

impl Locked {
    fn open(path: &Path) -> io::Result<Option<Self>> {
        let path = match fs::canonicalize(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result?,
        };
        if !fs::metadata(&path)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        loop {
            let file = OpenOptions::new().read(true).write(true).open(&path)?;
            file.lock()?;
            // Whoever held the lock may have put another file in this one's place.
            let (metadata, current) = (file.metadata()?, fs::metadata(&path)?);
            if (metadata.dev(), metadata.ino()) == (current.dev(), current.ino()) {
                return Ok(Some(Self { file, path, metadata }));
            }
        }
    }

    fn replace(self, content: &[u8]) -> io::Result<()> {
        let mut draft = Draft::beside(&self.path)?;
        fchown(&draft.file, Some(self.metadata.uid()), Some(self.metadata.gid())).map_err(
            |error| io::Error::other(format!("its owner and group cannot be kept: {error}")),
        )?;
        draft.file.set_permissions(self.metadata.permissions())?;
        draft.fill(content)?;
        fs::rename(&draft.path, &self.path)?;
        File::open(folder_of(&self.path))?.sync_all()
    }
}

fn create(path: &Path, owner: NewOwner, content: &[u8]) -> io::Result<()> {
    let folder = File::open(folder_of(path))?;
    let mut draft = Draft::beside(path)?;
    if owner == NewOwner::Folder {
        let folder = folder.metadata()?;
        let _ = fchown(&draft.file, Some(folder.uid()), Some(folder.gid()));
    }
    draft.fill(content)?;
    // Unlike a rename, this fails if a rival got there first.
    fs::hard_link(&draft.path, path)?;
    drop(draft);
    folder.sync_all()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A temporary file, whose name goes when this is dropped.
struct Draft {
    file: File,
    path: PathBuf,
}

impl Draft {
    fn beside(path: &Path) -> io::Result<Self> {
        let tag = hex::encode(random::<8>().map_err(io::Error::other)?);
        let path = folder_of(path).join(format!(".batonmq-{tag}.tmp"));
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
        Ok(Self { file, path })
    }

    fn fill(&mut self, content: &[u8]) -> io::Result<()> {
        self.file.write_all(content)?;
        self.file.sync_all()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
