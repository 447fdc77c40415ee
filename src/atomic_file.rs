//! Writes whole files atomically: a reader, or a restart after a crash, finds all of the old content
//! or all of the new. A new file gets mode 0600 by default, since most of these files hold secrets.

use std::convert::Infallible;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

const PRIVATE_MODE: u32 = 0o600;

/// Who owns a file that has to be created.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NewOwner {
    Caller,
    /// The folder's owner, if the caller may change owners. A command that root runs must not lock
    /// a service out of its own file.
    Folder,
}

#[derive(Debug, thiserror::Error)]
#[error("{path:?} cannot be written: {source}")]
pub struct WriteError {
    pub path: PathBuf,
    pub source: io::Error,
}

/// Why a read-modify-write of a file failed.
#[derive(Debug, thiserror::Error)]
pub enum UpdateError<E, F = WriteError> {
    /// The caller's function returned this error, and the file is unchanged.
    #[error("{0}")]
    Rejected(E),
    #[error("{0}")]
    File(F),
}

/// Replaces the file's content with what `change` returns. `change` gets the present content, or
/// `None` if there is no file. An existing file keeps its mode and owner.
///
/// A file lock serializes writers. `change` is called again if another writer created the file first.
pub fn update<E>(
    path: &Path,
    owner: NewOwner,
    change: impl FnMut(Option<&[u8]>) -> Result<Vec<u8>, E>,
) -> Result<(), UpdateError<E>> {
    update_with_mode(path, owner, PRIVATE_MODE, change)
}

fn update_with_mode<E>(
    path: &Path,
    owner: NewOwner,
    new_mode: u32,
    mut change: impl FnMut(Option<&[u8]>) -> Result<Vec<u8>, E>,
) -> Result<(), UpdateError<E>> {
    let failed = |source| UpdateError::File(WriteError { path: path.into(), source });
    loop {
        let Some(mut old) = LockedFile::open(path).map_err(failed)? else {
            let content = change(None).map_err(UpdateError::Rejected)?;
            match create_unsynced(path, owner, new_mode, &content) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists && path.exists() => continue,
                created => return created.and_then(|()| sync_folder_of(path)).map_err(failed),
            }
        };
        let mut content = Vec::new();
        old.file.read_to_end(&mut content).map_err(failed)?;
        let content = change(Some(&content)).map_err(UpdateError::Rejected)?;
        return old.replace(&content).map_err(failed);
    }
}

/// Creates the file or replaces its content, as [`update`] does.
pub fn write(path: &Path, owner: NewOwner, content: &[u8]) -> Result<(), WriteError> {
    write_with_mode(path, owner, PRIVATE_MODE, content)
}

/// Like [`write()`], but a new file gets `new_mode`, less the umask.
pub fn write_with_mode(
    path: &Path,
    owner: NewOwner,
    new_mode: u32,
    content: &[u8],
) -> Result<(), WriteError> {
    match update_with_mode(path, owner, new_mode, |_| Ok::<_, Infallible>(content.into())) {
        Ok(()) => Ok(()),
        Err(UpdateError::File(error)) => Err(error),
    }
}

/// Creates the file, and fails if the path exists. After an error no new file remains.
pub fn create_new(path: &Path, owner: NewOwner, content: &[u8]) -> io::Result<()> {
    create_unsynced(path, owner, PRIVATE_MODE, content)?;
    sync_folder_of(path).inspect_err(|_| {
        let _ = fs::remove_file(path);
    })
}

/// Creates a folder and its missing parents with mode 0700, and syncs their directory entries.
pub fn create_folder(path: &Path) -> io::Result<()> {
    let absolute = std::path::absolute(path)?;
    let missing: Vec<_> = absolute.ancestors().take_while(|folder| !folder.exists()).collect();
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    for folder in missing {
        sync_folder_of(folder)?;
    }
    Ok(())
}

/// The file that is at a path now, locked against other writers.
struct LockedFile {
    file: File,
    /// A symbolic link is resolved, so that a replacement leaves it in place.
    path: PathBuf,
    metadata: Metadata,
}

impl LockedFile {
    fn open(path: &Path) -> io::Result<Option<Self>> {
        let target = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result?,
        };
        if !target.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        // A folder may have no canonical path, such as a container's under `/proc/PID/root`.
        let path = if path.is_symlink() { fs::canonicalize(path)? } else { path.into() };
        loop {
            let file = OpenOptions::new().read(true).write(true).open(&path)?;
            file.lock()?;
            // The writer that held the lock may have replaced the file.
            let metadata = file.metadata()?;
            let current = fs::metadata(&path)?;
            if metadata.dev() == current.dev() && metadata.ino() == current.ino() {
                return Ok(Some(Self { file, path, metadata }));
            }
        }
    }

    fn replace(self, content: &[u8]) -> io::Result<()> {
        let temporary = temporary_beside(&self.path, PRIVATE_MODE)?;
        fchown(&temporary, Some(self.metadata.uid()), Some(self.metadata.gid())).map_err(
            |error| io::Error::other(format!("its owner and group cannot be kept: {error}")),
        )?;
        temporary.as_file().set_permissions(self.metadata.permissions())?;
        write_and_sync(temporary.as_file(), content)?;
        temporary.persist(&self.path)?;
        sync_folder_of(&self.path)
    }
}

/// Syncs the content, but not the directory entry. Fails if the path exists.
fn create_unsynced(path: &Path, owner: NewOwner, mode: u32, content: &[u8]) -> io::Result<()> {
    let temporary = temporary_beside(path, mode)?;
    if owner == NewOwner::Folder {
        let folder = fs::metadata(folder_of(path))?;
        let _ = fchown(&temporary, Some(folder.uid()), Some(folder.gid()));
    }
    write_and_sync(temporary.as_file(), content)?;
    temporary.persist_noclobber(path)?;
    Ok(())
}

fn temporary_beside(path: &Path, mode: u32) -> io::Result<NamedTempFile> {
    // `tempfile_in` would add the temporary name to its errors.
    tempfile::Builder::new().prefix(".batonmq-").suffix(".tmp").make_in(folder_of(path), |path| {
        OpenOptions::new().write(true).create_new(true).mode(mode).open(path)
    })
}

fn write_and_sync(mut file: &File, content: &[u8]) -> io::Result<()> {
    file.write_all(content)?;
    file.sync_all()
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(folder_of(path))?.sync_all()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs::Permissions;
    use std::os::unix::fs::{PermissionsExt, chown, symlink};

    #[test]
    fn update_keeps_mode_owner_and_links() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let link = folder.path().join("link");
        symlink(&path, &link).unwrap();
        assert!(write(&link, NewOwner::Caller, b"").is_err(), "the link dangles");
        write(&path, NewOwner::Caller, b"a").unwrap();
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);

        fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
        let _only_root_can = chown(&path, Some(1883), Some(1883));
        let access = || fs::metadata(&path).map(|it| (it.mode(), it.uid(), it.gid())).unwrap();
        let before = access();
        update::<()>(&link, NewOwner::Caller, |old| Ok([old.unwrap(), b"b"].concat())).unwrap();
        let rejected = update(&link, NewOwner::Caller, |_| Err(()));
        assert!(matches!(rejected, Err(UpdateError::Rejected(()))));
        assert_eq!((fs::read(&path).unwrap(), access()), (b"ab".into(), before));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    }

    #[test]
    fn create_new_leaves_an_existing_file_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        create_new(&path, NewOwner::Caller, b"first").unwrap();
        let error = create_new(&path, NewOwner::Caller, b"second").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::AlreadyExists);
        assert_eq!(fs::read(&path).unwrap(), b"first");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}
