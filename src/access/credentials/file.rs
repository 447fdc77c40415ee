//! `credentials.json`: its format, and changes to it.

use super::Credential;
use crate::access::password::random;
use crate::access::password::rewrite::{NewOwner, rewrite};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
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

pub(super) fn path(data_dir: &Path) -> PathBuf {
    data_dir.join(NAME)
}

/// None, if there is no file.
pub fn read(data_dir: &Path) -> Result<Vec<Credential>, String> {
    let path = path(data_dir);
    match fs::read(&path) {
        Ok(bytes) => Ok(Document::parse(&bytes, &path)?.credentials),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(format!("{path:?} cannot be read: {error}")),
    }
}

/// Creates the folder and the file if need be. `change` may be called more than once.
pub fn update(
    data_dir: &Path,
    mut change: impl FnMut(&mut Vec<Credential>) -> Result<(), String>,
) -> Result<(), String> {
    create_folder(data_dir).map_err(|error| format!("{data_dir:?} cannot be created: {error}"))?;
    let path = path(data_dir);
    rewrite(&path, NewOwner::Folder, |old| {
        let mut document = match old {
            Some(bytes) => Document::parse(bytes, &path)?,
            None => Document::empty(),
        };
        if document.decoy_key.is_none() {
            document.decoy_key = Some(hex::encode(random::<32>()?));
        }
        change(&mut document.credentials)?;
        document.render()
    })
}

/// `path` is for the error.
pub fn parse(bytes: &[u8], path: &Path) -> Result<Vec<Credential>, String> {
    Ok(Document::parse(bytes, path)?.credentials)
}

pub fn render(credentials: Vec<Credential>, decoy_key: &str) -> Result<Vec<u8>, String> {
    Document { version: VERSION, decoy_key: Some(decoy_key.into()), credentials }.render()
}

pub fn decoy_key(data_dir: &Path) -> Option<String> {
    let path = path(data_dir);
    Document::parse(&fs::read(&path).ok()?, &path).ok()?.decoy_key
}

pub fn create_folder(path: &Path) -> io::Result<()> {
    let absolute = std::path::absolute(path)?;
    let missing: Vec<_> = absolute.ancestors().take_while(|folder| !folder.exists()).collect();
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    missing
        .into_iter()
        .filter_map(Path::parent)
        .try_for_each(|parent| File::open(parent)?.sync_all())
}

impl Document {
    pub fn empty() -> Self {
        Self { version: VERSION, decoy_key: None, credentials: Vec::new() }
    }

    pub fn parse(bytes: &[u8], path: &Path) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            version: u64,
        }
        let bad = |why: String| format!("{path:?}: {why}");
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        // The version first, since nothing else of a newer file needs to make sense to us.
        let Head { version } = serde_json::from_slice(bytes).map_err(describe).map_err(bad)?;
        if version != VERSION {
            let advice = if version > VERSION { "; use a newer batonmq" } else { "" };
            return Err(bad(format!("it has version {version}, and we read {VERSION}{advice}")));
        }
        let document: Self = serde_json::from_slice(bytes).map_err(describe).map_err(bad)?;
        document.check().map_err(bad)?;
        Ok(document)
    }

    /// A file that another program wrote may have no key. Its first verifier is as secret.
    pub fn decoy_secret(&self) -> String {
        let first = || self.credentials.iter().find_map(|one| one.password.clone()).map(Into::into);
        self.decoy_key.clone().or_else(first).unwrap_or_default()
    }

    fn render(&self) -> Result<Vec<u8>, String> {
        self.check()?;
        let mut bytes = serde_json::to_vec_pretty(self).map_err(|error| error.to_string())?;
        bytes.push(b'\n');
        Ok(bytes)
    }

    fn check(&self) -> Result<(), String> {
        for credential in &self.credentials {
            credential.check().map_err(|why| format!("credential {:?}: {why}", credential.name))?;
        }
        check_distinct(&self.credentials)
    }
}

pub fn check_distinct(all: &[Credential]) -> Result<(), String> {
    let (mut names, mut logins) = (HashSet::new(), HashMap::new());
    for Credential { name, client_id, username, .. } in all {
        if !names.insert(name) {
            return Err(format!("two credentials are named {name:?}"));
        }
        if let Some(other) = logins.insert((client_id, username), name) {
            return Err(format!(
                "credentials {other:?} and {name:?} have the same client id and user name"
            ));
        }
    }
    Ok(())
}

/// serde quotes a value of the wrong type, and that may be a password.
fn describe(error: serde_json::Error) -> String {
    let text = error.to_string();
    match text.rsplit_once(", expected ") {
        Some((found, wanted)) if !found.starts_with("unknown field") => {
            format!("expected {wanted}")
        }
        _ => text.replace(char::is_control, " "),
    }
}
