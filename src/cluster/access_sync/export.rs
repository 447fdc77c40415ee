//! The cluster's credentials and bans as the files of a single broker.

use super::merge::entries;
use super::mirror::{BucketIdentity, marker_of};
use super::replica::{ABOUT, Replica};
use super::{SyncError, Synced};
use crate::access::bans::Ban;
use crate::access::credentials::Credential;
use crate::cluster::nats::Bucket;

/// A key that holds nothing.
const BARRIER: &str = "barrier";

/// Returns the names and contents of the files, with every change that was made before the call.
pub async fn export(bucket: Bucket) -> Result<Vec<(&'static str, Vec<u8>)>, SyncError> {
    let mut replica = Replica::new(bucket);
    // Only a write shows that the server which answers is not behind.
    replica.commit(|_| (vec![(BARRIER.into(), None)], ())).await?;
    let Some(about) = replica.value(ABOUT) else { return Ok(Vec::new()) };
    let about: BucketIdentity =
        serde_json::from_str(about).map_err(|_| SyncError::BadKey(ABOUT))?;
    let files = [file::<Credential>(&replica, &about)?, file::<Ban>(&replica, &about)?];
    Ok(files.into_iter().flatten().collect())
}

fn file<T: Synced>(
    replica: &Replica,
    about: &BucketIdentity,
) -> Result<Option<(&'static str, Vec<u8>)>, SyncError> {
    let all: Vec<T> = entries(replica).map(|(_, item)| item).collect();
    if all.len() < replica.values(T::PREFIX).count() {
        return Err(SyncError::UnknownEntries(T::FILE));
    }
    if all.is_empty() && replica.value(&marker_of::<T>()).is_none() {
        return Ok(None);
    }
    Ok(Some((T::FILE, T::render(all, &about.decoy_key)?)))
}
