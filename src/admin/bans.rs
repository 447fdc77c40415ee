//! Lists, adds and lifts bans.

use super::error::done_or;
use super::extract::{Body, NoParameters, Parameters};
use super::{ApiError, ApiResult, State};
use crate::access::bans::{self, Ban};
use crate::api::{self, AddedBan, BanKind, BanQuery, ListQuery, NewBan, Page, variant_name};
use crate::model::wall_ms;
use axum::Json;
use axum::http::StatusCode;

pub async fn list(
    admin: State,
    Parameters(query): Parameters<ListQuery>,
) -> ApiResult<Json<Page<api::Ban>>> {
    let bans = admin.broker.shared.hooks.bans.current();
    let page = query.page(&[], bans.iter(wall_ms()), |ban| (ban.kind, ban.value.clone()))?;
    Ok(page.json(api::Ban::from))
}

pub async fn add(
    admin: State,
    _: NoParameters,
    Body(new): Body<NewBan>,
) -> ApiResult<(StatusCode, Json<AddedBan>)> {
    if new.reason.as_ref().is_some_and(|reason| reason.len() > NewBan::REASON_BYTES_MAX) {
        let most = NewBan::REASON_BYTES_MAX;
        return Err(ApiError::invalid(format!("the reason is longer than {most} bytes")));
    }
    let kind = bans::BanKind::from(new.kind);
    let created_at = wall_ms();
    let ban = Ban {
        kind,
        value: kind.normalize(&new.value).map_err(ApiError::invalid)?,
        reason: new.reason,
        created_at,
        expires_at: new.seconds.map(|seconds| created_at + u64::from(seconds.get()) * 1000),
    };
    #[cfg(feature = "cluster")]
    if admin.broker.is_clustered() {
        let new = ban.clone();
        let change = move |all: &mut Vec<Ban>| bans::add(all, &new).map_err(ApiError::internal);
        let (in_force, disconnected) = admin.change_in_cluster(change, log_added).await?;
        return Ok(added(&ban, &in_force, disconnected));
    }
    admin
        .blocking(move |broker| {
            let stored = broker.shared.hooks.bans.change(created_at, |all| bans::add(all, &ban));
            let in_force = stored.inspect(log_added).map_err(ApiError::internal)?;
            Ok(added(&ban, &in_force, broker.enforce_bans()?))
        })
        .await
}

fn log_added(ban: &Ban) {
    log::info!("{:?} {:?} was banned on request", variant_name(BanKind::from(ban.kind)), ban.value);
}

fn added(requested: &Ban, in_force: &Ban, disconnected: usize) -> (StatusCode, Json<AddedBan>) {
    let kept_longer = in_force.outlasts(requested);
    (StatusCode::CREATED, Json(AddedBan { ban: in_force.into(), disconnected, kept_longer }))
}

pub async fn lift(admin: State, Parameters(query): Parameters<BanQuery>) -> ApiResult<StatusCode> {
    let kind = bans::BanKind::from(query.kind);
    let value = kind.normalize(&query.value).map_err(ApiError::invalid)?;
    let missing = format!("{value:?} is not banned");
    let lifted =
        format!("the ban on {:?} {value:?} was lifted on request", variant_name(query.kind));
    let log_lifted = move |&found: &bool| {
        if found {
            log::info!("{lifted}");
        }
    };
    #[cfg(feature = "cluster")]
    if admin.broker.is_clustered() {
        let change =
            move |all: &mut Vec<Ban>| Ok(bans::lift(all, kind, &value, wall_ms()).is_some());
        return done_or(admin.change_in_cluster(change, log_lifted).await?.0, missing);
    }
    let found = admin.blocking(move |broker| {
        let change = |all: &mut Vec<Ban>| Ok(bans::lift(all, kind, &value, wall_ms()).is_some());
        let found = broker.shared.hooks.bans.change(wall_ms(), change);
        found.inspect(log_lifted).map_err(ApiError::internal)
    });
    done_or(found.await?, missing)
}
