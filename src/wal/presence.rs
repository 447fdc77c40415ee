//! The stored form of an open connection.

use super::fields::{Fields, put_bytes, put_option};
use crate::codec::{Version, put_varint};
use crate::model::{ClientId, Epoch, Presence};
use std::net::IpAddr;

impl Presence {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        put_bytes(out, self.client_id.as_str().as_bytes());
        put_option(out, self.username.as_deref().map(str::as_bytes), put_bytes);
        match self.address {
            IpAddr::V4(address) => put_bytes(out, &address.octets()),
            IpAddr::V6(address) => put_bytes(out, &address.octets()),
        }
        put_varint(out, self.port.into());
        out.push(self.version as u8);
        put_varint(out, self.epoch.0);
        put_varint(out, self.connected_at_ms);
    }

    pub(super) fn decode(fields: &mut Fields) -> Option<Self> {
        Some(Self {
            client_id: ClientId::new(fields.text()?),
            username: fields.option(Fields::text)?.map(Box::from),
            address: match fields.bytes()? {
                &[a, b, c, d] => [a, b, c, d].into(),
                octets => <[u8; 16]>::try_from(octets).ok()?.into(),
            },
            port: fields.number()?,
            version: Version::from_level(fields.byte()?)?,
            epoch: Epoch(fields.number()?),
            connected_at_ms: fields.number()?,
        })
    }
}
