//! `ban`, `unban` and `bans`.

use super::Context;
use super::client::Route;
use super::completed::Completed;
use super::error::Result;
use super::listing::{Column, Limit};
use super::print::{Cell, count};
use crate::api::{self, AddedBan, BanKind, BanQuery, NewBan, variant_name};
use clap::Args;
use std::num::NonZeroU32;

/// Why `--for` is not valid.
#[derive(Debug, thiserror::Error)]
enum DurationError {
    #[error(transparent)]
    Syntax(#[from] humantime::DurationError),
    #[error("a ban lasts at least 1s")]
    TooShort,
    #[error("that is above 136 years; without --for, a ban lasts until it is lifted")]
    TooLong,
}

#[derive(Args)]
pub struct Subject {
    kind: BanKind,
    /// The id, the user name, or an address or a network such as 10.0.9.0/24
    value: String,
}

#[derive(Args)]
pub struct Ban {
    #[command(flatten)]
    subject: Subject,
    /// How long it lasts, such as 15m or 7days [default: until it is lifted]
    #[arg(long = "for", value_name = "DURATION", value_parser = whole_seconds)]
    seconds: Option<NonZeroU32>,
    /// A note for whoever finds the ban later
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub fn ban(context: &Context, Ban { subject, seconds, reason }: Ban) -> Result {
    let new = NewBan { kind: subject.kind, value: subject.value, reason, seconds };
    let answer = context.api.post(&Route::new("/bans"), &new)?;
    let AddedBan { ban, disconnected, kept_longer } = answer.reply;
    let subject = format!("{} {}", variant_name(ban.kind), ban.value.cell());
    let terms = duration_and_reason(&ban);
    let text = if kept_longer {
        format!("{subject} stays banned {terms}; to shorten that, unban first")
    } else {
        format!("banned {subject} {terms}; that ended {}", count(disconnected, "connection"))
    };
    context.report(&answer.json, &text)
}

pub fn unban(context: &Context, Subject { kind, value }: Subject) -> Result {
    let text = format!("lifted the ban on {} {}", variant_name(kind), value.cell());
    let query = BanQuery { kind, value };
    context.api.delete::<()>(&Route::new("/bans").query(&query))?;
    context.report(&Completed::Lifted(&query), &text)
}

pub fn list(context: &Context, limit: Limit) -> Result {
    let columns: [Column<api::Ban>; _] = [
        ("KIND", |ban| variant_name(ban.kind)),
        ("VALUE", |ban| ban.value.cell()),
        ("SINCE", |ban| ban.created_at.cell()),
        ("UNTIL", |ban| ban.expires_at.cell()),
        ("REASON", |ban| ban.reason.cell()),
    ];
    context.list("/bans", limit.query(), &columns)
}

/// Returns the words that follow "banned".
pub fn duration_and_reason(ban: &api::Ban) -> String {
    let until = match ban.expires_at {
        None => "until it is lifted".into(),
        Some(at) => format!("until {}", at.cell()),
    };
    match ban.reason.as_deref() {
        None | Some("") => until,
        Some(reason) => format!("{until} ({})", reason.cell()),
    }
}

fn whole_seconds(text: &str) -> std::result::Result<NonZeroU32, DurationError> {
    let seconds = humantime::parse_duration(text)?.as_secs();
    let seconds = u32::try_from(seconds).map_err(|_| DurationError::TooLong)?;
    NonZeroU32::new(seconds).ok_or(DurationError::TooShort)
}
