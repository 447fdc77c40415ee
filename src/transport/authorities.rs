//! Verifies client certificates: in a handshake, and again for as long as their connections last.
//!
//! rustls's own verifier ignores a trust anchor's validity period, and does not say when a chain
//! expires.

use super::x509::{self, CertificateSummary};
use aws_lc_rs::digest::{Context, SHA256};
use hashlink::LruCache;
use parking_lot::Mutex;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, TrustAnchor, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError};
use rustls::{RootCertStore, SignatureScheme};
use std::cell::Cell;
use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, ptr};
use webpki::{CertRevocationList, EndEntityCert, KeyUsage, OwnedCertRevocationList};
use webpki::{RevocationOptionsBuilder, VerifiedPath};

/// The size of the cache, which is enough to keep each handshake's result until its CONNECT.
const CACHED_CHAINS: usize = 4096;
/// The longest chain of authorities within the file that is followed.
const DEPTH_MAX: usize = 8;

pub type AuthoritiesDigest = [u8; 32];

/// The content of `client_ca` and `crl` at one time.
pub struct Authorities {
    /// The latest expiry comes first, so that a renewed authority is tried before its old certificate.
    anchors: Vec<TrustAnchor<'static>>,
    /// The state of each anchor, in the same order.
    states: Vec<AnchorState>,
    subjects: Vec<DistinguishedName>,
    lists: Vec<CertRevocationList<'static>>,
    is_optional: bool,
    algorithms: WebPkiSupportedAlgorithms,
    /// A digest of everything that verification depends on, other than the time.
    pub digest: AuthoritiesDigest,
    /// The chains that have been verified, each with its last valid second.
    verified: Mutex<LruCache<AuthoritiesDigest, u64>>,
}

struct AnchorState {
    validity: RangeInclusive<u64>,
    is_revoked: bool,
}

/// Why the certificate authorities or their revocation lists cannot be used.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum AuthoritiesError {
    #[error(transparent)]
    Certificate(Error),
    #[error("a certificate is not X.509")]
    NotX509,
    #[error("a revocation list is not usable: {0}")]
    RevocationList(webpki::Error),
}

impl Authorities {
    pub fn new(
        certificates: &[CertificateDer],
        mut lists: Vec<CertificateRevocationListDer>,
        is_optional: bool,
    ) -> Result<Self, AuthoritiesError> {
        let files = certificates.iter().map(|der| &der[..]).chain(lists.iter().map(|der| &der[..]));
        let digest = digest(files.chain([&[is_optional.into()][..]]));
        // webpki reads only the first list of an authority, so that has to be its newest.
        lists.reverse();
        lists.sort_by_cached_key(|der| Reverse(x509::list_issued_at(der)));
        let lists = lists.iter().map(|der| OwnedCertRevocationList::from_der(der).map(Into::into));
        let lists: Vec<_> =
            lists.collect::<Result<_, _>>().map_err(AuthoritiesError::RevocationList)?;

        let mut roots = RootCertStore::empty();
        let mut summaries = Vec::new();
        for der in certificates {
            roots.add(der.clone()).map_err(AuthoritiesError::Certificate)?;
            summaries.push(CertificateSummary::of(der).ok_or(AuthoritiesError::NotX509)?);
        }
        let subjects = roots.subjects();
        let states = summaries.iter().map(|one| AnchorState::of(one, &summaries, &lists, 0));
        let mut all: Vec<_> = roots.roots.into_iter().zip(states).collect();
        all.sort_by_key(|(_, state)| Reverse(*state.validity.end()));
        let (anchors, states) = all.into_iter().unzip();
        Ok(Self {
            anchors,
            states,
            subjects,
            lists,
            is_optional,
            algorithms: default_provider().signature_verification_algorithms,
            digest,
            verified: Mutex::new(LruCache::new(CACHED_CHAINS)),
        })
    }

    pub fn count_expired(&self, now: UnixTime) -> usize {
        self.states.iter().filter(|state| *state.validity.end() < now.as_secs()).count()
    }

