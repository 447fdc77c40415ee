//! Lists the nodes, and sends queries to them.

use super::{Answer, QueryError};
use crate::api::MissingNode;
use crate::api::query::Query;
use crate::broker::BrokerState;
use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::timeout;

/// For another process that is alive and does not answer. Its own timeouts are shorter.
const REMOTE_TIMEOUT: Duration = Duration::from_secs(25);

/// A node, and where it runs.
#[derive(Clone)]
pub struct NodeAddress {
    pub name: String,
    /// The node whose process runs it.
    pub host: Option<String>,
    /// Changes whenever the node's shards are started anew.
    pub term: u64,
}

/// The stream of answers to one query.
pub enum Answers {
    Local(mpsc::Receiver<Answer>),
    #[cfg(feature = "cluster")]
    Remote(Box<crate::cluster::calls::Call>),
}

impl BrokerState {
    /// Returns all nodes, sorted by name. A single broker is its only node.
    pub fn nodes(&self) -> Vec<NodeAddress> {
        let mut nodes = Vec::<NodeAddress>::new();
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.cluster.get() {
            for view in cluster.nodes() {
                nodes.push(NodeAddress { name: view.name, host: view.host, term: view.term });
            }
        }
        if !nodes.iter().any(|node| node.name == self.node) {
            let host = Some(self.node.clone());
            nodes.push(NodeAddress { name: self.node.clone(), host, term: 0 });
        }
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        nodes
    }

    /// Sends a query, and returns the stream of its answers.
    pub async fn send_query(
        self: &Arc<Self>,
        node: &NodeAddress,
        query: Query,
    ) -> Result<Answers, QueryError> {
        let host = node.host.as_ref().or(Some(&node.name).filter(|name| **name == self.node));
        match host {
            Some(host) if *host == self.node => {
                Ok(Answers::Local(self.clone().answer(node.name.clone(), query)))
            }
            #[cfg(feature = "cluster")]
            Some(host) => {
                let nats = &self.cluster.get().ok_or(QueryError::NoCluster)?.nats;
                let request = serde_json::to_vec(&(&node.name, query))?;
                let call = crate::cluster::calls::Call::open(nats, host, &request).await;
                Ok(Answers::Remote(Box::new(call?)))
            }
            _ => Err(QueryError::NoHost),
        }
    }

    /// Sends a query that has one answer, and waits for that.
    pub async fn ask_node<T: DeserializeOwned>(
        self: &Arc<Self>,
        node: &NodeAddress,
        query: Query,
    ) -> Result<T, MissingNode> {
        let answer = async {
            let mut answers = self.send_query(node, query).await?;
            let answer = match answers {
                Answers::Local(_) => answers.next().await,
                #[cfg(feature = "cluster")]
                Answers::Remote(_) => timeout(REMOTE_TIMEOUT, answers.next())
                    .await
                    .map_err(|_| QueryError::Timeout(REMOTE_TIMEOUT))?,
            };
            answer?.ok_or(QueryError::ShutDown)
        };
        answer.await.map_err(|error| node.missing(error))
    }

    /// Asks nodes concurrently. Returns their answers, and the nodes that gave none.
    pub async fn ask_nodes<T: DeserializeOwned>(
        self: &Arc<Self>,
        nodes: &[NodeAddress],
        query: Query,
    ) -> (Vec<T>, Vec<MissingNode>) {
        let mut answers = Vec::new();
        let mut missing = Vec::new();
        for answer in join_all(nodes.iter().map(|node| self.ask_node(node, query.clone()))).await {
            match answer {
                Ok(answer) => answers.push(answer),
                Err(node) => missing.push(node),
            }
        }
        (answers, missing)
    }
}

impl NodeAddress {
    /// Returns whether another node's process runs it.
    pub fn is_failed_over(&self) -> bool {
        self.host.as_ref().is_some_and(|host| *host != self.name)
    }

    /// Reports that this node did not answer.
    pub fn missing(&self, error: QueryError) -> MissingNode {
        MissingNode { node: self.name.clone(), error: error.to_string() }
    }
}

impl Answers {
    /// Returns the next answer, or `None` after the last.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, QueryError> {
        let parse = |bytes: &[u8]| Ok(serde_json::from_slice(bytes)?);
        match self {
            Self::Local(answers) => {
                let answer = answers.recv().await.transpose().map_err(QueryError::Answered)?;
                answer.as_deref().map(parse).transpose()
            }
            #[cfg(feature = "cluster")]
            Self::Remote(call) => call.next().await?.as_deref().map(parse).transpose(),
        }
    }
}
