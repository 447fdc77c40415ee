//! What flapping detection knows of a client id, in a form that can move to another node.

use super::{ClientOrigin, ConnectionRecord, Flap, block_bytes};
use crate::model::{EndReason, Epoch};
use serde::{Deserialize, Serialize};
use std::fmt;

/// A client id's flapping state. In a cluster it follows the id's CONNECTs from node to node.
#[derive(Default, Serialize, Deserialize)]
pub struct FlappingState {
    /// The connections that have ended within the window, oldest first.
    pub(super) ends: Vec<ConnectionEnd>,
    pub(super) flap: Option<Box<Flap>>,
}

/// What detection needs of a connection that has ended.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ConnectionEnd {
    pub at_ms: u64,
    pub epoch: Epoch,
    pub source: ClientOrigin,
    pub protocol_level: u8,
    pub keep_alive_s: Option<u16>,
    pub cause: EndCause,
    /// The node that had the connection, once this has left it.
    pub node: Option<Box<str>>,
}

/// Why a connection ended. Other nodes get the reason as text.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "(bool, Box<str>)", into = "(bool, Box<str>)")]
pub(super) enum EndCause {
    Local(EndReason),
    Remote { is_takeover: bool, text: Box<str> },
}

impl FlappingState {
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty() && self.flap.is_none()
    }
}

impl ConnectionEnd {
    pub fn new(connection: &ConnectionRecord, at_ms: u64) -> Self {
        Self {
            at_ms,
            epoch: connection.epoch,
            source: connection.source.clone(),
            protocol_level: connection.version as u8,
            keep_alive_s: connection.opening.map(|options| options.keep_alive_s),
            cause: EndCause::Local(connection.reason),
            node: None,
        }
    }

    /// Returns the memory that it takes in a list.
    pub fn bytes(&self) -> usize {
        let text = match &self.cause {
            EndCause::Local(_) => None,
            EndCause::Remote { text, .. } => Some(text),
        };
        let texts = [self.source.username.as_ref(), self.node.as_ref(), text];
        size_of::<Self>() + texts.iter().flatten().map(|it| block_bytes(it.len())).sum::<usize>()
    }
}

impl EndCause {
    pub fn is_takeover(&self) -> bool {
        match self {
            Self::Local(reason) => reason.is_takeover(),
            Self::Remote { is_takeover, .. } => *is_takeover,
        }
    }
}

impl From<EndCause> for (bool, Box<str>) {
    fn from(cause: EndCause) -> Self {
        (cause.is_takeover(), cause.to_string().into())
    }
}

impl From<(bool, Box<str>)> for EndCause {
    fn from((is_takeover, text): (bool, Box<str>)) -> Self {
        Self::Remote { is_takeover, text }
    }
}

impl fmt::Display for EndCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(reason) => reason.fmt(f),
            Self::Remote { text, .. } => f.write_str(text),
        }
    }
}
