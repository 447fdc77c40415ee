//! Lists, adds, changes and removes stored credentials.

use super::extract::{Body, Name, NoParameters, Parameters};
use super::{Admin, ApiError, ApiResult, State};
use crate::access::credentials::{Credential, file};
use crate::access::scram::Verifier;
use crate::api::{self, CredentialChange, ListQuery, NewCredential, Page};
use crate::atomic_file::UpdateError;
use crate::broker::BrokerState;
use axum::Json;
use axum::http::StatusCode;
use serde::de::DeserializeOwned;

/// A body that is parsed further only once it is known that credentials are in use. All fields of a
/// change are optional, so parsing it directly would also accept `[]`.
type Object = serde_json::Map<String, serde_json::Value>;

/// A change whose password has been hashed.
struct HashedChange {
    fields: CredentialChange,
    password: Option<Option<Verifier>>,
}

pub async fn list(
    admin: State,
    Parameters(query): Parameters<ListQuery>,
) -> ApiResult<Json<Page<api::Credential>>> {
    let mut all = admin.blocking(read).await?;
    let search = query.search.as_deref().unwrap_or("");
    all.retain(|one| {
        let mut texts = [&one.name].into_iter().chain(&one.client_id).chain(&one.username);
        texts.any(|text| text.contains(search))
    });
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(query.page(&["search"], all.iter(), |one| one.name.clone())?.json(api::Credential::new))
}

pub async fn one(
    admin: State,
    Name(name): Name,
    _: NoParameters,
) -> ApiResult<Json<api::Credential>> {
    let all = admin.blocking(read).await?;
    Ok(Json(api::Credential::new(&all[position(&all, &name)?])))
}

pub async fn add(
    admin: State,
    _: NoParameters,
    Body(body): Body<Object>,
) -> ApiResult<(StatusCode, Json<api::Credential>)> {
    let new = admin.blocking(|broker| {
        let NewCredential(fields) = parse(broker, body)?;
        if fields.password.is_none() {
            return Err(ApiError::invalid("a new credential needs `password`; give null for none"));
        }
        HashedChange::new(fields)?.apply(&Credential::default())
    });
    let new = new.await?;
    let added = update(&admin, move |all| {
        all.push(new.clone());
        Ok(api::Credential::new(&new))
    });
    Ok((StatusCode::CREATED, Json(added.await?)))
}

pub async fn change(
    admin: State,
    Name(name): Name,
    _: NoParameters,
    Body(mut body): Body<Object>,
) -> ApiResult<Json<api::Credential>> {
    // The other fields are parsed last, so that an unknown name or a stale revision is reported
    // ahead of a bad field.
    let first = ["password", "revision"].into_iter().filter_map(|key| body.remove_entry(key));
    let first: Object = first.collect();
    let first = admin.blocking(|broker| HashedChange::new(parse(broker, first)?)).await?;
    let changed = update(&admin, move |all| {
        let at = position(all, &name)?;
        let revision = api::Credential::new(&all[at]).revision;
        if first.fields.revision.as_ref().is_some_and(|seen| *seen != revision) {
            return Err(ApiError::conflict(format!(
                "credential {name:?} has been changed since it was read, so nothing was saved; \
                 open it again, and make the change anew"
            )));
        }
        let fields = serde_json::from_value(body.clone().into()).map_err(ApiError::invalid)?;
        let change = HashedChange { fields, password: first.password.clone() };
        all[at] = change.apply(&all[at])?;
        Ok(api::Credential::new(&all[at]))
    });
    changed.await.map(Json)
}

pub async fn remove(admin: State, Name(name): Name, _: NoParameters) -> ApiResult<StatusCode> {
    update(&admin, move |all| Ok(api::Credential::new(&all.remove(position(all, &name)?)))).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn parse<T: DeserializeOwned>(broker: &BrokerState, body: Object) -> ApiResult<T> {
    broker.check_credentials_used().map_err(ApiError::conflict)?;
    serde_json::from_value(body.into()).map_err(ApiError::invalid)
}

fn read(broker: &BrokerState) -> ApiResult<Vec<Credential>> {
    file::read(&broker.data_dir).map_err(ApiError::internal)
}

fn position(all: &[Credential], name: &str) -> ApiResult<usize> {
    let missing = || ApiError::not_found(format!("there is no credential named {name:?}"));
    all.iter().position(|one| one.name == name).ok_or_else(missing)
}

/// Stores a change, and then applies it to connected clients. `change` returns what it changed.
async fn update(
    admin: &Admin,
    change: impl Fn(&mut Vec<Credential>) -> ApiResult<api::Credential> + Send + 'static,
) -> ApiResult<api::Credential> {
    let change = move |all: &mut Vec<Credential>| {
        let changed = change(all)?;
        file::check_distinct(all).map_err(ApiError::conflict)?;
        Ok(changed)
    };
    #[cfg(feature = "cluster")]
    if admin.broker.is_clustered() {
        return Ok(admin.change_in_cluster(change, log_change).await?.0);
    }
    admin.blocking(|broker| update_file(broker, change)).await
}

fn log_change(changed: &api::Credential) {
    log::info!("credential {:?} was added, changed or removed on request", changed.view.name);
}

fn update_file(
    broker: &BrokerState,
    change: impl Fn(&mut Vec<Credential>) -> ApiResult<api::Credential>,
) -> ApiResult<api::Credential> {
    let mut changed = None;
    file::update(&broker.data_dir, |all| {
        changed = Some(change(all)?);
        Ok(())
    })
    .map_err(|error| match error {
        UpdateError::Rejected(error) => error,
        UpdateError::File(error) => ApiError::internal(error),
    })?;
    let changed = changed.expect("an update that succeeds has made the change");
    log_change(&changed);
    broker.review_credentials().map_err(|error| {
        ApiError::internal(format!(
            "it is stored, but not in force until a reload succeeds: {error}"
        ))
    })?;
    Ok(changed)
}

impl HashedChange {
    fn new(mut fields: CredentialChange) -> ApiResult<Self> {
        let password = match fields.password.take() {
            Some(Some(text)) => {
                Some(Some(Verifier::new(text.as_bytes()).map_err(ApiError::invalid)?))
            }
            Some(None) => Some(None),
            None => None,
        };
        Ok(Self { fields, password })
    }

    /// Returns `old` with the fields that the change gives, after checking the result.
    fn apply(&self, old: &Credential) -> ApiResult<Credential> {
        let fields = &self.fields;
        let new = Credential {
            name: fields.name.as_ref().unwrap_or(&old.name).clone(),
            client_id: fields.client_id.as_ref().unwrap_or(&old.client_id).clone(),
            username: fields.username.as_ref().unwrap_or(&old.username).clone(),
            password: self.password.as_ref().unwrap_or(&old.password).clone(),
            rules: fields.rules.as_ref().unwrap_or(&old.rules).clone(),
            limits: fields.limits.map_or(old.limits, Option::unwrap_or_default),
            class: fields.class.unwrap_or(old.class),
        };
        new.check()
            .map_err(|why| ApiError::invalid(format!("credential {:?}: {why}", new.name)))?;
        if let Some(rules) = &new.rules {
            rules.compile().map_err(ApiError::invalid)?;
        }
        Ok(new)
    }
}
