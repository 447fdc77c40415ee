use super::error::{Body, NoParameters, Parameters, done_or};
use super::paging::{Listing, Page};
use super::{Failure, Reply, State, now_ms};
use crate::access::bans::{self, Ban, Kind};
use axum::Json;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use std::num::NonZeroU32;

const REASON_BYTES: usize = 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewBan {
    kind: Kind,
    value: String,
    reason: Option<String>,
    seconds: Option<NonZeroU32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Which {
    kind: Kind,
    value: String,
}

pub async fn list(
    admin: State,
    Parameters(listing): Parameters<Listing>,
) -> Reply<Json<Page<Ban>>> {
    let bans = admin.control.commons.hooks.bans.current();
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
    if admin.control.is_clustered() {
        let new = ban.clone();
        let change = move |all: &mut Vec<Ban>| {
            bans::replace(all, kind, &new.value, Some(&new), created_at).map_err(Failure::internal)
        };
        let (_, ended) = admin.change_shared(change, |_| note_added(&ban)).await?;
        return Ok(added(&ban, ended));
    }
    admin
        .work(move |control| {
            control
                .commons
                .hooks
                .bans
                .set(kind, &ban.value, Some(&ban), created_at)
                .map_err(Failure::internal)?;
            note_added(&ban);
            Ok(added(&ban, control.enforce_bans()?))
        })
        .await
}

fn note_added(ban: &Ban) {
    log::info!("{} {:?} was banned on request", json!(ban.kind), ban.value);
}

fn added(ban: &Ban, disconnected: usize) -> (StatusCode, Json<Value>) {
    let mut answer = json!(ban);
    answer["disconnected"] = disconnected.into();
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
    if admin.control.is_clustered() {
        let change = move |all: &mut Vec<Ban>| {
            bans::replace(all, kind, &value, None, now_ms()).map_err(Failure::internal)
        };
        return done_or(admin.change_shared(change, note).await?.0, missing);
    }
    let found = admin.work(move |control| {
        let found = control.commons.hooks.bans.set(kind, &value, None, now_ms());
        found.inspect(note).map_err(Failure::internal)
    });
    done_or(found.await?, missing)
}
