//! Client ids whose connections keep ending, and whether one device is behind that or several.
//!
//! Devices that share an id evict each other, and each comes back. One device may change its
//! address too, and evict its own dead connection, but it does not keep returning to an earlier one.

use super::{ClientOrigin, ConnectionRecord, FlappingSettings, History, Policy};
use crate::codec::Version;
use crate::model::{ClientId, EndReason};
use ahash::HashMap;
use std::collections::VecDeque;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

/// For each shard. Further ids are noticed when these calm down.
const IDS_MAX: usize = 10_000;
/// So many are named. Of those before them only a hash is kept, to know them when they return.
const DEVICES_MAX: usize = 4;
const EARLIER_DEVICES_MAX: usize = 256;
/// How many returns among the last 16 connections show that an id is shared.
const RETURNS_MIN: u32 = 2;

#[derive(Default)]
pub struct Flapping(HashMap<ClientId, Flap>);

/// All times are wall times.
#[derive(Clone)]
pub struct Flap {
    pub since_ms: u64,
    pub last_ms: u64,
    pub connections: u64,
    pub takeovers: u64,
    pub held_until_ms: Option<u64>,
    /// The one seen last is last.
    pub devices: Vec<Device>,
    /// The fingerprints of evicted devices that have left `devices`, oldest first.
    earlier: VecDeque<u32>,
    last_reason: EndReason,
    /// A bit for each recent connection: its device had been evicted, and evicted another in turn.
    returns: u16,
    /// When the present window began, and how many connections have ended in it.
    window: (u64, usize),
}

/// What tells devices apart, as far as a broker can see.
#[derive(Clone)]
pub struct Device {
    pub source: ClientOrigin,
    pub connections: u64,
    version: Version,
    keep_alive_s: Option<u16>,
    was_evicted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    DuplicateId,
    Unstable,
}

impl Flapping {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, client_id: &ClientId) -> Option<&Flap> {
        self.0.get(client_id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ClientId, &Flap)> {
        self.0.iter()
    }

    /// Only connections that end from now on count towards its next time.
    pub fn forget(&mut self, client_id: &ClientId, history: &mut History) -> bool {
        history.pardon(client_id);
        self.0.remove(client_id).is_some()
    }

    /// Takes in the end of a connection that `history` does not have yet. Returns the id's entry if
    /// it flaps, and whether that is new.
    pub fn note(
        &mut self,
        (client_id, visit, now_ms): (&ClientId, &ConnectionRecord, u64),
        history: &History,
        settings: &FlappingSettings,
    ) -> Option<(&Flap, bool)> {
        let is_new = !self.0.contains_key(client_id);
        let recent = || {
            let since_ms = now_ms.saturating_sub(settings.window.ms());
            let visits = history.entries(client_id).filter_map(|e| Some((e.at_ms, e.visit()?)));
            visits.filter(move |&(at_ms, visit)| at_ms > since_ms && !visit.is_pardoned)
        };
        let is_too_often = || recent().count() + 1 >= settings.connections;
        if is_new {
            if self.0.len() >= IDS_MAX || !is_too_often() {
                return None;
            }
            let mut flap = Flap::new(recent().next().map_or(now_ms, |(at_ms, _)| at_ms), now_ms);
            recent().for_each(|(at_ms, visit)| flap.add(visit, at_ms));
            self.0.insert(client_id.clone(), flap);
        }
        let flap = self.0.get_mut(client_id)?;
        flap.add(visit, now_ms);
        let holds = match settings.policy {
            Policy::Report => false,
            // One device would be locked out by its own dead connection.
            Policy::KeepIncumbent => flap.verdict() == Verdict::DuplicateId,
            // An id stays listed for a while after its ban, and one more end must not renew that.
            Policy::Ban => is_too_often(),
        };
        if holds && !flap.is_held(now_ms) {
            flap.held_until_ms = Some(now_ms + settings.hold.ms());
        }
        Some((flap, is_new))
    }

    /// Why the policy refuses a CONNECT, which would evict another if `evicts`.
    pub fn refusal(
        &self,
        client_id: &ClientId,
        evicts: bool,
        now_ms: u64,
        policy: Policy,
    ) -> Option<EndReason> {
        let reason = match policy {
            Policy::Ban => EndReason::FlappingBanned,
            Policy::KeepIncumbent if evicts => EndReason::IncumbentKept,
            Policy::KeepIncumbent | Policy::Report => return None,
        };
        self.0.get(client_id)?.is_held(now_ms).then_some(reason)
    }

