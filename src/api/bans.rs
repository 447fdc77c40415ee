use super::Time;
use crate::access::bans;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::num::NonZeroU32;

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Ban {
    pub kind: BanKind,
    pub value: String,
    pub reason: Option<String>,
    pub created_at: Time,
    pub expires_at: Option<Time>,
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "snake_case")]
pub enum BanKind {
    // The commands also take the API's spelling, which `batonmq bans` prints.
    #[cfg_attr(feature = "cli", value(alias = "client_id"))]
    ClientId,
    User,
    Address,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("examples" = [{"kind": "address", "value": "192.0.2.0/24", "seconds": 3600}]))]
pub struct NewBan {
    pub kind: BanKind,
    /// An address may be a network.
    #[schemars(length(min = 1))]
    pub value: String,
    /// At most 1,024 bytes.
    #[schemars(length(max = Self::REASON_BYTES_MAX))]
    pub reason: Option<String>,
    /// Without it, the ban lasts until it is lifted.
    #[schemars(range(max = u32::MAX))]
    pub seconds: Option<NonZeroU32>,
}

impl NewBan {
    pub const REASON_BYTES_MAX: usize = 1024;
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct AddedBan {
    #[serde(flatten)]
    pub ban: Ban,
    /// How many connections it ended.
    pub disconnected: usize,
    /// An earlier ban lasts longer, and this is that one.
    #[serde(default)]
    pub kept_longer: bool,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BanQuery {
    /// As in the ban.
    pub kind: BanKind,
    /// As in the ban.
    #[schemars(length(min = 1))]
    pub value: String,
}

impl From<&bans::Ban> for Ban {
    fn from(ban: &bans::Ban) -> Self {
        Self {
            kind: ban.kind.into(),
            value: ban.value.clone(),
            reason: ban.reason.clone(),
            created_at: Time(ban.created_at),
            expires_at: ban.expires_at.map(Time),
        }
    }
}

impl From<bans::BanKind> for BanKind {
    fn from(kind: bans::BanKind) -> Self {
        match kind {
            bans::BanKind::ClientId => Self::ClientId,
            bans::BanKind::User => Self::User,
            bans::BanKind::Address => Self::Address,
        }
    }
}

impl From<BanKind> for bans::BanKind {
    fn from(kind: BanKind) -> Self {
        match kind {
            BanKind::ClientId => Self::ClientId,
            BanKind::User => Self::User,
            BanKind::Address => Self::Address,
        }
    }
}
