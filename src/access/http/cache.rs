use crate::access::api::Grant;
use crate::access::password::{RandomError, random};
use aws_lc_rs::hmac;
use parking_lot::Mutex;
use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant, SystemTime};

/// The limit on the total size of the responses behind the cached grants.
const BYTES_MAX: usize = 16 << 20;

/// A request's HMAC, under a key that never leaves the process.
pub type RequestDigest = [u8; 32];

/// The service's recent grants. All have the same lifetime, so the oldest is always evicted first.
pub struct Cache {
    key: hmac::Key,
    ttl: Duration,
    entries_max: usize,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    grants: HashMap<RequestDigest, Grant>,
    /// Each digest with its time of arrival and its size.
    oldest_first: VecDeque<(RequestDigest, Instant, usize)>,
    bytes: usize,
}

impl Cache {
    pub fn new(ttl: Duration, entries_max: usize) -> Result<Self, RandomError> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &random::<32>()?);
        Ok(Self { key, ttl, entries_max, entries: Mutex::default() })
    }

    pub fn digest(&self, request: &[u8]) -> RequestDigest {
        let mut digest = RequestDigest::default();
        digest.copy_from_slice(hmac::sign(&self.key, request).as_ref());
        digest
    }

    pub fn find(&self, digest: &RequestDigest, now: Instant) -> Option<Grant> {
        let mut entries = self.entries.lock();
        self.trim(&mut entries, now);
        let grant = entries.grants.get(digest)?;
        grant.expires_at.is_none_or(|end| end > SystemTime::now()).then(|| grant.clone())
    }

    /// Caches a grant. One that replaces another keeps the older one's expiry time.
    pub fn insert(&self, digest: RequestDigest, grant: Grant, bytes: usize, now: Instant) {
        let mut entries = self.entries.lock();
        if entries.grants.insert(digest, grant).is_none() {
            entries.oldest_first.push_back((digest, now, bytes));
            entries.bytes += bytes;
        }
        self.trim(&mut entries, now);
    }

    fn trim(&self, entries: &mut Entries, now: Instant) {
        while let Some(&(digest, since, bytes)) = entries.oldest_first.front() {
            let full = entries.grants.len() > self.entries_max || entries.bytes > BYTES_MAX;
            if !full && now.duration_since(since) < self.ttl {
                break;
            }
            entries.oldest_first.pop_front();
            entries.grants.remove(&digest);
            entries.bytes -= bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_bounded_in_count_bytes_and_time() {
        let ttl = Duration::from_secs(60);
        let now = Instant::now();
        let cache = Cache::new(ttl, 2).unwrap();
        let held = |at| [0, 1, 2, 3].map(|n| cache.find(&[n; 32], at).is_some());
        for n in 0..3 {
            cache.insert([n; 32], Grant::default(), 1, now);
        }
        assert_eq!(held(now), [false, true, true, false]);
        cache.insert([3; 32], Grant::default(), BYTES_MAX, now);
        assert_eq!(held(now), [false, false, false, true]);
        assert_eq!(held(now + ttl), [false; 4]);
    }

    #[test]
    fn an_expired_grant_is_not_served() {
        let cache = Cache::new(Duration::from_secs(60), 2).unwrap();
        let now = Instant::now();
        let grant = Grant { expires_at: Some(SystemTime::UNIX_EPOCH), ..Grant::default() };
        cache.insert([0; 32], grant, 1, now);
        assert!(cache.find(&[0; 32], now).is_none());
    }
}