    /// Forgets the ids that have been through a window at under half the rate of flapping.
    pub fn sweep(&mut self, now_ms: u64, settings: &FlappingSettings) {
        self.0.retain(|_, flap| {
            flap.held_until_ms.take_if(|&mut until_ms| until_ms <= now_ms);
            if now_ms < flap.window.0 + settings.window.ms() {
                return true;
            }
            let (_, ended) = std::mem::replace(&mut flap.window, (now_ms, 0));
            2 * ended >= settings.connections || flap.is_held(now_ms)
        });
    }
}

impl Flap {
    fn new(since_ms: u64, now_ms: u64) -> Self {
        Self {
            since_ms,
            last_ms: now_ms,
            connections: 0,
            takeovers: 0,
            held_until_ms: None,
            devices: Vec::new(),
            earlier: VecDeque::new(),
            last_reason: EndReason::Normal,
            returns: 0,
            window: (now_ms, 0),
        }
    }

    fn add(&mut self, visit: &ConnectionRecord, at_ms: u64) {
        let (version, keep_alive_s) = (visit.version, visit.opening.map(|o| o.keep_alive_s));
        let known = self.devices.iter().position(|device| {
            device.source.is_like(&visit.source)
                && (device.version, device.keep_alive_s) == (version, keep_alive_s)
        });
        let evicted_another =
            known.is_none_or(|at| at + 1 < self.devices.len()) && self.last_reason.is_takeover();
        let mut device = known.map(|at| self.devices.remove(at)).unwrap_or_else(|| {
            let source = visit.source.clone();
            Device { source, connections: 0, version, keep_alive_s, was_evicted: false }
        });
        let fingerprint = device.fingerprint();
        if let Some(at) = self.earlier.iter().position(|&earlier| earlier == fingerprint) {
            device.was_evicted = self.earlier.remove(at).is_some();
        }
        self.returns = self.returns << 1 | u16::from(device.was_evicted && evicted_another);
        (device.source.port, device.was_evicted) = (visit.source.port, visit.reason.is_takeover());
        device.connections += 1;
        let gone = self.devices.drain(..(self.devices.len() + 1).saturating_sub(DEVICES_MAX));
        self.earlier.drain(..(self.earlier.len() + 1).saturating_sub(EARLIER_DEVICES_MAX));
        self.earlier.extend(gone.filter(|gone| gone.was_evicted).map(|gone| gone.fingerprint()));
        self.devices.push(device);

        (self.last_ms, self.last_reason) = (at_ms, visit.reason);
        self.connections += 1;
        self.takeovers += u64::from(visit.reason.is_takeover());
        self.window.1 += 1;
    }

    pub fn verdict(&self) -> Verdict {
        if self.returns.count_ones() >= RETURNS_MIN {
            Verdict::DuplicateId
        } else {
            Verdict::Unstable
        }
    }

    /// A burst counts as a minute's worth, so that it does not outrank what goes on and on.
    pub fn per_minute(&self) -> u64 {
        self.connections * 60_000 / self.last_ms.saturating_sub(self.since_ms).max(60_000)
    }

    fn is_held(&self, now_ms: u64) -> bool {
        self.held_until_ms.is_some_and(|until_ms| now_ms < until_ms)
    }
}

impl Device {
    fn fingerprint(&self) -> u32 {
        let (ClientOrigin { address, username, .. }, mut hasher) =
            (&self.source, DefaultHasher::new());
        (address, username, self.version as u8, self.keep_alive_s).hash(&mut hasher);
        hasher.finish() as u32
    }
}

/// Safe in a log line.
impl fmt::Display for Flap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { connections, takeovers, last_reason, .. } = self;
        let sources = |least: u64| {
            let seen = self.devices.iter().filter(|device| device.connections >= least);
            seen.map(|device| device.source.to_string()).collect::<Vec<_>>()
        };
        if self.verdict() == Verdict::DuplicateId {
            let sources =
                Some(sources(2)).filter(|seen| seen.len() > 1).unwrap_or_else(|| sources(1));
            let count = ["Several", "Two", "Three"].get(sources.len() - 1).unwrap_or(&"Several");
            let names = sources.join(" and ");
            return write!(
                f,
                "{count} devices share this id: {names}. They have evicted each other {takeovers} times."
            );
        }
        let names = sources(1).join(", ");
        write!(
            f,
            "One unstable device, at {names}: {connections} connections have ended, the last because {last_reason}."
        )?;
        if self.devices.len() == 1 && 4 * takeovers >= 3 * connections {
            f.write_str(" It keeps replacing its own open connection, so either its link fails without notice, or two alike devices are behind this address.")?;
        }
        Ok(())
    }
}
