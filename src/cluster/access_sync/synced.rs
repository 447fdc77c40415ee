//! What credentials and bans have in common: each kind is a list in a file.

use super::{SyncError, SyncedBroker};
use crate::Error;
use crate::access::bans::{self, Ban};
use crate::access::credentials::{Credential, file};
use crate::api::{edit_results, variant_name};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::path::Path;

pub trait Synced: Serialize + DeserializeOwned {
    const FILE: &str;
    /// The prefix of its keys in the bucket.
    const PREFIX: &str;
    /// Whether a file that lists nothing means something else than no file.
    const EMPTY_FILE_COUNTS: bool;

    /// Returns its key in the bucket, which is unique.
    fn key(&self) -> String;

    /// Returns its name in a log line.
    fn label(&self) -> String;

    /// Returns its client id and user name, which together are unique too.
    fn login(&self) -> Option<(Option<String>, Option<String>)> {
        None
    }

    /// Returns whether, as an edit of a file, it wins over a concurrent change in the cluster.
    fn prevails_over(&self, _other: &Self) -> bool {
        false
    }

    fn parse(bytes: &[u8], path: &Path) -> Result<Vec<Self>, SyncError>;

    fn render(all: Vec<Self>, decoy_key: &str) -> Result<Vec<u8>, SyncError>;

    /// Applies the file to connected clients, and returns how many it disconnected.
    fn enforce(broker: &dyn SyncedBroker) -> Result<usize, Error>;

    fn text(&self) -> String {
        serde_json::to_string(self).expect("it is plain data")
    }
}

impl Synced for Credential {
    const FILE: &str = file::NAME;
    const PREFIX: &str = edit_results::CREDENTIAL_PREFIX;
    const EMPTY_FILE_COUNTS: bool = true;

    fn label(&self) -> String {
        format!("credential {:?}", self.name)
    }

    fn key(&self) -> String {
        edit_results::credential_key(&self.name)
    }

    fn login(&self) -> Option<(Option<String>, Option<String>)> {
        Some((self.client_id.clone(), self.username.clone()))
    }

    fn parse(bytes: &[u8], path: &Path) -> Result<Vec<Self>, SyncError> {
        Ok(file::parse(bytes, path)?)
    }

    fn render(mut all: Vec<Self>, decoy_key: &str) -> Result<Vec<u8>, SyncError> {
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(file::render(all, decoy_key)?)
    }

    fn enforce(broker: &dyn SyncedBroker) -> Result<usize, Error> {
        broker.apply_credentials()
    }
}

impl Synced for Ban {
    const FILE: &str = bans::NAME;
    const PREFIX: &str = "ban-";
    const EMPTY_FILE_COUNTS: bool = false;

    fn label(&self) -> String {
        format!("the ban on {:?} {:?}", variant_name(self.kind), self.value)
    }

    fn key(&self) -> String {
        let name = [&[self.kind as u8], self.value.as_bytes()].concat();
        Self::PREFIX.to_owned() + &edit_results::digest(&name)
    }

    fn prevails_over(&self, other: &Self) -> bool {
        self.outlasts(other)
    }

    fn parse(bytes: &[u8], path: &Path) -> Result<Vec<Self>, SyncError> {
        Ok(bans::parse(bytes, path)?)
    }

    fn render(mut all: Vec<Self>, _: &str) -> Result<Vec<u8>, SyncError> {
        all.sort_by(|a, b| (a.kind, &a.value).cmp(&(b.kind, &b.value)));
        Ok(bans::render(all))
    }

    fn enforce(broker: &dyn SyncedBroker) -> Result<usize, Error> {
        broker.apply_bans()
    }
}
