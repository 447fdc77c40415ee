//! Bans by client id, user or address, which the data folder keeps in `bans.json`.

use crate::atomic_file::{self, NewOwner, UpdateError, WriteError};
use crate::bom;
use crate::model::EndReason;
use ahash::HashMap;
use ipnet::IpNet;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, mem};

pub const NAME: &str = "bans.json";
const VERSION: u64 = 1;
const BANS_MAX: usize = 100_000;

#[derive(Default)]
pub struct Bans {
    path: PathBuf,
    current: RwLock<Arc<BanList>>,
    /// Held during a write and the swap that follows, so that memory always matches the file.
    changing: Mutex<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BanKind {
    ClientId,
    User,
    Address,
}

/// Times are wall times in milliseconds.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Ban {
    pub kind: BanKind,
    pub value: String,
    pub reason: Option<String>,
    pub created_at: u64,
    pub expires_at: Option<u64>,
}

#[derive(Default)]
pub struct BanList {
    /// The bans by kind, and then by value.
    bans: [BTreeMap<String, Ban>; 3],
    /// The banned networks, each with the time at which its ban ends.
    networks: HashMap<IpNet, u64>,
    prefix_lengths: BTreeSet<u8>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct BansDocument {
    version: u64,
    bans: Vec<Ban>,
}

/// Why the bans cannot be loaded or changed.
#[derive(Debug, thiserror::Error)]
pub enum BansError {
    #[error("{path:?} cannot be read: {source}")]
    Read { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error("{path:?}: {source}")]
    Json { path: PathBuf, source: serde_json::Error },
    #[error("{path:?}: it has version {version}, and we read {VERSION}")]
    Version { path: PathBuf, version: u64 },
    #[error("{path:?}: {source}")]
    Value { path: PathBuf, source: BanValueError },
    #[error("there are {BANS_MAX} bans, which is the limit")]
    Full,
}

/// Why a text cannot be banned.
#[derive(Debug, thiserror::Error)]
pub enum BanValueError {
    #[error("the value of a ban needs 1 to 65,535 bytes")]
    Length,
    #[error("{0:?} is no address such as 10.0.0.7, nor a network such as 10.0.0.0/24")]
    NotAnAddress(String),
}

impl Bans {
    pub fn open(data_dir: &Path) -> Result<Self, BansError> {
        let bans = Self { path: data_dir.join(NAME), ..Self::default() };
        bans.refresh().map(|()| bans)
    }

    pub fn current(&self) -> Arc<BanList> {
        self.current.read().clone()
    }

    /// Returns an error if the client is banned at the wall time `now_ms`.
    pub fn check(
        &self,
        client_id: &str,
        user: Option<&str>,
        address: IpAddr,
        now_ms: u64,
    ) -> Result<(), EndReason> {
        let list = self.current.read();
        if list.get(BanKind::ClientId, client_id, now_ms).is_some() {
            return Err(EndReason::Banned("client id"));
        }
        if user.is_some_and(|user| list.get(BanKind::User, user, now_ms).is_some()) {
            return Err(EndReason::Banned("user"));
        }
        let mut networks = list.prefix_lengths.iter().filter_map(|&n| IpNet::new(address, n).ok());
        if networks.any(|net| list.networks.get(&net.trunc()).is_some_and(|&end| now_ms < end)) {
            return Err(EndReason::Banned("address"));
        }
        Ok(())
    }

    /// Reloads the file. After an error the list is unchanged.
    pub fn refresh(&self) -> Result<(), BansError> {
        let _changing = self.changing.lock();
        let bytes = match fs::read(&self.path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                None
            }
            read => {
                Some(read.map_err(|source| BansError::Read { path: self.path.clone(), source })?)
            }
        };
        self.parse(bytes.as_deref()).map(|bans| self.swap(bans))
    }

    /// Changes the list with [`add`] or [`lift`], on disk first. `change` may be called more than once.
    pub fn change<T>(
        &self,
        now_ms: u64,
        change: impl Fn(&mut Vec<Ban>) -> Result<T, BansError>,
    ) -> Result<T, BansError> {
        let _changing = self.changing.lock();
        let mut changed = None;
        atomic_file::update(&self.path, NewOwner::Folder, |old| {
            let mut all = self.parse(old)?;
            all.retain(|ban| ban.is_in_force(now_ms));
            let result = change(&mut all)?;
            changed = Some((all.clone(), result));
            Ok(render(all))
        })
        .map_err(|error| match error {
            UpdateError::Rejected(error) => error,
            UpdateError::File(error) => BansError::Write(error),
        })?;
        let (all, result) = changed.expect("the file has been written");
        self.swap(all);
        Ok(result)
    }

    fn parse(&self, bytes: Option<&[u8]>) -> Result<Vec<Ban>, BansError> {
        bytes.map_or(Ok(Vec::new()), |bytes| parse(bytes, &self.path))
    }

