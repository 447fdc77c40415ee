//! What the admin port asks of a node, and how a node answers. The way is the same for the broker's
//! own node, for one that it stands in for, and for another process. Both are JSON, so that nodes of
//! different versions understand each other.

mod ask;
mod client;
mod lists;
mod packets;
mod site;
mod summary;
mod timeline;
mod trace;

pub use ask::{Answers, Missing, Node};
pub use client::Story;
pub use lists::{List, Place, Stretch};
pub use summary::{Counts, Summary};

use super::Control;
use crate::shard::Command;
use serde::{Deserialize, Serialize};
use site::Site;
use std::sync::Arc;
use tokio::sync::mpsc;

const ANSWERS_BUFFERED: usize = 64;

/// Each names what it is answered with.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// [`Summary`].
    Summary,
    /// [`Stretch`], or null if there is no such place.
    List {
        list: List,
        from: Place,
        most: usize,
    },
    /// All entries.
    Flapping,
    /// [`Story`].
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

impl Control {
    /// Answers on the present runtime, for a node that this process runs.
    fn answer(self: Arc<Self>, node: String, question: Question) -> mpsc::Receiver<Answer> {
        let (out, answers) = mpsc::channel(ANSWERS_BUFFERED);
        tokio::spawn(async move {
            let out = Out(out);
            let answered = async { answer(&Site::find(self, node)?, question, &out).await };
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
            Ok((node, question)) => self.answer(node, question),
            Err(_) => {
                let ((out, answers), version) = (mpsc::channel(1), env!("CARGO_PKG_VERSION"));
                let _ =
                    out.try_send(Err(format!("its version, {version}, does not know this call")));
                answers
            }
        }
    }
}

async fn answer(site: &Site, question: Question, out: &Out) -> Result<(), String> {
    match question {
        Question::Summary => out.send(site.summary()).await,
        Question::List { list, from, most } => out.send(site.list(list, from, most).await?).await,
        Question::Flapping => out.send(site.flapping().await?).await,
        Question::Client(id) => out.send(site.story(&id).await?).await,
        Question::Kick(id) => out.send(site.ask_owner(&id, Command::Kick).await?).await,
        Question::DeleteSession(id) => out.send(site.delete_session(&id).await?).await,
        Question::ForgetFlapping(id) => {
            out.send(site.ask_owner(&id, Command::ForgetFlapping).await?).await
        }
        Question::Trace { client_id, ms, payloads } => {
            site.trace(&client_id, ms, payloads, out).await
        }
        #[cfg(feature = "cluster")]
        Question::Remove => {
            let cluster = site.control.cluster.get().ok_or("it is in no cluster")?;
            let (same, name) = (cluster.clone(), site.name.clone());
            let removal = cluster.runtime.spawn(async move { same.remove(&name).await });
            out.send(removal.await.map_err(|_| "its host has shut down")?).await
        }
        #[cfg(feature = "cluster")]
        Question::CatchUp { revision } => {
            let control = site.control.clone();
            let ended = tokio::task::spawn_blocking(move || control.catch_up(revision));
            out.send(ended.await.map_err(|error| error.to_string())??).await
        }
        #[cfg(not(feature = "cluster"))]
        Question::Remove | Question::CatchUp { .. } => Err("it is in no cluster".into()),
    }
}
