//! Merges the logs of a cluster's nodes into the log of a single broker.
//!
//! Logs that are being written cannot be read at one instant, so each is cut twice, and every first
//! cut comes before every second. At some instant in between, the cluster held all that it had
//! acknowledged. Each log is read to its second cut, but it keeps what it gives away after its first:
//! a session that ends, a message for other nodes that is settled, and a copy of another node's retained
//! message. So whatever moves between two nodes meanwhile is in at least one log. Claims, ranks and `Heard`
//! records remove the duplicates.

mod node;
mod retained;
mod sessions;
#[cfg(test)]
mod tests;
mod unsettled;
mod write;

pub use node::NodeLog;

use super::end::End;
use super::format::FileName;
use super::{Disk, Folder, Report, StoreError, tools};

/// Writes one log into an empty folder, and the files in `beside` next to it.
pub fn merge(
    logs: Vec<NodeLog>,
    target: &Folder,
    beside: &[(&str, Vec<u8>)],
) -> Result<Report, StoreError> {
    let mut nodes = Vec::new();
    let mut copies = Vec::new();
    for (at, log) in logs.into_iter().enumerate() {
        let name = log.name.clone();
        let (node, sessions) =
            log.read(at).map_err(|cause| StoreError::Node { name, cause: cause.into() })?;
        nodes.push(node);
        copies.extend(sessions);
    }
    // First, so that a merge which is interrupted does not pass for an empty broker.
    let file = FileName::segment(1);
    End { file, bytes: 0 }.write_and_sync(target)?;
    for (name, bytes) in beside {
        tools::write_file(target, name, bytes)?;
    }
    write::write(&nodes, sessions::choose(copies), target)?;
    let bytes = target.list()?.into_iter().find(|(name, _)| *name == file.to_string());
    End { file, bytes: bytes.map_or(0, |(_, bytes)| bytes) }.write_and_sync(target)?;
    tools::report(target)
}
