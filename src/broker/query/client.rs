//! What one node knows of a client id.

use super::{NodeHandle, timeline};
use crate::history::Flap;
use crate::model::{ClientId, wall_us};
use crate::shard::{ClientReport, Command};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

type Object = Map<String, Value>;

#[derive(Deserialize, Serialize)]
pub struct ClientSummary<T = Object> {
    pub session: Option<T>,
    pub subscriptions: Vec<Value>,
    pub history: Vec<Value>,
    pub timeline: Vec<Value>,
    pub flapping: Option<T>,
}

impl NodeHandle {
    pub async fn story(&self, id: &str) -> Result<ClientSummary<Value>, String> {
        let ClientReport { session, subscriptions, present, entries, flap } =
            self.ask_owner(id, Command::Report).await?;
        let (id, port) = (ClientId::new(id), session.as_ref().and_then(|view| view.port));
        let labelled = |items: Vec<_>| items.into_iter().map(|item| self.labelled(item)).collect();
        let subscriptions = subscriptions.iter();
        Ok(ClientSummary {
            session: session.map(|view| self.labelled(json!(self.client(view)))),
            subscriptions: subscriptions
                .map(|(f, qos)| json!({"filter": **f, "qos": qos}))
                .collect(),
            history: labelled(timeline::history(&id, &entries, present.as_ref())),
            timeline: labelled(timeline::timeline(&id, &entries, present.as_ref().zip(port))),
            flapping: flap.map(|flap| self.labelled(flapping(&id, &flap))),
        })
    }

    pub async fn delete_session(&self, id: &str) -> Result<bool, String> {
        let found = self.ask_owner(id, Command::DeleteSession).await?;
        if found {
            log::info!("the session of client {id:?} was deleted on request");
            let owner = usize::from(self.shared.owner(&ClientId::new(id)));
            self.wait_for("the store", self.shards[owner].ask(Command::Sync)).await?;
        }
        Ok(found)
    }
}

pub fn flapping(client_id: &ClientId, flap: &Flap) -> Value {
    let sources = flap.devices.iter().map(|device| {
        let mut source = timeline::source(&device.source);
        source["connections"] = device.connections.into();
        source
    });
    json!({
        "clientid": client_id.as_str(),
        "verdict": flap.verdict(),
        "connections": flap.connections,
        "takeovers": flap.takeovers,
        "per_minute": flap.per_minute(),
        "since": flap.since_ms,
        "last_at": flap.last_ms,
        "held_until": flap.held_until_ms.filter(|&until_ms| until_ms > wall_us() / 1000),
        "sources": sources.collect::<Value>(),
        "text": flap.to_string(),
    })
}
