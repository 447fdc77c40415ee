//! `clients`, `sessions`, `presence`, `flapping`, `kick` and `delete-session`.

use super::client::Route;
use super::completed::Completed;
use super::error::Result;
use super::listing::{Column, Limit};
use super::print::{Cell, address, bytes, protocol, seconds};
use super::{ClientIdArgument, Context};
use crate::api::{self, Client, Connected, ListQuery, variant_name};
use clap::Args;

const ID: Column<Client> = ("CLIENT ID", |client| client.clientid.cell());
const USER: Column<Client> = ("USER", |client| client.session.username.as_deref().cell());
const SUBSCRIPTIONS: Column<Client> = ("SUBS", |client| client.session.subscription_count.cell());
const QUEUED: Column<Client> = ("QUEUED", |client| client.session.queued.cell());
const LAG: Column<Client> = ("LAG", |client| seconds(client.session.lag_s));

#[derive(Args)]
pub struct Search {
    /// Only those with this in their id, user name or address
    search: Option<String>,
    #[command(flatten)]
    limit: Limit,
}

#[derive(Args)]
pub struct Sessions {
    #[command(flatten)]
    filter: Search,
    /// Only those without a connection
    #[arg(long)]
    offline: bool,
    /// Only those with messages waiting
    #[arg(long)]
    queued: bool,
}

#[derive(Args)]
pub struct Flapping {
    /// Forget that this client id flaps, and lift its hold
    #[arg(long, value_name = "ID", conflicts_with = "limit")]
    clear: Option<String>,
    #[command(flatten)]
    limit: Limit,
}

pub fn clients(context: &Context, Search { search, limit }: Search) -> Result {
    let columns: [Column<Client>; _] = [
        ID,
        USER,
        ("ADDRESS", |client| address(&client.session)),
        ("MQTT", |client| client.session.proto_ver.map(protocol).cell()),
        ("SINCE", |client| client.session.connected_at.cell()),
        SUBSCRIPTIONS,
        QUEUED,
        LAG,
    ];
    context.list("/clients", ListQuery { search, ..limit.query() }, &columns)
}

pub fn sessions(context: &Context, Sessions { filter, offline, queued }: Sessions) -> Result {
    let query = ListQuery {
        search: filter.search,
        connected: offline.then_some(false),
        queued: queued.then_some(true),
        ..filter.limit.query()
    };
    let columns: [Column<Client>; _] = [
        ID,
        USER,
        ("CONNECTED", |client| client.connected.cell()),
        ("PERSISTENT", |client| client.session.persistent.cell()),
        SUBSCRIPTIONS,
        QUEUED,
        ("BYTES", |client| bytes(client.session.queued_bytes as u64)),
        LAG,
        ("EXPIRES", |client| client.session.expires_at.cell()),
    ];
    context.list("/sessions", query, &columns)
}

pub fn presence(context: &Context, limit: Limit) -> Result {
    let columns: [Column<Connected>; _] = [
        ("CLIENT ID", |event| event.common.clientid.cell()),
        ("USER", |event| event.common.username.as_deref().cell()),
        ("ADDRESS", |event| event.common.ipaddress.to_string()),
        ("MQTT", |event| protocol(event.common.proto_ver)),
        ("SINCE", |event| event.common.connected_at.cell()),
        ("EPOCH", |event| event.common.epoch.0.cell()),
    ];
    context.list("/presence", limit.query(), &columns)
}

pub fn flapping(context: &Context, Flapping { clear, limit }: Flapping) -> Result {
    if let Some(id) = clear {
        context.api.delete::<()>(&Route::with_id("/flapping/-", &id))?;
        return context.report(&Completed::Cleared(&id), &format!("cleared {}", id.cell()));
    }
    let columns: [Column<api::Flapping>; _] = [
        ("CLIENT ID", |entry| entry.clientid.cell()),
        ("VERDICT", |entry| variant_name(entry.verdict)),
        ("A MINUTE", |entry| entry.per_minute.cell()),
        ("CONNECTS", |entry| entry.connections.cell()),
        ("TAKEOVERS", |entry| entry.takeovers.cell()),
        ("HELD UNTIL", |entry| entry.held_until.cell()),
        ("FROM", addresses),
    ];
    context.list("/flapping", limit.query(), &columns)
}

fn addresses(entry: &api::Flapping) -> String {
    entry.sources.iter().map(|source| source.origin.address.to_string()).collect::<Vec<_>>().cell()
}

pub fn kick(context: &Context, ClientIdArgument { id }: ClientIdArgument) -> Result {
    context.api.delete::<()>(&Route::with_id("/clients/-", &id))?;
    context.report(&Completed::Kicked(&id), &format!("kicked {}", id.cell()))
}

pub fn delete_session(context: &Context, ClientIdArgument { id }: ClientIdArgument) -> Result {
    context.api.delete::<()>(&Route::with_id("/sessions/-", &id))?;
    context.report(&Completed::Deleted(&id), &format!("deleted the session of {}", id.cell()))
}
