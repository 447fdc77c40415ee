//! A login as it travels between a shard and whichever thread decides on it.

use super::api::{Certificate, Exchange, Grant, Permissions};
use super::{AddressSeat, ClientLimits, Grants, SessionOwner};
use crate::codec::{Connect, Version};
use crate::model::Class;
use crate::model::{ClientId, EndReason};
use std::net::SocketAddr;
use std::sync::Arc;

pub struct Attempt {
    pub client_id: ClientId,
    pub username: Option<Box<str>>,
    pub password: Option<Box<[u8]>>,
    pub version: Version,
    pub address: SocketAddr,
    /// It comes from this machine, also by any PROXY header's word.
    pub is_local: bool,
    /// It is a page in a browser, from an origin that is neither on loopback nor listed.
    pub is_foreign_page: bool,
    pub certificate: Option<Certificate>,
    /// The wall time at which the first certificate of its chain expires.
    pub certificate_expires_at_ms: Option<u64>,
    pub will_topic: Option<Box<str>>,
    pub method: Option<Box<str>>,
    /// The client's latest Authentication Data.
    pub data: Vec<u8>,
    pub(super) progress: Progress,
}

/// How far the chain has got.
#[derive(Default)]
pub(super) struct Progress {
    pub link: usize,
    pub exchange: Option<Box<dyn Exchange>>,
    pub challenges: u32,
    /// For CONNACK, once a link has been through an exchange.
    pub final_data: Option<Vec<u8>>,
    pub grants: Vec<Grant>,
    pub seat: Option<AddressSeat>,
}

pub enum Outcome {
    Admit(Box<Admission>),
    /// Send the data, and try again with the client's answer.
    Challenge(Vec<u8>, Box<Attempt>),
    Refuse(EndReason),
}

/// All that a login yields.
#[derive(Default)]
pub struct Admission {
    /// Only if it has been proved.
    pub user: Option<Box<str>>,
    pub permissions: Option<Arc<dyn Permissions>>,
    pub grants: Grants,
    pub reads_system: bool,
    pub limits: ClientLimits,
    pub class: Option<Class>,
    /// Wall time.
    pub expires_at_ms: Option<u64>,
    /// Wall time. A review that has not verified the certificate again leaves it out.
    pub certificate_expires_at_ms: Option<u64>,
    pub auth_data: Vec<u8>,
    pub other_user: SessionOwner,
    /// It is refused if its client id is connected.
    pub yields: bool,
    /// Its rules forbid its will, and it comes in without one.
    pub drops_will: bool,
    pub seat: Option<AddressSeat>,
}

impl Attempt {
    /// With nothing but who it is and where it comes from.
    pub fn new(client_id: ClientId, version: Version, address: SocketAddr, is_local: bool) -> Self {
        Self {
            client_id,
            username: None,
            password: None,
            version,
            address,
            is_local,
            is_foreign_page: false,
            certificate: None,
            certificate_expires_at_ms: None,
            will_topic: None,
            method: None,
            data: Vec::new(),
            progress: Progress::default(),
        }
    }

    pub fn presenting(self, connect: &Connect) -> Self {
        Self {
            username: connect.username.map(Box::from),
            password: connect.password.map(Box::from),
            will_topic: connect.will.map(|will| will.topic.as_str().into()),
            method: connect.auth_method.map(Box::from),
            data: connect.auth_data.unwrap_or_default().into(),
            ..self
        }
    }
}
