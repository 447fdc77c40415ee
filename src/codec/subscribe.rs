use super::properties::{self, id::*, set};
use super::reader::Reader;
use super::{DecodeError, PacketId, QoS, Version};
use crate::topic::TopicFilter;
use std::iter;
use std::num::NonZeroU32;

const NO_LOCAL: u8 = 0x04;
const RETAIN_AS_PUBLISHED: u8 = 0x08;

/// A SUBSCRIBE whose filters have all been checked. `requests` decodes them again on demand.
#[derive(Clone, Copy, Debug)]
pub struct Subscribe<'a> {
    pub id: PacketId,
    subscription_id: Option<NonZeroU32>,
    version: Version,
    list: Reader<'a>,
}

#[derive(Clone, Copy, Debug)]
pub struct Unsubscribe<'a> {
    pub id: PacketId,
    list: Reader<'a>,
}

/// The options of a SUBSCRIBE that stay with the subscription.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SubscriptionOptions {
    pub qos: QoS,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub id: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetainHandling {
    Always,
    IfNew,
    Never,
}

impl SubscriptionOptions {
    /// Decodes the options byte of SUBSCRIBE.
    pub fn from_bits(bits: u8, id: Option<NonZeroU32>) -> Option<Self> {
        Some(Self {
            qos: QoS::from_bits(bits)?,
            no_local: bits & NO_LOCAL != 0,
            retain_as_published: bits & RETAIN_AS_PUBLISHED != 0,
            id,
        })
    }

    pub fn bits(self) -> u8 {
        self.qos as u8
            | (u8::from(self.no_local) * NO_LOCAL)
            | (u8::from(self.retain_as_published) * RETAIN_AS_PUBLISHED)
    }
}

type FilterRequest<'a> = (TopicFilter<'a>, SubscriptionOptions, RetainHandling);

impl<'a> Subscribe<'a> {
    pub(super) fn decode(mut reader: Reader<'a>, version: Version) -> Result<Self, DecodeError> {
        let id = reader.packet_id()?;
        let mut subscription_id = None;
        if version == Version::V5 {
            properties::read(&mut reader, set(&[SUBSCRIPTION_ID, USER_PROPERTY]), |property| {
                subscription_id = NonZeroU32::new(property.number).or(subscription_id);
            })?;
        }
        let subscribe = Self { id, subscription_id, version, list: reader };
        check_list(reader, |reader| subscribe.read_request(reader))?;
        Ok(subscribe)
    }

    pub fn requests(self) -> impl Iterator<Item = FilterRequest<'a>> {
        let mut list = self.list;
        iter::from_fn(move || self.read_request(&mut list).ok())
    }

    fn read_request(self, reader: &mut Reader<'a>) -> Result<FilterRequest<'a>, DecodeError> {
        let filter = read_filter(reader)?;
        let bits = reader.byte()?;
        let reserved = if self.version == Version::V5 { 0xc0 } else { 0xfc };
        if bits & reserved != 0 {
            // [MQTT-3.8.3-5]
            return Err(DecodeError::Malformed("reserved subscription options are set"));
        }
        let options = SubscriptionOptions::from_bits(bits, self.subscription_id)
            .ok_or(DecodeError::Protocol("requested QoS is 3"))?;
        if options.no_local && filter.group().is_some() {
            // [MQTT-3.8.3-4]
            return Err(DecodeError::Protocol("No Local on a shared subscription"));
        }
        let retain_handling = match bits >> 4 {
            0 => RetainHandling::Always,
            1 => RetainHandling::IfNew,
            2 => RetainHandling::Never,
            _ => return Err(DecodeError::Protocol("Retain Handling is 3")),
        };
        Ok((filter, options, retain_handling))
    }
}

impl<'a> Unsubscribe<'a> {
    pub(super) fn decode(mut reader: Reader<'a>, version: Version) -> Result<Self, DecodeError> {
        let id = reader.packet_id()?;
        if version == Version::V5 {
            properties::read(&mut reader, set(&[USER_PROPERTY]), drop)?;
        }
        check_list(reader, read_filter)?;
        Ok(Self { id, list: reader })
    }

    pub fn filters(mut self) -> impl Iterator<Item = TopicFilter<'a>> {
        iter::from_fn(move || read_filter(&mut self.list).ok())
    }
}

fn read_filter<'a>(reader: &mut Reader<'a>) -> Result<TopicFilter<'a>, DecodeError> {
    TopicFilter::new(reader.string()?).map_err(DecodeError::TopicFilter)
}

fn check_list<'a, T>(
    mut list: Reader<'a>,
    mut read: impl FnMut(&mut Reader<'a>) -> Result<T, DecodeError>,
) -> Result<(), DecodeError> {
    if list.is_empty() {
        return Err(DecodeError::Protocol("no topic filter")); // [MQTT-3.8.3-2] [MQTT-3.10.3-2]
    }
    while !list.is_empty() {
        read(&mut list)?;
    }
    Ok(())
}
