//! Reads, validates and writes `credentials.json`.

use super::{Credential, CredentialError};
use crate::access::password::{RandomError, random};
use crate::access::redact;
use crate::atomic_file::{self, NewOwner, UpdateError, WriteError};
use crate::bom;
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

const VERSION: u64 = 1;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Document {
    version: u64,
    /// Keeps the salts that unknown users are shown the same across edits and restarts.
    decoy_key: Option<String>,
    pub credentials: Vec<Credential>,
}

pub const NAME: &str = "credentials.json";

/// Why the credentials file cannot be read or written.
#[derive(Debug, thiserror::Error)]
pub enum CredentialsFileError {
    #[error("{path:?} cannot be read: {source}")]
    Read { path: PathBuf, source: io::Error },
    #[error("{path:?} cannot be created: {source}")]
    CreateFolder { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error("{path:?}: {source}")]
    Parse { path: PathBuf, source: DocumentError },
    /// The credentials that were to be written are not valid.
    #[error(transparent)]
    Invalid(#[from] DocumentError),
    #[error(transparent)]
    Random(#[from] RandomError),
}

/// Why the content of a credentials file is not valid.
#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    #[error("{redacted}")]
    Json { redacted: String },
    #[error("it has version {0}, and we read {VERSION}")]
    OlderVersion(u64),
    #[error("it has version {0}, and we read {VERSION}; use a newer batonmq")]
    NewerVersion(u64),
    #[error("credential {name:?}: {source}")]
    Credential { name: String, source: CredentialError },
    #[error(transparent)]
    Duplicate(#[from] DuplicateError),
}

/// How two credentials conflict.
#[derive(Debug, thiserror::Error)]
pub enum DuplicateError {
    #[error("two credentials are named {0:?}")]
    Name(String),
    #[error("credentials {0:?} and {1:?} have the same client id and user name")]
    Login(String, String),
}

pub(super) fn path(data_dir: &Path) -> PathBuf {
    data_dir.join(NAME)
}

/// Returns the stored credentials, which are none if there is no file.
pub fn read(data_dir: &Path) -> Result<Vec<Credential>, CredentialsFileError> {
    let path = path(data_dir);
    match fs::read(&path) {
        Ok(bytes) => parse(&bytes, &path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(source) => Err(CredentialsFileError::Read { path, source }),
    }
}

/// Changes the stored credentials, and creates the folder and the file if they are missing. `change`
/// may be called more than once.
pub fn update<E>(
    data_dir: &Path,
    mut change: impl FnMut(&mut Vec<Credential>) -> Result<(), E>,
) -> Result<(), UpdateError<E, CredentialsFileError>> {
    atomic_file::create_folder(data_dir).map_err(|source| {
        UpdateError::File(CredentialsFileError::CreateFolder { path: data_dir.into(), source })
    })?;
    let path = path(data_dir);
    let updated = atomic_file::update(&path, NewOwner::Folder, |old| {
        let mut document = Document::for_update(old, &path).map_err(UpdateError::File)?;
        change(&mut document.credentials).map_err(UpdateError::Rejected)?;
        document.render().map_err(|error| UpdateError::File(error.into()))
    });
    updated.map_err(|error| match error {
        UpdateError::Rejected(error) => error,
        UpdateError::File(error) => UpdateError::File(error.into()),
    })
}

/// Parses the content of a credentials file. `path` only names the file in an error.
pub fn parse(bytes: &[u8], path: &Path) -> Result<Vec<Credential>, CredentialsFileError> {
    Ok(Document::parse(bytes, path)?.credentials)
}

/// Checks the credentials, and returns the content of a file that holds them.
pub fn render(credentials: Vec<Credential>, decoy_key: &str) -> Result<Vec<u8>, DocumentError> {
    Document { version: VERSION, decoy_key: Some(decoy_key.into()), credentials }.render()
}

pub fn decoy_key(data_dir: &Path) -> Option<String> {
    let path = path(data_dir);
    Document::parse(&fs::read(&path).ok()?, &path).ok()?.decoy_key
}

impl Document {
    pub fn empty() -> Self {
        Self { version: VERSION, decoy_key: None, credentials: Vec::new() }
    }

    pub fn parse(bytes: &[u8], path: &Path) -> Result<Self, CredentialsFileError> {
        Self::from_json(bom::strip(bytes))
            .map_err(|source| CredentialsFileError::Parse { path: path.into(), source })
    }

    /// Parses the file's content, if there is any, and adds a decoy key if it has none.
    fn for_update(bytes: Option<&[u8]>, path: &Path) -> Result<Self, CredentialsFileError> {
        let mut document = match bytes {
            Some(bytes) => Self::parse(bytes, path)?,
            None => Self::empty(),
        };
        if document.decoy_key.is_none() {
            document.decoy_key = Some(hex::encode(random::<32>()?));
        }
        Ok(document)
    }

    fn from_json(bytes: &[u8]) -> Result<Self, DocumentError> {
        #[derive(Deserialize)]
        struct Head {
            version: u64,
        }
        // The version is read first, since the rest of a newer file may not parse.
        let Head { version } = serde_json::from_slice(bytes).map_err(redacted)?;
        if version > VERSION {
            return Err(DocumentError::NewerVersion(version));
        }
        if version != VERSION {
            return Err(DocumentError::OlderVersion(version));
        }
        let document: Self = serde_json::from_slice(bytes).map_err(redacted)?;
        document.check()?;
        Ok(document)
    }

    /// Returns the secret for decoys. A file that another program wrote may have no key, and then its
    /// first verifier serves, which is equally secret.
    pub fn decoy_secret(&self) -> String {
        let first = || self.credentials.iter().find_map(|one| one.password.clone()).map(Into::into);
        self.decoy_key.clone().or_else(first).unwrap_or_default()
    }

    fn render(&self) -> Result<Vec<u8>, DocumentError> {
        self.check()?;
        let mut bytes = serde_json::to_vec_pretty(self).map_err(redacted)?;
        bytes.push(b'\n');
        Ok(bytes)
    }

    fn check(&self) -> Result<(), DocumentError> {
        for credential in &self.credentials {
            credential.check().map_err(|source| DocumentError::Credential {
                name: credential.name.clone(),
                source,
            })?;
        }
        Ok(check_distinct(&self.credentials)?)
    }
}

/// Checks that no two credentials have the same name, or the same client id and user name.
pub fn check_distinct(all: &[Credential]) -> Result<(), DuplicateError> {
    let mut names = HashSet::new();
    let mut logins = HashMap::new();
    for Credential { name, client_id, username, .. } in all {
        if !names.insert(name) {
            return Err(DuplicateError::Name(name.clone()));
        }
        if let Some(other) = logins.insert((client_id, username), name) {
            return Err(DuplicateError::Login(other.clone(), name.clone()));
        }
    }
    Ok(())
}

fn redacted(error: serde_json::Error) -> DocumentError {
    DocumentError::Json { redacted: redact::json_error(&error) }
}
