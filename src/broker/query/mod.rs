//! What the admin port asks of a node, and how a node answers. The way is the same for the broker's
//! own node, for one that it stands in for, and for another process. Both are JSON, so that nodes of
//! different versions understand each other.

mod client;
mod lists;
mod node_handle;
mod packets;
mod send;
mod summary;
mod timeline;
mod trace;

pub use client::ClientSummary;
pub use lists::{List, ListChunk, ListPosition};
pub use send::{Answers, MissingNode, Node};
pub use summary::{Counts, Summary};

use super::BrokerState;
use crate::shard::Command;
use node_handle::NodeHandle;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use tokio::sync::mpsc;

const ANSWERS_BUFFERED: usize = 64;

/// Each names what it is answered with.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    /// [`Summary`].
    Summary,
    /// [`ListChunk`], or null if there is no such place.
    List {
        list: List,
        from: ListPosition,
        most: usize,
    },
    /// All entries.
    Flapping,
    /// [`ClientSummary`].
    Client(String),
    /// These three: whether there was one.
    Kick(String),
    DeleteSession(String),
    ForgetFlapping(String),
    /// Many events, each as its name and its data.
    Trace {
        client_id: String,
        ms: u64,
        payloads: bool,
    },
    /// How many sessions were handed over, or why none were.
    Remove,
    /// Once the credentials and bans of this revision are in force: how many clients its bans ended.
    CatchUp {
        revision: u64,
    },
}

type Answer = Result<Vec<u8>, String>;

struct Out(mpsc::Sender<Answer>);

impl Out {
    async fn send(&self, answer: impl Serialize) -> Result<(), String> {
        let bytes = serde_json::to_vec(&answer).map_err(|error| error.to_string())?;
        self.0.send(Ok(bytes)).await.map_err(|_| "the caller has gone".into())
    }
}

impl BrokerState {
    /// Answers on the present runtime, for a node that this process runs.
    fn answer(self: Arc<Self>, node: String, query: Query) -> mpsc::Receiver<Answer> {
        let (out, answers) = mpsc::channel(ANSWERS_BUFFERED);
        tokio::spawn(async move {
            let out = Out(out);
            let answered = async { answer(&NodeHandle::find(self, node)?, query, &out).await };
            if let Err(why) = answered.await {
                let _ = out.0.send(Err(why)).await;
            }
        });
        answers
    }

    /// The same for a call from another process.
    #[cfg(feature = "cluster")]
    pub(super) fn answer_call(self: Arc<Self>, request: &[u8]) -> mpsc::Receiver<Answer> {
        match serde_json::from_slice(request) {
            Ok((node, query)) => self.answer(node, query),
            Err(_) => {
                let ((out, answers), version) = (mpsc::channel(1), env!("CARGO_PKG_VERSION"));
                let _ =
                    out.try_send(Err(format!("its version, {version}, does not know this call")));
                answers
            }
        }
    }
}

async fn answer(node: &NodeHandle, query: Query, out: &Out) -> Result<(), String> {
    match query {
        Query::Summary => out.send(node.summary()).await,
        Query::List { list, from, most } => out.send(node.list(list, from, most).await?).await,
        Query::Flapping => out.send(node.flapping().await?).await,
        Query::Client(id) => out.send(node.story(&id).await?).await,
        Query::Kick(id) => out.send(node.ask_owner(&id, Command::Kick).await?).await,
        Query::DeleteSession(id) => out.send(node.delete_session(&id).await?).await,
        Query::ForgetFlapping(id) => {
            out.send(node.ask_owner(&id, Command::ForgetFlapping).await?).await
        }
        Query::Trace { client_id, ms, payloads } => node.trace(&client_id, ms, payloads, out).await,
        #[cfg(feature = "cluster")]
        Query::Remove => {
            let cluster = node.broker.cluster.get().ok_or("it is in no cluster")?;
            let (same, name) = (cluster.clone(), node.name.clone());
            let removal = cluster
                .runtime
                .spawn(async move { same.remove(&name).await.map_err(|error| error.to_string()) });
            out.send(removal.await.map_err(|_| "its host has shut down")?).await
        }
        #[cfg(feature = "cluster")]
        Query::CatchUp { revision } => {
            let broker = node.broker.clone();
            let ended = tokio::task::spawn_blocking(move || broker.catch_up(revision));
            out.send(ended.await.map_err(|error| error.to_string())??).await
        }
        #[cfg(not(feature = "cluster"))]
        Query::Remove | Query::CatchUp { .. } => Err("it is in no cluster".into()),
    }
}
