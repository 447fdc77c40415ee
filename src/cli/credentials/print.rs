//! Credentials as tables and as JSON. Of a password, these only say whether there is one.

use crate::access::credentials::{Credential, TopicRule, TopicRules};
use crate::api::{CredentialView, variant_name};
use serde::Serialize;
use serde_json::Value;

const HEADINGS: [&str; 8] =
    ["NAME", "CLIENT ID", "USER NAME", "PASSWORD", "CLASS", "PUBLISH", "SUBSCRIBE", "LIMITS"];

pub fn one(credential: &Credential, as_json: bool) -> String {
    if as_json {
        return format!("{:#}\n", to_json(CredentialView::new(credential)));
    }
    let rows = HEADINGS.iter().zip(cells(credential));
    table(&rows.map(|(heading, cell)| [heading.to_lowercase(), cell]).collect::<Vec<_>>())
}

pub fn many(credentials: &[Credential], as_json: bool) -> String {
    if as_json {
        let views: Vec<_> = credentials.iter().map(CredentialView::new).collect();
        return format!("{:#}\n", to_json(views));
    }
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(credentials.iter().map(cells));
    table(&rows)
}

/// Converts to a `Value`, which sorts the keys.
fn to_json(view: impl Serialize) -> Value {
    serde_json::to_value(view).expect("a credential is plain data")
}

fn cells(credential: &Credential) -> [String; 8] {
    let or_dash = |text: Option<&str>| text.filter(|text| !text.is_empty()).unwrap_or("-").into();
    let rules = |side: fn(&TopicRules) -> &[TopicRule]| match credential.rules.as_ref().map(side) {
        None => "unrestricted".into(),
        Some([]) => "nothing".into(),
        Some(rules) => rules.iter().map(describe).collect::<Vec<_>>().join(", "),
    };
    let limits = to_json(CredentialView::new(credential).limits);
    let limits: Vec<_> = (limits.as_object().into_iter().flatten())
        .map(|(key, value)| format!("{key}={}", value.to_string().trim_matches('"')))
        .collect();
    [
        credential.name.clone(),
        or_dash(credential.client_id.as_deref()),
        or_dash(credential.username.as_deref()),
        if credential.password.is_some() { "yes" } else { "no" }.into(),
        or_dash(credential.class.map(variant_name).as_deref()),
        rules(|rules| &rules.publish),
        rules(|rules| &rules.subscribe),
        or_dash(Some(&limits.join(" "))),
    ]
}

fn describe(rule: &TopicRule) -> String {
    match rule {
        TopicRule::Filter(filter) => format!("{filter:?}"),
        TopicRule::Regex(regex) => format!("regex {regex:?}"),
    }
}

fn table<const N: usize>(rows: &[[String; N]]) -> String {
    // One long cell overflows its column, and does not widen every row.
    const WIDTH_MAX: usize = 48;
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(WIDTH_MAX)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}