    fn swap(&self, bans: Vec<Ban>) {
        let mut list = BanList::default();
        for ban in bans {
            if let Some(network) = network(&ban.value).filter(|_| ban.kind == BanKind::Address) {
                list.networks.insert(network, ban.end_ms());
                list.prefix_lengths.insert(network.prefix_len());
            }
            list.bans[ban.kind as usize].insert(ban.value.clone(), ban);
        }
        // The old list is freed outside the lock, which reactors take.
        let _old = mem::replace(&mut *self.current.write(), Arc::new(list));
    }
}

/// Adds a ban, and returns the one that is in force afterwards: an earlier ban stays if it lasts
/// longer. The value of `new` must come from [`BanKind::normalize`].
pub fn add(all: &mut Vec<Ban>, new: &Ban) -> Result<Ban, BansError> {
    let ban = match lift(all, new.kind, &new.value, new.created_at) {
        Some(old) if old.outlasts(new) => old,
        Some(old) => Ban { reason: new.reason.clone().or(old.reason), ..new.clone() },
        None if all.len() >= BANS_MAX => return Err(BansError::Full),
        None => new.clone(),
    };
    all.push(ban.clone());
    Ok(ban)
}

/// Removes a ban from a list, and returns it if it was in force. Also removes a few expired bans.
pub fn lift(all: &mut Vec<Ban>, kind: BanKind, value: &str, now_ms: u64) -> Option<Ban> {
    let found = all.extract_if(.., |ban| ban.kind == kind && ban.value == value).last();
    let _expired = all.extract_if(.., |ban| !ban.is_in_force(now_ms)).take(8).count();
    found.filter(|ban| ban.is_in_force(now_ms))
}

/// Parses the content of a bans file. `path` only names the file in an error.
pub fn parse(bytes: &[u8], path: &Path) -> Result<Vec<Ban>, BansError> {
    let BansDocument { version, mut bans } = serde_json::from_slice(bom::strip(bytes))
        .map_err(|source| BansError::Json { path: path.into(), source })?;
    if version != VERSION {
        return Err(BansError::Version { path: path.into(), version });
    }
    for ban in &mut bans {
        let normalized = ban.kind.normalize(&ban.value);
        ban.value = normalized.map_err(|source| BansError::Value { path: path.into(), source })?;
    }
    // Of several bans on one value, the one that lasts longest is kept.
    bans.sort_by(|a, b| (a.kind, &a.value, b.end_ms()).cmp(&(b.kind, &b.value, a.end_ms())));
    bans.dedup_by(|a, b| a.kind == b.kind && a.value == b.value);
    Ok(bans)
}

/// Returns the content of a bans file.
pub fn render(bans: Vec<Ban>) -> Vec<u8> {
    serde_json::to_vec_pretty(&BansDocument { version: VERSION, bans })
        .expect("bans serialize to JSON")
}

impl BanList {
    pub fn get(&self, kind: BanKind, value: &str, now_ms: u64) -> Option<&Ban> {
        self.bans[kind as usize].get(value).filter(|ban| ban.is_in_force(now_ms))
    }

    /// Returns the bans in force, ordered by kind and then by value.
    pub fn iter(&self, now_ms: u64) -> impl Iterator<Item = &Ban> {
        self.bans.iter().flat_map(BTreeMap::values).filter(move |ban| ban.is_in_force(now_ms))
    }
}

impl Ban {
    pub fn outlasts(&self, other: &Self) -> bool {
        self.end_ms() > other.end_ms()
    }

    fn end_ms(&self) -> u64 {
        self.expires_at.unwrap_or(u64::MAX)
    }

    fn is_in_force(&self, now_ms: u64) -> bool {
        self.expires_at.is_none_or(|at| now_ms < at)
    }
}

impl BanKind {
    /// Returns the canonical form of a value.
    pub fn normalize(self, value: &str) -> Result<String, BanValueError> {
        if !(1..=65_535).contains(&value.len()) {
            return Err(BanValueError::Length);
        }
        match (self, network(value)) {
            (Self::ClientId | Self::User, _) => Ok(value.into()),
            (Self::Address, Some(net)) if net.prefix_len() == net.max_prefix_len() => {
                Ok(net.addr().to_string())
            }
            (Self::Address, Some(net)) => Ok(net.to_string()),
            (Self::Address, None) => Err(BanValueError::NotAnAddress(value.into())),
        }
    }
}

fn network(text: &str) -> Option<IpNet> {
    let net = text.parse::<IpAddr>().map(IpNet::from).or_else(|_| text.parse()).ok()?.trunc();
    // A client's address is never an IPv4 address mapped to IPv6, so a ban's must not be.
    let address = net.addr().to_canonical();
    IpNet::new(address, net.prefix_len() - if address == net.addr() { 0 } else { 96 }).ok()
}
