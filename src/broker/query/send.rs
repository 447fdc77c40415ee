//! The asking side: which nodes there are, and the way to each.

use super::{Answer, Query};
use crate::broker::BrokerState;
use futures_util::future::join_all;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::timeout;

/// For another process that lives and has no answer. Its own waits are shorter.
const PATIENCE: Duration = Duration::from_secs(25);

#[derive(Clone)]
pub struct Node {
    pub name: String,
    /// The node whose process runs it.
    pub host: Option<String>,
    /// It changes when the node's shards are new.
    pub term: u64,
}

/// A node that gave no answer.
#[derive(Serialize)]
pub struct MissingNode {
    pub node: String,
    pub error: String,
}

pub enum Answers {
    Here(mpsc::Receiver<Answer>),
    #[cfg(feature = "cluster")]
    Called(Box<crate::cluster::calls::Call>),
}

impl BrokerState {
    /// By name. A broker that stands alone is its only node.
    pub fn nodes(&self) -> Vec<Node> {
        let mut nodes = Vec::<Node>::new();
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.cluster.get() {
            let views = cluster.nodes().into_iter();
            nodes.extend(views.map(|view| Node {
                name: view.name,
                host: view.host,
                term: view.term,
            }));
        }
        if !nodes.iter().any(|node| node.name == self.node) {
            nodes.push(Node { name: self.node.clone(), host: Some(self.node.clone()), term: 0 });
        }
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        nodes
    }

    pub async fn open(self: &Arc<Self>, node: &Node, query: Query) -> Result<Answers, String> {
        let host = node.host.as_ref().or(Some(&node.name).filter(|name| **name == self.node));
        match host {
            Some(host) if *host == self.node => {
                Ok(Answers::Here(self.clone().answer(node.name.clone(), query)))
            }
            #[cfg(feature = "cluster")]
            Some(host) => {
                let nats = &self.cluster.get().ok_or("there is no cluster")?.nats;
                let request = serde_json::to_vec(&(&node.name, query));
                let request = request.map_err(|error| error.to_string())?;
                let call = crate::cluster::calls::Call::open(nats, host, &request).await;
                let call = call.map_err(|error| error.to_string())?;
                Ok(Answers::Called(Box::new(call)))
            }
            _ => Err("it is silent, and no other node stands in for it yet".into()),
        }
    }

    pub async fn ask_node<T: DeserializeOwned>(
        self: &Arc<Self>,
        node: &Node,
        query: Query,
    ) -> Result<T, MissingNode> {
        let answer = async {
            let mut answers = self.open(node, query).await?;
            let answer = match answers {
                Answers::Here(_) => answers.next().await,
                #[cfg(feature = "cluster")]
                Answers::Called(_) => (timeout(PATIENCE, answers.next()).await)
                    .map_err(|_| format!("it did not answer in {PATIENCE:?}"))?,
            };
            answer?.ok_or_else(|| String::from("it has shut down"))
        };
        answer.await.map_err(|error| MissingNode { node: node.name.clone(), error })
    }

    /// Asks them all at once.
    pub async fn ask_nodes<T: DeserializeOwned>(
        self: &Arc<Self>,
        nodes: &[Node],
        query: Query,
    ) -> (Vec<T>, Vec<MissingNode>) {
        let (mut answers, mut missing) = (Vec::new(), Vec::new());
        for answer in join_all(nodes.iter().map(|node| self.ask_node(node, query.clone()))).await {
            match answer {
                Ok(answer) => answers.push(answer),
                Err(node) => missing.push(node),
            }
        }
        (answers, missing)
    }
}

impl Node {
    pub fn is_stood_in_for(&self) -> bool {
        self.host.as_ref().is_some_and(|host| *host != self.name)
    }
}

impl Answers {
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, String> {
        let parse = |bytes: &[u8]| {
            serde_json::from_slice(bytes)
                .map_err(|error| format!("its answer is not understood: {error}"))
        };
        match self {
            Self::Here(answers) => answers.recv().await.map(|bytes| parse(&bytes?)).transpose(),
            #[cfg(feature = "cluster")]
            Self::Called(call) => call
                .next()
                .await
                .map_err(|error| error.to_string())?
                .map(|bytes| parse(&bytes))
                .transpose(),
        }
    }
}

impl MissingNode {
    pub fn sentence(all: &[Self]) -> String {
        all.iter().map(Self::to_string).collect::<Vec<_>>().join("; ")
    }
}

impl fmt::Display for MissingNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {}: {}", self.node, self.error)
    }
}