    /// Verifies a chain, and returns the last second in which all of it is valid, its authority
    /// included.
    pub fn verify(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<u64, CertificateError> {
        let chain = digest([own].into_iter().chain(intermediates).map(|der| &der[..]));
        let known = self.verified.lock().get(&chain).copied();
        if let Some(end_s) = known.filter(|&end_s| now.as_secs() <= end_s) {
            return Ok(end_s);
        }
        let end_s = self.find_path(own, intermediates, now).map_err(translate)?;
        self.verified.lock().insert(chain, end_s);
        Ok(end_s)
    }

    fn find_path(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<u64, webpki::Error> {
        let lists: Vec<_> = self.lists.iter().collect();
        // By default the whole chain is checked, and a missing list refuses it.
        let revocation = RevocationOptionsBuilder::new(&lists).ok().map(|options| options.build());
        let anchor_end_s = Cell::new(0);
        let check_anchor = |path: &VerifiedPath| {
            let at = self.anchors.iter().position(|anchor| ptr::eq(anchor, path.anchor()));
            let state = &self.states[at.ok_or(webpki::Error::UnknownIssuer)?];
            anchor_end_s.set(*state.validity.end());
            state.check(now)
        };
        let certificate = EndEntityCert::try_from(own)?;
        let path = certificate.verify_for_usage(
            self.algorithms.all,
            &self.anchors,
            intermediates,
            now,
            KeyUsage::client_auth(),
            revocation,
            Some(&check_anchor),
        )?;
        let mut end_s = anchor_end_s.get();
        for der in path.intermediate_certificates().map(|one| one.der()).chain([own.clone()]) {
            end_s = end_s
                .min(*CertificateSummary::of(&der).ok_or(webpki::Error::BadDer)?.validity.end());
        }
        Ok(end_s)
    }
}

impl AnchorState {
    /// Computes an anchor's state. An intermediate authority expires no later than its issuer, if that
    /// is in the file too. Matching by name is enough, since the operator supplies both files.
    fn of(
        own: &CertificateSummary,
        all: &[CertificateSummary],
        lists: &[CertRevocationList],
        depth: usize,
    ) -> Self {
        let list = lists.iter().find(|list| list.issuer() == own.issuer);
        let is_revoked =
            list.is_some_and(|list| matches!(list.find_serial(own.serial), Ok(Some(_))));
        let has_issuer = own.issuer != own.subject && depth < DEPTH_MAX;
        let issuers = all.iter().filter(|other| has_issuer && other.subject == own.issuer);
        let issuer = issuers
            .map(|issuer| Self::of(issuer, all, lists, depth + 1))
            .max_by_key(|state| (!state.is_revoked, *state.validity.end()));
        match issuer {
            None => Self { validity: own.validity.clone(), is_revoked },
            Some(issuer) => Self {
                validity: *own.validity.start()..=*own.validity.end().min(issuer.validity.end()),
                is_revoked: is_revoked || issuer.is_revoked,
            },
        }
    }

    fn check(&self, time: UnixTime) -> Result<(), webpki::Error> {
        let at = |&seconds| UnixTime::since_unix_epoch(Duration::from_secs(seconds));
        if self.is_revoked {
            Err(webpki::Error::CertRevoked)
        } else if time.as_secs() < *self.validity.start() {
            Err(webpki::Error::CertNotValidYet { time, not_before: at(self.validity.start()) })
        } else if time.as_secs() > *self.validity.end() {
            Err(webpki::Error::CertExpired { time, not_after: at(self.validity.end()) })
        } else {
            Ok(())
        }
    }
}

impl ClientCertVerifier for Authorities {
    fn client_auth_mandatory(&self) -> bool {
        !self.is_optional
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(own, intermediates, now)?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl fmt::Debug for Authorities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authorities").field("subjects", &self.subjects).finish_non_exhaustive()
    }
}

/// Converts the error to rustls's, whose variant determines the alert that the client gets.
fn translate(error: webpki::Error) -> CertificateError {
    use webpki::Error::*;
    match error {
        BadDer | BadDerTime | TrailingData(_) => CertificateError::BadEncoding,
        CertNotValidYet { time, not_before } => {
            CertificateError::NotValidYetContext { time, not_before }
        }
        CertExpired { time, not_after } => CertificateError::ExpiredContext { time, not_after },
        UnknownIssuer => CertificateError::UnknownIssuer,
        CertRevoked => CertificateError::Revoked,
        UnknownRevocationStatus => CertificateError::UnknownRevocationStatus,
        InvalidSignatureForPublicKey => CertificateError::BadSignature,
        RequiredEkuNotFoundContext(_) => CertificateError::InvalidPurpose,
        other => CertificateError::Other(OtherError(Arc::new(other))),
    }
}

fn digest<'a>(parts: impl Iterator<Item = &'a [u8]>) -> AuthoritiesDigest {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&part.len().to_le_bytes());
        context.update(part);
    }
    context.finish().as_ref().try_into().expect("SHA-256 has 32 bytes")
}
