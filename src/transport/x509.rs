//! The few fields of certificates and revocation lists that webpki does not expose. Nothing else is
//! decoded, so what webpki accepts is not refused here for an odd serial number or name.

use std::ops::RangeInclusive;
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::{Decode, Encode, Reader, SliceReader, Tag, Tagged};
use x509_cert::time::Time;

/// The fields of a certificate (RFC 5280, 4.1) that verification needs.
pub struct CertificateSummary<'a> {
    pub serial: &'a [u8],
    pub issuer: &'a [u8],
    pub subject: &'a [u8],
    /// The validity period, in seconds since 1970.
    pub validity: RangeInclusive<u64>,
}

impl<'a> CertificateSummary<'a> {
    pub fn of(der: &'a [u8]) -> Option<Self> {
        let fields = signed_fields(der)?;
        let has_version = fields.first()?.tag() != Tag::Integer;
        let &[serial, _, issuer, validity, subject, ..] = &fields[has_version.into()..] else {
            return None;
        };
        let [start, end] = members(validity)?[..] else { return None };
        Some(Self {
            serial: serial.value(),
            issuer: issuer.value(),
            subject: subject.value(),
            // A time before 1970 does not decode.
            validity: seconds(start).unwrap_or(0)..=seconds(end).unwrap_or(0),
        })
    }
}

/// Returns when a version 2 revocation list was issued (RFC 5280, 5.1).
pub fn list_issued_at(der: &[u8]) -> Option<u64> {
    seconds(*signed_fields(der)?.get(3)?)
}

fn signed_fields(der: &[u8]) -> Option<Vec<AnyRef<'_>>> {
    members(*members(AnyRef::from_der(der).ok()?)?.first()?)
}

fn members(sequence: AnyRef<'_>) -> Option<Vec<AnyRef<'_>>> {
    let mut reader = SliceReader::new(sequence.value()).ok()?;
    let mut all = Vec::new();
    while !reader.is_finished() {
        all.push(AnyRef::decode(&mut reader).ok()?);
    }
    Some(all)
}

fn seconds(time: AnyRef) -> Option<u64> {
    Some(Time::from_der(&time.to_der().ok()?).ok()?.to_unix_duration().as_secs())
}
