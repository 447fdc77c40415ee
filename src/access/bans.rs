//! Bans by client id, user or address, which the data folder keeps in `bans.json`.

use super::password::rewrite::{NewOwner, rewrite};
use crate::model::EndReason;
use ahash::HashMap;
use ipnet::IpNet;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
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
    /// Held over a write and its swap, so that memory ends on what the file has.
    changing: Mutex<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    ClientId,
    User,
    Address,
}

/// Times are wall times in milliseconds.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Ban {
    pub kind: Kind,
    pub value: String,
    pub reason: Option<String>,
    pub created_at: u64,
    pub expires_at: Option<u64>,
}

#[derive(Default)]
pub struct BanList {
    /// By kind, and then by value.
    bans: [BTreeMap<String, Ban>; 3],
    /// With the time until which each is banned.
    networks: HashMap<IpNet, u64>,
    prefix_lengths: BTreeSet<u8>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Document {
    version: u64,
    bans: Vec<Ban>,
}

impl Bans {
    pub fn open(data_dir: &Path) -> Result<Self, String> {
        let bans = Self { path: data_dir.join(NAME), ..Self::default() };
        bans.refresh().map(|()| bans)
    }

    pub fn current(&self) -> Arc<BanList> {
        self.current.read().clone()
    }

    /// `now_ms` is a wall time.
    pub fn check(
        &self,
        client_id: &str,
        user: Option<&str>,
        address: IpAddr,
        now_ms: u64,
    ) -> Result<(), EndReason> {
        let list = self.current.read();
        if list.get(Kind::ClientId, client_id, now_ms).is_some() {
            return Err(EndReason::Banned("client id"));
        }
        if user.is_some_and(|user| list.get(Kind::User, user, now_ms).is_some()) {
            return Err(EndReason::Banned("user"));
        }
        let mut networks = list.prefix_lengths.iter().filter_map(|&n| IpNet::new(address, n).ok());
        match networks.any(|net| list.networks.get(&net.trunc()).is_some_and(|&end| now_ms < end)) {
            true => Err(EndReason::Banned("address")),
            false => Ok(()),
        }
    }

    /// Takes what the file has now. After an error nothing has changed.
    pub fn refresh(&self) -> Result<(), String> {
        let _changing = self.changing.lock();
        let bytes = match fs::read(&self.path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                None
            }
            read => Some(read.map_err(|error| format!("{:?} cannot be read: {error}", self.path))?),
        };
        self.parse(bytes.as_deref()).map(|bans| self.swap(bans))
    }

    /// Changes the list with [`add`] or [`lift`], on disk first. `change` may be called more than once.
    pub fn change<T>(
        &self,
        now_ms: u64,
        change: impl Fn(&mut Vec<Ban>) -> Result<T, String>,
    ) -> Result<T, String> {
        let _changing = self.changing.lock();
        let mut changed = None;
        rewrite(&self.path, NewOwner::Folder, |old| {
            let mut all = self.parse(old)?;
            all.retain(|ban| ban.holds_at(now_ms));
            let result = change(&mut all)?;
            changed = Some((all.clone(), result));
            render(all)
        })?;
        let (all, result) = changed.expect("the file has been written");
        self.swap(all);
        Ok(result)
    }

    fn parse(&self, bytes: Option<&[u8]>) -> Result<Vec<Ban>, String> {
        bytes.map_or(Ok(Vec::new()), |bytes| parse(bytes, &self.path))
    }

    fn swap(&self, bans: Vec<Ban>) {
        let mut list = BanList::default();
        for ban in bans {
            if let Some(network) = network(&ban.value).filter(|_| ban.kind == Kind::Address) {
                list.networks.insert(network, ban.end_ms());
                list.prefix_lengths.insert(network.prefix_len());
            }
            list.bans[ban.kind as usize].insert(ban.value.clone(), ban);
        }
        // The old list is freed outside the lock, which reactors take.
        let _old = mem::replace(&mut *self.current.write(), Arc::new(list));
    }
}

