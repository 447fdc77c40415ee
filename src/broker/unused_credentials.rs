//! Settings under which no listener asks for the stored credentials, so that storing one would have
//! no effect. A broker with such settings holds a lock on a file in its data folder, which is how a
//! command that does not have them finds out.

use crate::Config;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

const NAME: &str = "credentials-unused";

#[derive(Debug, thiserror::Error)]
#[error(
    "no listener asks for stored credentials, so this would have no effect; add an [[auth.link]] \
     with type = \"credentials\" to the settings, or to a listener's own auth table, and reload"
)]
pub struct CredentialsUnused;

/// The locked file, which is removed when this is dropped.
pub struct UnusedMarker {
    path: PathBuf,
    _lock: File,
}

pub fn check_settings(config: &Config) -> Result<(), CredentialsUnused> {
    let mut asks = config.listeners.iter().map(|listener| match &listener.auth {
        Some(own) => own.lists_credentials(),
        None => config.auth.lists_credentials() || config.auth.implies_credentials(),
    });
    if asks.any(|asks| asks) { Ok(()) } else { Err(CredentialsUnused) }
}

/// Checks the settings of the broker that is running on this folder, if one is.
pub fn check_running(data_dir: &Path) -> Result<(), CredentialsUnused> {
    match File::open(data_dir.join(NAME)).map(|file| file.try_lock_shared()) {
        Ok(Err(TryLockError::WouldBlock)) => Err(CredentialsUnused),
        _ => Ok(()),
    }
}

impl UnusedMarker {
    /// Takes or gives up the lock as the settings ask. If that fails, the next call tries again.
    pub fn update(marker: &mut Option<Self>, config: &Config) {
        if check_settings(config).is_ok() {
            *marker = None;
        } else if marker.is_none() {
            let path = config.data_dir.join(NAME);
            let locked = File::create(&path).ok().filter(|file| file.try_lock().is_ok());
            *marker = locked.map(|_lock| Self { path, _lock });
        }
    }
}

impl Drop for UnusedMarker {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
