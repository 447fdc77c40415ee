use super::error::{Body, NoParameters, Parameters, done_or};
use super::paging::{Listing, Page};
use super::{Failure, Reply, State, now_ms};
use crate::access::bans::{self, Ban, BanKind};
use axum::Json;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use std::num::NonZeroU32;

const REASON_BYTES: usize = 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewBan {
    kind: BanKind,
    value: String,
    reason: Option<String>,
    seconds: Option<NonZeroU32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Which {
    kind: BanKind,
    value: String,
}

pub async fn list(
    admin: State,
    Parameters(listing): Parameters<Listing>,
) -> Reply<Json<Page<Ban>>> {
    let bans = admin.broker.shared.hooks.bans.current();
    Ok(listing
        .page(&[], bans.iter(now_ms()), |ban| (ban.kind, ban.value.clone()))?
        .json(Ban::clone))
}

pub async fn add(
    admin: State,
    _: NoParameters,
    Body(new): Body<NewBan>,
) -> Reply<(StatusCode, Json<Value>)> {
    let (NewBan { kind, value, reason, seconds }, created_at) = (new, now_ms());
    if reason.as_ref().is_some_and(|reason| reason.len() > REASON_BYTES) {
        return Err(Failure::invalid(format!("the reason is longer than {REASON_BYTES} bytes")));
    }
    let expires_at = seconds.map(|seconds| created_at + u64::from(seconds.get()) * 1000);
    let ban = Ban {
        kind,
        value: kind.normalize(&value).map_err(Failure::invalid)?,
        reason,
        created_at,
        expires_at,
    };
    #[cfg(feature = "cluster")]
    if admin.broker.is_clustered() {
        let new = ban.clone();
        let change = move |all: &mut Vec<Ban>| bans::add(all, &new).map_err(Failure::internal);
        let (in_force, ended) = admin.change_shared(change, note_added).await?;
        return Ok(added(&ban, &in_force, ended));
    }
    admin
        .work(move |broker| {
            let stored = broker.shared.hooks.bans.change(created_at, |all| bans::add(all, &ban));
            let in_force = stored.inspect(note_added).map_err(Failure::internal)?;
            Ok(added(&ban, &in_force, broker.enforce_bans()?))
        })
        .await
}

fn note_added(ban: &Ban) {
    log::info!("{} {:?} was banned on request", json!(ban.kind), ban.value);
}

fn added(asked: &Ban, in_force: &Ban, disconnected: usize) -> (StatusCode, Json<Value>) {
    let mut answer = json!(in_force);
    answer["disconnected"] = disconnected.into();
    answer["kept_longer"] = in_force.outlasts(asked).into();
    (StatusCode::CREATED, Json(answer))
}

pub async fn lift(
    admin: State,
    Parameters(Which { kind, value }): Parameters<Which>,
) -> Reply<StatusCode> {
    let value = kind.normalize(&value).map_err(Failure::invalid)?;
    let missing = format!("{value:?} is not banned");
    let lifted = format!("the ban on {} {value:?} was lifted on request", json!(kind));
    let note = move |&found: &bool| {
        if found {
            log::info!("{lifted}");
        }
    };
    #[cfg(feature = "cluster")]
    if admin.broker.is_clustered() {
        let change =
            move |all: &mut Vec<Ban>| Ok(bans::lift(all, kind, &value, now_ms()).is_some());
        return done_or(admin.change_shared(change, note).await?.0, missing);
    }
    let found = admin.work(move |broker| {
        let change = |all: &mut Vec<Ban>| Ok(bans::lift(all, kind, &value, now_ms()).is_some());
        let found = broker.shared.hooks.bans.change(now_ms(), change);
        found.inspect(note).map_err(Failure::internal)
    });
    done_or(found.await?, missing)
}
