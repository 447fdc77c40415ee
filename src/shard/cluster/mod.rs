//! The one port between a shard and the cluster: typed inputs and outputs, and the shard's end of them.
//!
//! In a cluster, all that is published leaves through the port, sorted by the nodes that have
//! subscribers, this one included. The cluster's thread takes it to them. There it enters through some
//! shard's ingress, and is routed as on a single broker. So all that feeds a session can be paused, and the
//! session exported between two messages. `shard/node` has that receiving side.

mod claim;
mod egress;
mod export;
mod held_acks;
mod input;
mod merge_pages;
mod node_router;
mod output;
mod port;
mod retained;
mod routes;
mod summary;

pub use claim::{
    ClaimHandle, ClaimRequest, HeldSession, RemoteConnect, Reservation, TakeoverRefusal,
};
pub use export::{ExportedMessage, QueueExport, QueuePage, SessionExport};
pub use input::{ClusterCommand, ClusterInput, Forwarded, ImportOutcome};
pub use input::{LastImport, PacketPart, ingress_shard};
pub use merge_pages::NodePages;
pub use output::{Announcement, ClusterOutput, FilterFlag, FlagChange, HybridClock};
pub use output::{InterestChange, NodeMessages, TurnOutput, Uplink};
pub use port::ClusterPort;
pub use retained::{ClusterPage, FirstPages, ReplayKey, ReplayScope, RetainedRead, RetainedReader};
pub use routes::{Destination, RoutingTable};
pub use summary::{FilterHash, FilterSummary};
