//! A key set (RFC 7517) that follows its source.

use super::Refusal;
use super::key::{self, Key};
use super::token::Signed;
use crate::access::http::agent;
use crate::access::review::Proof;
use crossbeam_channel::{RecvTimeoutError, Sender};
use jsonwebtoken::AlgorithmFamily;
use parking_lot::{Mutex, RwLock};
use serde_json::Value;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

const SET_BYTES_MAX: u64 = 1 << 20;

pub enum Source {
    File(PathBuf),
    Url { url: String, origin: String, agent: ureq::Agent },
}

pub struct Jwks {
    shared: Arc<Shared>,
    /// Dropping it ends the thread that refreshes.
    _stop: Sender<()>,
}

struct Shared {
    source: Source,
    cooldown: Duration,
    /// `None` until the source has been read.
    keys: RwLock<Option<Arc<[Key]>>>,
    /// Counts the reads that may have withdrawn a key.
    withdrawals: AtomicU64,
    /// Held for the length of a read, so that all who want one share it. A token with a known key
    /// never takes it.
    last_read: Mutex<Option<Read>>,
}

#[derive(Clone, Copy)]
struct Read {
    ended_at: Instant,
    succeeded: bool,
}

impl Jwks {
    /// A file must be good now. A URL is first read in the background.
    pub fn start(source: Source, interval: Duration, cooldown: Duration) -> Result<Self, String> {
        let keys = match &source {
            Source::File(_) => {
                Some(source.read().map_err(|problem| format!("{source}: {problem}"))?)
            }
            Source::Url { .. } => None,
        };
        let shared = Arc::new(Shared {
            source,
            cooldown: cooldown.min(interval),
            keys: RwLock::new(keys.map(Arc::from)),
            withdrawals: AtomicU64::new(0),
            last_read: Mutex::default(),
        });
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let theirs = shared.clone();
        let follow = move || {
            let pause = || if theirs.refresh() { interval } else { theirs.cooldown };
            while stopped.recv_timeout(pause()) == Err(RecvTimeoutError::Timeout) {}
        };
        let started = thread::Builder::new().name("jwks".into()).spawn(follow);
        started.map_err(|error| format!("cannot start a thread: {error}"))?;
        Ok(Self { shared, _stop: stop })
    }

    /// Also true while the source has not been read, so that its outage ends no connection.
    pub fn may_have(&self, fingerprint: Proof) -> bool {
        self.shared.keys.read().as_deref().is_none_or(|keys| key::has(keys, fingerprint))
    }

    pub fn withdrawals(&self) -> u64 {
        self.shared.withdrawals.load(SeqCst)
    }

    pub fn verify(&self, signed: &Signed) -> Result<Proof, Refusal> {
        let check = || {
            let keys = self.shared.keys.read().clone().unwrap_or_default();
            key::verify(&keys, signed)
        };
        match check() {
            // No read can bring a secret.
            Err(Refusal::NoKey) if signed.algorithm.family() != AlgorithmFamily::Hmac => {
                if self.shared.refresh() { check() } else { Err(Refusal::KeysUnavailable) }
            }
            outcome => outcome,
        }
    }
}

impl Shared {
    /// Reads the source unless that was done within the cooldown, which so bounds the log too.
    /// Returns whether the last read succeeded.
    fn refresh(&self) -> bool {
        let mut last = self.last_read.lock();
        if let Some(read) = last.filter(|read| read.ended_at.elapsed() < self.cooldown) {
            return read.succeeded;
        }
        let outcome = self.source.read().map(|keys| self.replace(keys.into()));
        if let Err(problem) = &outcome {
            log::warn!("{}: {problem}; the keys stay as they were", self.source);
        }
        *last = Some(Read { ended_at: Instant::now(), succeeded: outcome.is_ok() });
        outcome.is_ok()
    }

    fn replace(&self, keys: Arc<[Key]>) {
        let old = self.keys.write().replace(keys.clone());
        if old.is_none_or(|old| !old.iter().all(|key| key::has(&keys, key.fingerprint))) {
            self.withdrawals.fetch_add(1, SeqCst);
        }
    }
}

impl Source {
    fn read(&self) -> Result<Vec<Key>, String> {
        let bytes = match self {
            Self::File(path) => fs::read(path).map_err(|error| error.to_string())?,
            Self::Url { url, agent, .. } => agent::body(agent.get(url).call(), SET_BYTES_MAX)?,
        };
        let json = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
        let set: Value = serde_json::from_slice(json).map_err(|why| format!("bad JSON: {why}"))?;
        let listed = set.get("keys").and_then(Value::as_array).ok_or("it has no \"keys\" list")?;
        // An empty set is taken as it is: that is how an issuer withdraws its last key.
        let keys: Vec<_> = listed.iter().filter_map(Key::from_jwk).collect();
        if keys.is_empty() {
            log::warn!("{self} has no RSA, P-256, P-384 or Ed25519 key for signatures");
        }
        Ok(keys)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "the key set {}", path.display()),
            Self::Url { origin, .. } => write!(f, "the key set at {origin}"),
        }
    }
}
