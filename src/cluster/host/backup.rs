//! Copies a cluster's state into a single broker's data folder. It needs NATS, and no node.
//! `store::merge` explains the two cuts.

use super::membership::{Membership, MembershipStore};
use super::retry_at_start;
use crate::cluster::access_sync::{self, SyncError};
use crate::cluster::nats::{Cut, LogCopy, Nats, NatsError};
use crate::config::ClusterSettings;
use crate::store::{self, NodeLog, Report, StoreError};
use futures_util::future::try_join_all;
use std::io;
use std::path::Path;

/// How often a backup starts over, because a log was compacted or the membership list changed.
const ATTEMPTS_MAX: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Nats(#[from] NatsError),
    #[error(transparent)]
    Access(#[from] SyncError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    System(#[from] io::Error),
    #[error("these NATS servers have no cluster named {0:?}; check cluster.name")]
    NoCluster(String),
    #[error(
        "the stream with the log of node {0:?} is gone; remove that node to give up what it held"
    )]
    LogGone(String),
    #[error("the logs were compacted faster than they were read, {ATTEMPTS_MAX} times; try again")]
    Outpaced,
}

/// Writes a folder that has all that the cluster had acknowledged when this was called. Returns the
/// names of the nodes too.
pub fn backup(settings: &ClusterSettings, to: &Path) -> Result<(Vec<String>, Report), BackupError> {
    let target = store::create_backup_folder(to)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (logs, access_files) = runtime.block_on(async {
        let nats = retry_at_start(|| Nats::connect(settings, "backup")).await?;
        if !retry_at_start(|| nats.has_bucket("roster")).await? {
            return Err(BackupError::NoCluster(settings.name.clone()));
        }
        let membership_store =
            MembershipStore::new(retry_at_start(|| nats.bucket("roster")).await?);
        for _ in 0..ATTEMPTS_MAX {
            if let Some(logs) = copy_logs(&nats, &membership_store, to).await? {
                let bucket = retry_at_start(|| nats.bucket("access")).await?;
                return Ok((logs, access_sync::export(bucket).await?));
            }
        }
        Err(BackupError::Outpaced)
    })?;
    if logs.is_empty() {
        return Err(BackupError::NoCluster(settings.name.clone()));
    }
    let names = logs.iter().map(|log| log.name.clone()).collect();
    Ok((names, store::merge(logs, &target, &access_files)?))
}

/// Returns `None` if it has to start over.
async fn copy_logs(
    nats: &Nats,
    membership_store: &MembershipStore,
    folder: &Path,
) -> Result<Option<Vec<NodeLog>>, BackupError> {
    let membership = retry_at_start(|| membership_store.read()).await?;
    let first_cuts = cut_all(nats, &membership).await?;
    let second_cuts = cut_all(nats, &membership).await?;
    // A node that has joined or left in the meantime may have taken sessions with it.
    if !retry_at_start(|| membership_store.is_current(&membership)).await? {
        return Ok(None);
    }
    let cuts = first_cuts.into_iter().zip(second_cuts);
    let mut reads = Vec::new();
    for ((name, entry), cuts) in membership.nodes.iter().zip(cuts) {
        let cuts = match cuts {
            (Some(first), Some(second)) => [first, second],
            (None, _) if !entry.has_merged_retained => continue,
            _ => return Err(BackupError::LogGone(name.clone())),
        };
        reads.push(async move {
            let copy = retry_at_start(|| LogCopy::read(nats, name, cuts, folder)).await?;
            let Some(copy) = copy else { return Ok::<_, BackupError>(None) };
            let log = NodeLog {
                name: name.clone(),
                number: entry.number,
                has_merged_retained: entry.has_merged_retained,
                first_cut: copy.first_cut.clone(),
                disk: Box::new(copy),
            };
            Ok(log.shows_first_cut()?.then_some(log))
        });
    }
    Ok(try_join_all(reads).await?.into_iter().collect())
}

async fn cut_all(nats: &Nats, membership: &Membership) -> Result<Vec<Option<Cut>>, NatsError> {
    let cut = async |name: &String| retry_at_start(|| Cut::make(nats, name)).await;
    try_join_all(membership.nodes.keys().map(cut)).await
}
