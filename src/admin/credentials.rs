use super::error::{Body, Name, NoParameters, Parameters};
use super::paging::{Listing, Page};
use super::{Admin, Failure, Reply, State};
use crate::access::credentials::{Credential, file};
use crate::access::scram::Verifier;
use crate::broker::BrokerState;
use axum::Json;
use axum::http::StatusCode;
use serde_json::{Map, Value, json};

/// The fields that a request gives, with the password hashed.
struct Changes {
    fields: Map<String, Value>,
    password: Option<Option<Verifier>>,
    /// Of the credential as the client saw it.
    revision: Option<String>,
}

pub async fn list(
    admin: State,
    Parameters(listing): Parameters<Listing>,
) -> Reply<Json<Page<Value>>> {
    let mut all = admin.work(read).await?;
    let search = listing.search.as_deref().unwrap_or("");
    all.retain(|one| {
        [&one.name]
            .into_iter()
            .chain(&one.client_id)
            .chain(&one.username)
            .any(|text| text.contains(search))
    });
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(listing.page(&["search"], all.iter(), |one| one.name.clone())?.json(describe))
}

pub async fn one(admin: State, Name(name): Name, _: NoParameters) -> Reply<Json<Value>> {
    let all = admin.work(read).await?;
    Ok(Json(describe(&all[place(&all, &name)?])))
}

pub async fn add(
    admin: State,
    _: NoParameters,
    Body(fields): Body<Map<String, Value>>,
) -> Reply<(StatusCode, Json<Value>)> {
    let new = admin.work(|broker| {
        broker.check_credentials_used().map_err(Failure::conflict)?;
        let changes = Changes::new(fields)?;
        if changes.password.is_none() {
            return Err(Failure::invalid("a new credential needs `password`; give null for none"));
        }
        changes.apply(&Credential::default())
    });
    let new = new.await?;
    let added = update(&admin, move |all| {
        all.push(new.clone());
        Ok(describe(&new))
    });
    Ok((StatusCode::CREATED, Json(added.await?)))
}

pub async fn change(
    admin: State,
    Name(name): Name,
    _: NoParameters,
    Body(fields): Body<Map<String, Value>>,
) -> Reply<Json<Value>> {
    let changes = admin.work(|broker| {
        broker.check_credentials_used().map_err(Failure::conflict)?;
        Changes::new(fields)
    });
    let changes = changes.await?;
    let changed = update(&admin, move |all| {
        let at = place(all, &name)?;
        if changes.revision.as_ref().is_some_and(|seen| *seen != all[at].revision()) {
            return Err(Failure::conflict(format!(
                "credential {name:?} has been changed since it was read, so nothing was saved; \
                 open it again, and make the change anew"
            )));
        }
        all[at] = changes.apply(&all[at])?;
        Ok(describe(&all[at]))
    });
    changed.await.map(Json)
}

pub async fn remove(admin: State, Name(name): Name, _: NoParameters) -> Reply<StatusCode> {
    let removed = update(&admin, move |all| Ok(all.remove(place(all, &name)?).describe()));
    removed.await.map(|_| StatusCode::NO_CONTENT)
}

fn describe(credential: &Credential) -> Value {
    let mut described = credential.describe();
    described["revision"] = credential.revision().into();
    described
}

fn read(broker: &BrokerState) -> Reply<Vec<Credential>> {
    file::read(&broker.data_dir).map_err(Failure::internal)
}

fn place(all: &[Credential], name: &str) -> Reply<usize> {
    let missing = || Failure::not_found(format!("there is no credential named {name:?}"));
    all.iter().position(|one| one.name == name).ok_or_else(missing)
}

/// Stores a change, and then has connected clients meet it. `change` returns what it changed.
async fn update(
    admin: &Admin,
    change: impl Fn(&mut Vec<Credential>) -> Reply<Value> + Send + 'static,
) -> Reply<Value> {
    let change = move |all: &mut Vec<Credential>| {
        let changed = change(all)?;
        file::check_distinct(all).map(|()| changed).map_err(Failure::conflict)
    };
    #[cfg(feature = "cluster")]
    if admin.broker.is_clustered() {
        return Ok(admin.change_shared(change, note).await?.0);
    }
    admin.work(|broker| update_file(broker, change)).await
}

fn note(changed: &Value) {
    log::info!("credential {} was added, changed or removed on request", changed["name"]);
}

fn update_file(
    broker: &BrokerState,
    change: impl Fn(&mut Vec<Credential>) -> Reply<Value>,
) -> Reply<Value> {
    let mut outcome = Ok(Value::Null);
    let written = file::update(&broker.data_dir, |all| {
        outcome = change(all);
        outcome.as_ref().map(drop).map_err(|failure| failure.1.clone())
    });
    let changed = outcome?;
    written.map_err(Failure::internal)?;
    note(&changed);
    let unmet = |error| {
        Failure::internal(format!(
            "it is stored, but not in force until a reload succeeds: {error}"
        ))
    };
    broker.review_credentials().map_err(unmet)?;
    Ok(changed)
}

impl Changes {
    fn new(mut fields: Map<String, Value>) -> Reply<Self> {
        let password = match fields.remove("password") {
            None => None,
            Some(Value::Null) => Some(None),
            Some(Value::String(text)) if !text.is_empty() => {
                Some(Some(Verifier::new(text.as_bytes()).map_err(Failure::invalid)?))
            }
            Some(_) => {
                return Err(Failure::invalid("`password` must be text that is not empty, or null"));
            }
        };
        let revision = serde_json::from_value(fields.remove("revision").unwrap_or_default())
            .map_err(|_| Failure::invalid("`revision` must be text, as an answer gave it"))?;
        Ok(Self { fields, password, revision })
    }

    fn apply(&self, old: &Credential) -> Reply<Credential> {
        let Value::Object(mut fields) = json!(old) else {
            unreachable!("a credential is a struct")
        };
        fields.extend(self.fields.clone());
        // The other fields take a null as it is, and a misspelt one has to stay to be refused.
        fields.retain(|name, value| !(name == "limits" && value.is_null()));
        let mut new: Credential =
            serde_json::from_value(fields.into()).map_err(Failure::invalid)?;
        new.password = self.password.clone().unwrap_or(new.password);
        new.check().map_err(|why| Failure::invalid(format!("credential {:?}: {why}", new.name)))?;
        new.rules.as_ref().map(|rules| rules.compile()).transpose().map_err(Failure::invalid)?;
        Ok(new)
    }
}
