//! The one port between a shard and the cluster: typed inputs and outputs, and the shard's end of them.
//!
//! In a cluster, all that is published leaves through the port, and the cluster's thread sends it to
//! the nodes that have subscribers, this one included. There it enters through the first shard's
//! ingress, and is routed as on a single broker. So a session is fed from one place, where it can be
//! exported between two messages. `shard/node` has that receiving side.

mod claim;
mod egress;
mod export;
mod input;
mod output;
mod port;

pub use claim::{ClaimRequest, HeldSession, RemoteConnect, TakeoverRefusal};
pub use export::{ExportedMessage, QueueExport, QueuePage, SessionExport};
pub use input::{ClusterCommand, ClusterInput, ExportRequest, Forwarded, ImportOutcome};
pub use input::{LastImport, RetainedPage};
pub use output::{Announcement, ClusterOutput, Decided, FilterFlag, FlagChange, HybridClock};
pub use output::{InterestChange, TurnOutput, Uplink};
pub use port::ClusterPort;
