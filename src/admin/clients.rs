//! Clients, sessions and flapping ids, of all nodes.

use super::error::{Name, NoParameters, Parameters, done_or};
use super::paging::{Listing, Page};
use super::{Admin, Failure, Reply, State, merge, now_ms};
use crate::access::bans::BanKind;
use crate::broker::query::{ClientSummary, List, MissingNode, Query};
use axum::Json;
use axum::http::StatusCode;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::cmp::Reverse;

type Items = Reply<Json<Page<Box<RawValue>>>>;

pub async fn clients(admin: State, Parameters(listing): Parameters<Listing>) -> Items {
    list(&admin, &listing, Some(true), &["search", "queued"]).await
}

pub async fn sessions(admin: State, Parameters(listing): Parameters<Listing>) -> Items {
    list(&admin, &listing, listing.connected, &["search", "queued", "connected"]).await
}

async fn list(admin: &Admin, listing: &Listing, connected: Option<bool>, known: &[&str]) -> Items {
    let search = listing.search.clone().unwrap_or_default();
    let list = List::Sessions { search, connected, queued: listing.queued };
    listing.gather(admin, known, list).await.map(Json)
}

pub async fn presence(admin: State, Parameters(listing): Parameters<Listing>) -> Items {
    listing.gather(&admin, &[], List::Presence).await.map(Json)
}

pub async fn one(admin: State, Name(id): Name, _: NoParameters) -> Reply<Json<Value>> {
    let (stories, missing) = admin.ask_all(Query::Client(id.clone())).await?;
    let ClientSummary { session, subscriptions, history, timeline, flapping } =
        merge::stories(stories);
    let bans = admin.broker.shared.hooks.bans.current();
    let ban = bans.get(BanKind::ClientId, &id, now_ms());
    if session.is_none() && timeline.is_empty() && flapping.is_none() && ban.is_none() {
        heard_all(&missing, &format!("the nodes that answer know nothing of client {id:?}"))?;
        return Err(Failure::not_found(format!(
            "nothing is known of client {id:?}: it has no session and no history"
        )));
    }
    let has_session = session.is_some();
    let mut answer =
        session.map_or_else(|| json!({"clientid": id, "connected": false}), Value::from);
    (answer["session"], answer["subscriptions"]) = (has_session.into(), subscriptions.into());
    (answer["history"], answer["timeline"]) = (history.into(), timeline.into());
    (answer["flapping"], answer["ban"]) = (flapping.into(), json!(ban));
    if !missing.is_empty() {
        answer["missing"] = json!(missing);
    }
    Ok(Json(answer))
}

pub async fn kick(admin: State, Name(id): Name, _: NoParameters) -> Reply<StatusCode> {
    let (found, missing) = admin.ask_all(Query::Kick(id.clone())).await?;
    if !found.contains(&true) {
        heard_all(&missing, &format!("client {id:?} is on none of the nodes that answer"))?;
    }
    done_or(found.contains(&true), format!("client {id:?} is not connected"))
}

pub async fn delete_session(admin: State, Name(id): Name, _: NoParameters) -> Reply<StatusCode> {
    let (found, missing) = admin.ask_all(Query::DeleteSession(id.clone())).await?;
    heard_all(&missing, &format!("client {id:?} now has no session on the nodes that answer"))?;
    done_or(found.contains(&true), format!("client {id:?} has no session"))
}

pub async fn flapping(
    admin: State,
    Parameters(listing): Parameters<Listing>,
) -> Reply<Json<Page<merge::Object>>> {
    let (lists, missing) = admin.ask_all::<Vec<_>>(Query::Flapping).await?;
    let mut all = merge::flapping(lists.into_iter().flatten());
    let rank = |entry: &merge::Object| {
        (Reverse(merge::number(entry, "per_minute")), merge::text(entry, "clientid").to_owned())
    };
    all.sort_by_cached_key(rank);
    let mut page = listing.page(&[], all.into_iter(), rank)?;
    page.missing = missing;
    Ok(Json(page))
}

pub async fn forget_flapping(admin: State, Name(id): Name, _: NoParameters) -> Reply<StatusCode> {
    let (found, missing) = admin.ask_all(Query::ForgetFlapping(id.clone())).await?;
    heard_all(&missing, &format!("the nodes that answer have forgotten that client {id:?} flaps"))?;
    done_or(found.contains(&true), format!("client {id:?} is not flapping"))
}

fn heard_all(missing: &[MissingNode], known: &str) -> Reply<()> {
    match missing {
        [] => Ok(()),
        _ => Err(Failure::unavailable(format!("{known}; {}", MissingNode::sentence(missing)))),
    }
}
