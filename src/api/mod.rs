//! What the admin port, the commands and the nodes of a cluster exchange.

pub mod edit_results;
