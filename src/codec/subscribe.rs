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
    /// How many filters its list has, if that has been checked.
    pub count: Option<usize>,
    subscription_id: Option<NonZeroU32>,
    version: Version,
    list: Reader<'a>,
}

#[derive(Clone, Copy, Debug)]
pub struct Unsubscribe<'a> {
    pub id: PacketId,
    /// How many filters its list has, if that has been checked.
    pub count: Option<usize>,
    list: Reader<'a>,
}

/// A place in a packet's list of filters. The default is the start.
#[derive(Clone, Copy, Default)]
pub struct ListPosition(usize);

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

impl ListPosition {
    /// Reads the item here, and moves past it.
    fn read<'a, T>(
        &mut self,
        list: Reader<'a>,
        read: impl FnOnce(&mut Reader<'a>) -> Result<T, DecodeError>,
    ) -> Option<T> {
        let mut rest = Reader(&list.0[self.0..]);
        let item = read(&mut rest).ok()?;
        self.0 = list.0.len() - rest.0.len();
        Some(item)
    }
}

impl<'a> Subscribe<'a> {
    pub(super) fn decode(reader: Reader<'a>, version: Version) -> Result<Self, DecodeError> {
        let head = Self::decode_head(reader, version)?;
        Ok(Self { count: Some(check_list(head.list, |reader| head.read_request(reader))?), ..head })
    }

    pub(super) fn decode_head(
        mut reader: Reader<'a>,
        version: Version,
    ) -> Result<Self, DecodeError> {
        let id = reader.packet_id()?;
        let mut subscription_id = None;
        if version == Version::V5 {
            properties::read(&mut reader, set(&[SUBSCRIPTION_ID, USER_PROPERTY]), |property| {
                subscription_id = NonZeroU32::new(property.number).or(subscription_id);
            })?;
        }
        Ok(Self { id, count: None, subscription_id, version, list: reader })
    }

    pub fn requests(self) -> impl Iterator<Item = FilterRequest<'a>> {
        let mut position = ListPosition::default();
        iter::from_fn(move || self.next_request(&mut position))
    }

    pub fn next_request(self, position: &mut ListPosition) -> Option<FilterRequest<'a>> {
        position.read(self.list, |reader| self.read_request(reader))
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
    pub(super) fn decode(reader: Reader<'a>, version: Version) -> Result<Self, DecodeError> {
        let head = Self::decode_head(reader, version)?;
        Ok(Self { count: Some(check_list(head.list, read_filter)?), ..head })
    }

    pub(super) fn decode_head(
        mut reader: Reader<'a>,
        version: Version,
    ) -> Result<Self, DecodeError> {
        let id = reader.packet_id()?;
        if version == Version::V5 {
            properties::read(&mut reader, set(&[USER_PROPERTY]), drop)?;
        }
        Ok(Self { id, count: None, list: reader })
    }

    #[cfg(feature = "internals")]
    pub fn filters(self) -> impl Iterator<Item = TopicFilter<'a>> {
        let mut position = ListPosition::default();
        iter::from_fn(move || self.next_filter(&mut position))
    }

    pub fn next_filter(self, position: &mut ListPosition) -> Option<TopicFilter<'a>> {
        position.read(self.list, read_filter)
    }
}

fn read_filter<'a>(reader: &mut Reader<'a>) -> Result<TopicFilter<'a>, DecodeError> {
    TopicFilter::new(reader.string()?).map_err(DecodeError::TopicFilter)
}

/// Reads a whole list, and counts its items.
fn check_list<'a, T>(
    mut list: Reader<'a>,
    mut read: impl FnMut(&mut Reader<'a>) -> Result<T, DecodeError>,
) -> Result<usize, DecodeError> {
    if list.is_empty() {
        return Err(DecodeError::Protocol("no topic filter")); // [MQTT-3.8.3-2] [MQTT-3.10.3-2]
    }
    let mut count = 0;
    while !list.is_empty() {
        read(&mut list)?;
        count += 1;
    }
    Ok(count)
}