/// Returns the ban that is in force afterwards: an earlier one stays if it lasts longer. The value of
/// `new` has been through [`Kind::normalize`].
pub fn add(all: &mut Vec<Ban>, new: &Ban) -> Result<Ban, String> {
    let ban = match lift(all, new.kind, &new.value, new.created_at) {
        Some(old) if old.outlasts(new) => old,
        Some(old) => Ban { reason: new.reason.clone().or(old.reason), ..new.clone() },
        None if all.len() >= BANS_MAX => {
            return Err(format!("there are {BANS_MAX} bans, which is the limit"));
        }
        None => new.clone(),
    };
    all.push(ban.clone());
    Ok(ban)
}

/// Takes a ban out of a list, and with it a few that have run out.
pub fn lift(all: &mut Vec<Ban>, kind: Kind, value: &str, now_ms: u64) -> Option<Ban> {
    let found = all.extract_if(.., |ban| ban.kind == kind && ban.value == value).last();
    all.extract_if(.., |ban| !ban.holds_at(now_ms)).take(8).for_each(drop);
    found.filter(|ban| ban.holds_at(now_ms))
}

/// `path` is for the error.
pub fn parse(bytes: &[u8], path: &Path) -> Result<Vec<Ban>, String> {
    let bad = |why: String| format!("{path:?}: {why}");
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let Document { version, bans } =
        serde_json::from_slice(bytes).map_err(|e| bad(e.to_string()))?;
    if version != VERSION {
        return Err(bad(format!("it has version {version}, and we read {VERSION}")));
    }
    let normal = |ban: Ban| Ok(Ban { value: ban.kind.normalize(&ban.value).map_err(bad)?, ..ban });
    let mut bans = bans.into_iter().map(normal).collect::<Result<Vec<_>, String>>()?;
    // Of those that name the same, the one that lasts longest counts.
    bans.sort_by(|a, b| (a.kind, &a.value, b.end_ms()).cmp(&(b.kind, &b.value, a.end_ms())));
    bans.dedup_by(|a, b| a.kind == b.kind && a.value == b.value);
    Ok(bans)
}

pub fn render(bans: Vec<Ban>) -> Result<Vec<u8>, String> {
    serde_json::to_vec_pretty(&Document { version: VERSION, bans }).map_err(|e| e.to_string())
}

impl BanList {
    pub fn get(&self, kind: Kind, value: &str, now_ms: u64) -> Option<&Ban> {
        self.bans[kind as usize].get(value).filter(|ban| ban.holds_at(now_ms))
    }

    /// By kind, and then by value.
    pub fn iter(&self, now_ms: u64) -> impl Iterator<Item = &Ban> {
        self.bans.iter().flat_map(BTreeMap::values).filter(move |ban| ban.holds_at(now_ms))
    }
}

impl Ban {
    pub fn outlasts(&self, other: &Self) -> bool {
        self.end_ms() > other.end_ms()
    }

    fn end_ms(&self) -> u64 {
        self.expires_at.unwrap_or(u64::MAX)
    }

    fn holds_at(&self, now_ms: u64) -> bool {
        self.expires_at.is_none_or(|at| now_ms < at)
    }
}

impl Kind {
    /// The one way in which a value is written.
    pub fn normalize(self, value: &str) -> Result<String, String> {
        if !(1..=65_535).contains(&value.len()) {
            return Err("the value of a ban needs 1 to 65,535 bytes".into());
        }
        match (self, network(value)) {
            (Self::ClientId | Self::User, _) => Ok(value.into()),
            (Self::Address, Some(net)) if net.prefix_len() == net.max_prefix_len() => {
                Ok(net.addr().to_string())
            }
            (Self::Address, Some(net)) => Ok(net.to_string()),
            (Self::Address, None) => Err(format!(
                "{value:?} is no address such as 10.0.0.7, nor a network such as 10.0.0.0/24"
            )),
        }
    }
}

fn network(text: &str) -> Option<IpNet> {
    let net = text.parse::<IpAddr>().map(IpNet::from).or_else(|_| text.parse()).ok()?.trunc();
    // A client's address is never an IPv4 address mapped to IPv6, so a ban's must not be.
    let address = net.addr().to_canonical();
    IpNet::new(address, net.prefix_len() - if address == net.addr() { 0 } else { 96 }).ok()
}
