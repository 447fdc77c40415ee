//! `clients`, `sessions`, `presence`, `flapping`, `kick` and `delete-session`.

use super::api::Route;
use super::listing::{Column, Limit};
use super::print::{self, address, bytes, escape, items, protocol, seconds, text, time};
use super::{ClientId, Context, Outcome};
use clap::Args;
use serde_json::{Value, json};

const ID: Column = ("CLIENT ID", |client| text(&client["clientid"]));
const USER: Column = ("USER", |client| text(&client["username"]));
const ADDRESS: Column = ("ADDRESS", address);
const PROTOCOL: Column = ("MQTT", |client| protocol(&client["proto_ver"]));
const SINCE: Column = ("SINCE", |client| time(&client["connected_at"]));
const SUBSCRIPTIONS: Column = ("SUBS", |client| text(&client["subscription_count"]));
const QUEUED: Column = ("QUEUED", |client| text(&client["queued"]));
const LAG: Column = ("LAG", |client| seconds(&client["lag_s"]));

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

pub fn clients(context: &Context, Search { search, limit }: Search) -> Outcome {
    let columns = [ID, USER, ADDRESS, PROTOCOL, SINCE, SUBSCRIPTIONS, QUEUED, LAG];
    context.list(Route::new("/clients").with_some("search", search), limit, &columns)
}

pub fn sessions(context: &Context, Sessions { filter, offline, queued }: Sessions) -> Outcome {
    let route = Route::new("/sessions")
        .with_some("search", filter.search)
        .with_some("connected", offline.then_some(false))
        .with_some("queued", queued.then_some(true));
    let columns = [
        ID,
        USER,
        ("CONNECTED", |session| text(&session["connected"])),
        ("PERSISTENT", |session| text(&session["persistent"])),
        SUBSCRIPTIONS,
        QUEUED,
        ("BYTES", |session| bytes(&session["queued_bytes"])),
        LAG,
        ("EXPIRES", |session| time(&session["expires_at"])),
    ];
    context.list(route, filter.limit, &columns)
}

pub fn presence(context: &Context, limit: Limit) -> Outcome {
    let columns = [ID, USER, ADDRESS, PROTOCOL, SINCE, ("EPOCH", |event| text(&event["epoch"]))];
    context.list(Route::new("/presence"), limit, &columns)
}

pub fn flapping(context: &Context, Flapping { clear, limit }: Flapping) -> Outcome {
    if let Some(id) = clear {
        context.api.delete(&Route::of_client("/flapping/-", &id))?;
        return context.report(&json!({"cleared": id}), &format!("cleared {}", escape(&id)));
    }
    let columns = [
        ID,
        ("VERDICT", |entry| text(&entry["verdict"])),
        ("A MINUTE", |entry| text(&entry["per_minute"])),
        ("CONNECTS", |entry| text(&entry["connections"])),
        ("TAKEOVERS", |entry| text(&entry["takeovers"])),
        ("HELD UNTIL", |entry| time(&entry["held_until"])),
        ("FROM", sources),
    ];
    context.list(Route::new("/flapping"), limit, &columns)
}

fn sources(entry: &Value) -> String {
    print::text(&items(&entry["sources"]).iter().map(|source| source["address"].clone()).collect())
}

pub fn kick(context: &Context, ClientId { id }: ClientId) -> Outcome {
    context.api.delete(&Route::of_client("/clients/-", &id))?;
    context.report(&json!({"kicked": id}), &format!("kicked {}", escape(&id)))
}

pub fn delete_session(context: &Context, ClientId { id }: ClientId) -> Outcome {
    context.api.delete(&Route::of_client("/sessions/-", &id))?;
    context.report(&json!({"deleted": id}), &format!("deleted the session of {}", escape(&id)))
}
