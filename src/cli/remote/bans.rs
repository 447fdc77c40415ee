//! `ban`, `unban` and `bans`.

use super::api::Route;
use super::listing::{Column, Limit};
use super::print::{count, escape, text, time};
use super::{Context, Outcome};
use clap::{Args, ValueEnum};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Args)]
pub struct Subject {
    kind: Kind,
    /// The id, the user name, or an address or a network such as 10.0.9.0/24
    value: String,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
enum Kind {
    // The API's spelling, which `bans` prints.
    #[value(alias = "client_id")]
    ClientId,
    User,
    Address,
}

#[derive(Args)]
pub struct Ban {
    #[command(flatten)]
    subject: Subject,
    /// How long it lasts, such as 15m or 7days [default: until it is lifted]
    #[arg(long = "for", value_name = "DURATION", value_parser = whole_seconds)]
    seconds: Option<u64>,
    /// A note for whoever finds the ban later
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub fn ban(context: &Context, Ban { subject, seconds, reason }: Ban) -> Outcome {
    let body =
        json!({"kind": subject.kind, "value": subject.value, "reason": reason, "seconds": seconds});
    let ban = context.api.post(&Route::new("/bans"), Some(body))?;
    let (kind, value) = (text(&ban["kind"]), text(&ban["value"]));
    let ended = count(&ban["disconnected"], "connection");
    let said = match ban["kept_longer"] == true {
        true => {
            format!("{kind} {value} stays banned {}; to shorten that, unban first", terms(&ban))
        }
        false => format!("banned {kind} {value} {}; that ended {ended}", terms(&ban)),
    };
    context.report(&ban, &said)
}

pub fn unban(context: &Context, Subject { kind, value }: Subject) -> Outcome {
    let kind = text(&json!(kind));
    context.api.delete(&Route::new("/bans").with("kind", &kind).with("value", &value))?;
    let said = format!("lifted the ban on {kind} {}", escape(&value));
    context.report(&json!({"lifted": {"kind": kind, "value": value}}), &said)
}

pub fn list(context: &Context, limit: Limit) -> Outcome {
    let columns: [Column; 5] = [
        ("KIND", |ban| text(&ban["kind"])),
        ("VALUE", |ban| text(&ban["value"])),
        ("SINCE", |ban| time(&ban["created_at"])),
        ("UNTIL", |ban| time(&ban["expires_at"])),
        ("REASON", |ban| text(&ban["reason"])),
    ];
    context.list(Route::new("/bans"), limit, &columns)
}

/// For how long and why, to follow the word "banned".
pub fn terms(ban: &Value) -> String {
    let until = match &ban["expires_at"] {
        Value::Null => "until it is lifted".into(),
        at => format!("until {}", time(at)),
    };
    match ban["reason"].as_str() {
        None | Some("") => until,
        Some(reason) => format!("{until} ({})", escape(reason)),
    }
}

fn whole_seconds(text: &str) -> Result<u64, String> {
    match humantime::parse_duration(text).map_err(|error| error.to_string())?.as_secs() {
        0 => Err("a ban lasts at least 1s".into()),
        seconds => Ok(seconds),
    }
}
