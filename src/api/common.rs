//! What several routes share: times, pages and errors.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

/// Milliseconds since 1970.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
pub struct Time(pub u64);

impl Time {
    pub fn now() -> Self {
        Self(crate::model::wall_ms())
    }
}

/// Identifies a connection. It only grows for a client id.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
pub struct Epoch(#[schemars(range(max = 9_007_199_254_740_991_u64))] pub u64);

/// The parameters of a list. Each route refuses those that it does not use.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    /// The most items on a page.
    #[schemars(range(min = 1, max = Self::LIMIT_MAX), extend("default" = Self::DEFAULT_LIMIT))]
    pub limit: Option<usize>,
    /// The `next` of the previous page.
    #[schemars(length(min = 1))]
    pub after: Option<String>,
    /// Part of a client id, a user name, a client's address or a credential's name.
    pub search: Option<String>,
    /// Only those with, or without, a connection.
    pub connected: Option<bool>,
    /// Only those with messages waiting.
    pub queued: Option<bool>,
    /// A topic filter. Without one, topics that start with `$` are listed too.
    #[schemars(length(min = 1))]
    pub filter: Option<String>,
    /// Empty, or levels that end with `/`.
    #[schemars(extend("default" = ""))]
    pub prefix: Option<String>,
}

impl ListQuery {
    pub const DEFAULT_LIMIT: usize = 100;
    pub const LIMIT_MAX: usize = 1000;
}

#[derive(Serialize, JsonSchema)]
pub struct IdQuery<'a> {
    /// Replaces the id or the name in the path, which cannot be `.` or `..`.
    pub id: Option<&'a str>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `after`, until it is null. A page of a search may be short, or empty, and still
    /// have one.
    pub next: Option<String>,
    /// Nodes that did not answer, whose items are missing. Absent if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<MissingNode>,
}

/// A node that did not answer.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "Missing")]
pub struct MissingNode {
    pub node: String,
    pub error: String,
}

impl MissingNode {
    /// Returns one sentence that names each node with its error.
    pub fn describe_all<'a>(all: impl IntoIterator<Item = &'a Self>) -> String {
        all.into_iter().map(Self::to_string).collect::<Vec<_>>().join("; ")
    }
}

impl fmt::Display for MissingNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {}: {}", self.node, self.error)
    }
}

/// The data of an event whose name says all.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Mark")]
pub struct Marker {
    pub ts: Time,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub struct ErrorReply {
    pub error: ErrorDetail,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct ErrorDetail {
    pub code: ErrorCode,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    BadRequest,
    Unauthorized,
    NotFound,
    MethodNotAllowed,
    Conflict,
    TooLarge,
    Invalid,
    Unavailable,
    #[serde(other)]
    Internal,
}

/// Returns the name that a variant without fields has in JSON.
pub fn variant_name(variant: impl Serialize) -> String {
    match serde_json::to_value(variant) {
        Ok(serde_json::Value::String(name)) => name,
        _ => unreachable!("a variant without fields is a string"),
    }
}
