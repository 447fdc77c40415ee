//! Which node a data folder belongs to. Without this, a mistyped name or lost streams would pass for a
//! new, empty cluster.

use super::membership::Membership;
use crate::atomic_file::{self, NewOwner, WriteError};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::{fs, io};

const FILE: &str = "node.json";

#[derive(PartialEq, Serialize, Deserialize)]
pub struct NodeIdentity {
    pub cluster: String,
    pub node: String,
}

/// Why a node does not start on a folder.
#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("{path:?} cannot be read: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Unwritable(#[from] WriteError),
    #[error(
        "this data folder belongs to node {node:?} of the cluster {cluster:?}; check --node and \
         cluster.name, or delete {path:?} to use the folder for another node"
    )]
    OtherNode { cluster: String, node: String, path: PathBuf },
    #[error(
        "this node has been in the cluster {cluster:?}, which these NATS servers do not have; check \
         cluster.servers and cluster.domain, or delete {path:?} to start an empty cluster"
    )]
    NoCluster { cluster: String, path: PathBuf },
}

impl NodeIdentity {
    /// Fails if the folder has been another node's, or if its cluster has gone.
    pub fn check(&self, data_dir: &Path, membership: &Membership) -> Result<(), IdentityError> {
        let path = data_dir.join(FILE);
        let read = fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice::<Self>(&bytes)?));
        match read {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(cause) => Err(IdentityError::Unreadable { path, cause }),
            Ok(recorded) if recorded != *self => Err(IdentityError::OtherNode {
                cluster: recorded.cluster,
                node: recorded.node,
                path,
            }),
            Ok(Self { cluster, .. }) if membership.nodes.is_empty() => {
                Err(IdentityError::NoCluster { cluster, path })
            }
            Ok(_) => Ok(()),
        }
    }

    /// Records that the folder is this node's, which is in the membership list.
    pub fn record(&self, data_dir: &Path) -> Result<(), IdentityError> {
        let path = data_dir.join(FILE);
        if !path.exists() {
            let json = serde_json::to_vec(self).expect("two names are plain data");
            atomic_file::write(&path, NewOwner::Folder, &json)?;
        }
        Ok(())
    }
}
