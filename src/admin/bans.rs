use super::error::{Body, NoParameters, Parameters, done_or};
use super::paging::{Listing, Page};
use super::{Failure, Reply, State, now_ms};
use crate::access::bans::{Ban, Kind};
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
    admin
        .work(move |control| {
            control
                .commons
                .hooks
                .bans
                .set(kind, &ban.value, Some(&ban), created_at)
                .map_err(Failure::internal)?;
            log::info!("{} {:?} was banned on request", json!(kind), ban.value);
            let mut answer = json!(ban);
            answer["disconnected"] = control.enforce_bans()?.into();
            Ok((StatusCode::CREATED, Json(answer)))
        })
        .await
}

pub async fn lift(
    admin: State,
    Parameters(Which { kind, value }): Parameters<Which>,
) -> Reply<StatusCode> {
    let value = kind.normalize(&value).map_err(Failure::invalid)?;
    admin
        .work(move |control| {
            let found = control
                .commons
                .hooks
                .bans
                .set(kind, &value, None, now_ms())
                .map_err(Failure::internal)?;
            if found {
                log::info!("the ban on {} {value:?} was lifted on request", json!(kind));
            }
            done_or(found, format!("{value:?} is not banned"))
        })
        .await
}
