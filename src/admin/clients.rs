//! Clients, sessions and flapping ids.

use super::error::{Name, NoParameters, Parameters, done_or};
use super::paging::{Listing, Page};
use super::{Admin, Failure, Reply, State, now_ms, patiently, timeline};
use crate::access::bans::Kind;
use crate::history::Flap;
use crate::model::{ClientId, PresenceEvent};
use crate::shard::{ClientReport, ClientView, Selection, Shard};
use axum::Json;
use axum::http::StatusCode;
use serde::Serialize;
use serde_json::{Value, json};
use std::cmp::Reverse;
use tokio::sync::oneshot;

#[derive(Serialize)]
pub struct Client {
    #[serde(flatten)]
    view: ClientView,
    listener: Option<String>,
}

pub async fn clients(
    admin: State,
    Parameters(listing): Parameters<Listing>,
) -> Reply<Json<Page<Client>>> {
    list(&admin, &listing, Some(true), &["search", "queued"]).await
}

pub async fn sessions(
    admin: State,
    Parameters(listing): Parameters<Listing>,
) -> Reply<Json<Page<Client>>> {
    list(&admin, &listing, listing.connected, &["search", "queued", "connected"]).await
}

async fn list(
    admin: &Admin,
    listing: &Listing,
    connected: Option<bool>,
    known: &[&str],
) -> Reply<Json<Page<Client>>> {
    let search = listing.search.clone().unwrap_or_default();
    let selection = Selection { search, connected, queued: listing.queued };
    let list = move |shard: &Shard, from, most| shard.list_sessions(from, most, &selection);
    Ok(listing.gather(admin, known, list).await?.json(|view| client(admin, view)))
}

fn client(admin: &Admin, view: ClientView) -> Client {
    let mut urls = admin.control.url_listeners.iter().zip(&admin.control.urls);
    let listener = urls.find(|&(&number, _)| Some(number) == view.listener);
    Client { listener: listener.map(|(_, url)| url.clone()), view }
}

pub async fn presence(
    admin: State,
    Parameters(listing): Parameters<Listing>,
) -> Reply<Json<Page<PresenceEvent<'static>>>> {
    listing.gather(&admin, &[], Shard::list_present).await.map(Json)
}

pub async fn one(admin: State, Name(id): Name, _: NoParameters) -> Reply<Json<Value>> {
    let report = admin.ask_owner(&id, |shard, id| shard.report(id)).await?;
    let (bans, client_id) = (admin.control.commons.hooks.bans.current(), ClientId::new(&id));
    let ban = bans.get(Kind::ClientId, &id, now_ms());
    let ClientReport { session, subscriptions, present, entries, flap } = report;
    if session.is_none() && entries.is_empty() && flap.is_none() && ban.is_none() {
        return Err(Failure::not_found(format!(
            "nothing is known of client {id:?}: it has no session and no history"
        )));
    }
    let port = session.as_ref().and_then(|view| view.port);
    let mut answer = json!({"clientid": id, "connected": false, "session": session.is_some()});
    if let Some(view) = session {
        answer = json!(client(&admin, view));
        answer["session"] = true.into();
    }
    answer["subscriptions"] =
        subscriptions.iter().map(|(filter, qos)| json!({"filter": **filter, "qos": qos})).collect();
    answer["history"] = timeline::history(&client_id, &entries, present.as_ref()).into();
    answer["timeline"] =
        timeline::timeline(&client_id, &entries, present.as_ref().zip(port)).into();
    answer["flapping"] = flap.map(|flap| describe(&client_id, &flap)).into();
    answer["ban"] = json!(ban);
    Ok(Json(answer))
}

pub async fn kick(admin: State, Name(id): Name, _: NoParameters) -> Reply<StatusCode> {
    done_or(admin.ask_owner(&id, Shard::kick).await?, format!("client {id:?} is not connected"))
}

pub async fn delete_session(admin: State, Name(id): Name, _: NoParameters) -> Reply<StatusCode> {
    let (sync, synced) = oneshot::channel();
    let delete = move |shard: &mut Shard, id: &ClientId| {
        let found = shard.delete_session(id);
        shard.when_synced(move || _ = sync.send(()));
        found
    };
    let found = admin.ask_owner(&id, delete).await?;
    if found {
        log::info!("the session of client {id:?} was deleted on request");
        patiently("the store", synced).await?.map_err(|_| crate::Error::Stopped)?;
    }
    done_or(found, format!("client {id:?} has no session"))
}

pub async fn flapping(
    admin: State,
    Parameters(listing): Parameters<Listing>,
) -> Reply<Json<Page<Value>>> {
    let mut all = Vec::new();
    for shard in 0..admin.control.mailboxes.len() {
        all.extend(admin.ask(shard, |shard| shard.list_flapping()).await?);
    }
    let rank = |(id, flap): &(ClientId, Flap)| (Reverse(flap.per_minute()), id.as_str().to_owned());
    all.sort_by_cached_key(rank);
    Ok(listing.page(&[], all.into_iter(), rank)?.json(|(id, flap)| describe(&id, &flap)))
}

pub async fn forget_flapping(admin: State, Name(id): Name, _: NoParameters) -> Reply<StatusCode> {
    done_or(
        admin.ask_owner(&id, Shard::forget_flapping).await?,
        format!("client {id:?} is not flapping"),
    )
}

fn describe(client_id: &ClientId, flap: &Flap) -> Value {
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
        "held_until": flap.held_until_ms.filter(|&until_ms| until_ms > now_ms()),
        "sources": sources.collect::<Value>(),
        "text": flap.to_string(),
    })
}

impl Admin {
    async fn ask_owner<T: Send + 'static>(
        &self,
        id: &str,
        call: impl FnOnce(&mut Shard, &ClientId) -> T + Send + 'static,
    ) -> Reply<T> {
        let id = ClientId::new(id);
        self.ask(self.control.owner(&id), move |shard| call(shard, &id)).await
    }
}
