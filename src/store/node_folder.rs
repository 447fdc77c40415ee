//! The data folder of a cluster's node. It holds no log, because that is in JetStream.

use super::layout::Layout;
use super::{StoreError, folder};
use std::path::Path;

/// A node leaves at least one of these folders, from its first write to JetStream on.
const NODE_FOLDERS: [&str; 3] = ["cluster", "cluster-access", "before-cluster"];

/// Refuses a node's folder, where a new log would hide the node's state and block its return.
pub fn refuse_node_folder(path: &Path) -> Result<(), StoreError> {
    let was_node = NODE_FOLDERS.iter().any(|name| path.join(name).is_dir());
    if was_node && Layout::of(folder::list(path)?).files.is_empty() {
        return Err(StoreError::NodeFolder);
    }
    Ok(())
}
