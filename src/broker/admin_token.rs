//! The file with the admin port's token.

use crate::access::password::{RandomError, random};
use crate::atomic_file::{self, NewOwner, WriteError};
use crate::bom;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub const NAME: &str = "admin-token";
const CHARS_MIN: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum AdminTokenError {
    #[error("{path:?} cannot be read: {source}")]
    Read { path: PathBuf, source: io::Error },
    #[error(
        "{0:?} must hold one word of at least {CHARS_MIN} ASCII characters; remove it to have one made"
    )]
    Malformed(PathBuf),
    #[error("{path:?} cannot be created: {source}")]
    CreateFolder { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error(transparent)]
    Random(#[from] RandomError),
}

/// Returns the token, or `None` if there is no file yet.
pub fn read(data_dir: &Path) -> Result<Option<String>, AdminTokenError> {
    let path = data_dir.join(NAME);
    if !path.exists() {
        return Ok(None);
    }
    let text = fs::read_to_string(&path)
        .map_err(|source| AdminTokenError::Read { path: path.clone(), source })?;
    let token = bom::trim(&text);
    if token.len() < CHARS_MIN || !token.chars().all(|c| c.is_ascii_graphic()) {
        return Err(AdminTokenError::Malformed(path));
    }
    Ok(Some(token.into()))
}

/// Writes a random token, and returns it.
pub fn create(data_dir: &Path) -> Result<String, AdminTokenError> {
    let token = hex::encode(random::<32>()?);
    atomic_file::create_folder(data_dir)
        .map_err(|source| AdminTokenError::CreateFolder { path: data_dir.into(), source })?;
    atomic_file::write(&data_dir.join(NAME), NewOwner::Folder, format!("{token}\n").as_bytes())?;
    Ok(token)
}
