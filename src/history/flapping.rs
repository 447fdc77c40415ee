//! Detects client ids whose connections keep ending, and whether one device or several use each.
//!
//! Devices that share an id evict each other, and each comes back. One device may change its
//! address too, and evict its own dead connection, but it does not keep returning to an earlier one.

use super::ends::{ConnectionEnd, EndCause, FlappingState};
use super::{ClientOrigin, ConnectionRecord, FlappingPolicy, FlappingSettings, History};
use crate::model::{ClientId, EndReason};
use ahash::HashMap;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

/// The limit for each shard. Further ids are detected once some of these stop flapping.
const IDS_MAX: usize = 10_000;
/// How many devices are listed. Of earlier ones only a hash is kept, to recognize them if they return.
const DEVICES_MAX: usize = 4;
const EARLIER_DEVICES_MAX: usize = 256;
/// How many returns among the last 16 connections show that an id is shared.
const RETURNS_MIN: u32 = 2;
/// From this many recent ends on, other nodes ask for an id's state even if it has no session here. With
/// one, every client that has left would cost its next CONNECT a request.
const ENDS_WORTH_ASKING: usize = 2;

#[derive(Default)]
pub struct Flapping(HashMap<ClientId, Flap>);

/// The record of one flapping client id. All times are wall times.
#[derive(Clone, Serialize, Deserialize)]
pub struct Flap {
    pub since_ms: u64,
    pub last_ms: u64,
    pub connections: u64,
    pub takeovers: u64,
    pub held_until_ms: Option<u64>,
    /// The most recently seen device is last.
    pub devices: Vec<Device>,
    /// The fingerprints of evicted devices that have left `devices`, oldest first.
    earlier: VecDeque<u32>,
    last_reason: EndCause,
    /// A bit for each recent connection: its device had been evicted, and evicted another in turn.
    returns: u16,
    window_start_ms: u64,
    /// How many connections have ended in the current window.
    window_connections: usize,
}

/// The properties by which a broker can tell devices apart.
#[derive(Clone, Serialize, Deserialize)]
pub struct Device {
    pub source: ClientOrigin,
    pub connections: u64,
    /// The node of its last connection, unless that was on this one since the record came here.
    pub node: Option<Box<str>>,
    protocol_level: u8,
    keep_alive_s: Option<u16>,
    was_evicted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FlappingVerdict {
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

    /// Removes the id, and returns whether it was flapping. Its earlier connections no longer count.
    pub fn forget(&mut self, client_id: &ClientId, history: &mut History) -> bool {
        history.reset_flapping(client_id);
        self.0.remove(client_id).is_some()
    }

    /// Returns whether a CONNECT on another node should come for the id's state.
    pub fn is_worth_asking(
        &self,
        client_id: &ClientId,
        now_ms: u64,
        history: &History,
        settings: &FlappingSettings,
    ) -> bool {
        self.0.contains_key(client_id)
            || history.count_ends(client_id, window_start_ms(now_ms, settings)) >= ENDS_WORTH_ASKING
    }

    /// Removes the id's state, for the node that it connects to next. `node` is this one.
    pub fn export(
        &mut self,
        client_id: &ClientId,
        node: &str,
        now_ms: u64,
        history: &mut History,
        settings: &FlappingSettings,
    ) -> FlappingState {
        let mut ends = history.ends(client_id, window_start_ms(now_ms, settings));
        history.reset_flapping(client_id);
        ends.drain(..ends.len().saturating_sub(settings.connections));
        let mut flap = self.0.remove(client_id).map(Box::new);
        let devices = flap.iter_mut().flat_map(|flap| &mut flap.devices);
        let nodes = ends.iter_mut().map(|end| &mut end.node).chain(devices.map(|it| &mut it.node));
        for known in nodes {
            known.get_or_insert_with(|| node.into());
        }
        FlappingState { ends, flap }
    }

    /// Adds another node's state to what this one knows of the id.
    pub fn import(
        &mut self,
        client_id: &ClientId,
        FlappingState { mut ends, flap }: FlappingState,
        now_ms: u64,
        history: &mut History,
        settings: &FlappingSettings,
    ) {
        ends.extend(history.ends(client_id, window_start_ms(now_ms, settings)));
        // Epochs order the connections, whatever the nodes' clocks say.
        ends.sort_by_key(|end| end.epoch);
        ends.drain(..ends.len().saturating_sub(settings.connections));
        history.replace_ends(client_id, ends);
        let Some(mut flap) = flap.filter(|flap| !flap.devices.is_empty()) else { return };
        if let Some(own) = self.0.remove(client_id) {
            flap.held_until_ms = flap.held_until_ms.max(own.held_until_ms);
        }
        if self.0.len() < IDS_MAX {
            self.0.insert(client_id.clone(), *flap);
        }
    }

    /// Counts the end of a connection that `history` does not have yet. If the id is flapping, returns
    /// its record, and whether that is new.
    pub fn note(
        &mut self,
        client_id: &ClientId,
        connection: &ConnectionRecord,
        now_ms: u64,
        history: &History,
        settings: &FlappingSettings,
    ) -> Option<(&Flap, bool)> {
        let is_new = !self.0.contains_key(client_id);
        let since_ms = window_start_ms(now_ms, settings);
        let is_too_often = || history.count_ends(client_id, since_ms) + 1 >= settings.connections;
        if is_new {
            if self.0.len() >= IDS_MAX || !is_too_often() {
                return None;
            }
            let recent = history.ends(client_id, since_ms);
            let mut flap = Flap::new(recent.first().map_or(now_ms, |end| end.at_ms), now_ms);
            for end in recent {
                flap.add(end);
            }
            self.0.insert(client_id.clone(), flap);
        }
        let flap = self.0.get_mut(client_id)?;
        flap.add(ConnectionEnd::new(connection, now_ms));
        let holds = match settings.policy {
            FlappingPolicy::Report => false,
            // One device would be locked out by its own dead connection.
            FlappingPolicy::KeepIncumbent => flap.verdict() == FlappingVerdict::DuplicateId,
            // An id stays listed for a while after its ban, and one more end must not renew that.
            FlappingPolicy::Ban => is_too_often(),
        };
        if holds && !flap.is_held(now_ms) {
            flap.held_until_ms = Some(now_ms + settings.hold.ms());
        }
        Some((flap, is_new))
    }

    /// Returns why the policy refuses a CONNECT, if it does. `evicts` says whether the CONNECT would
    /// evict another connection.
    pub fn refusal(
        &self,
        client_id: &ClientId,
        evicts: bool,
        now_ms: u64,
        policy: FlappingPolicy,
    ) -> Option<EndReason> {
        let reason = match policy {
            FlappingPolicy::Ban => EndReason::FlappingBanned,
            FlappingPolicy::KeepIncumbent if evicts => EndReason::IncumbentKept,
            FlappingPolicy::KeepIncumbent | FlappingPolicy::Report => return None,
        };
        self.0.get(client_id)?.is_held(now_ms).then_some(reason)
    }

    /// Removes the ids that have had a whole window at under half the flapping rate.
    pub fn sweep(&mut self, now_ms: u64, settings: &FlappingSettings) {
        self.0.retain(|_, flap| {
            flap.held_until_ms.take_if(|&mut until_ms| until_ms <= now_ms);
            if now_ms < flap.window_start_ms + settings.window.ms() {
                return true;
            }
            flap.window_start_ms = now_ms;
            let ended = std::mem::take(&mut flap.window_connections);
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
            last_reason: EndCause::Local(EndReason::Normal),
            returns: 0,
            window_start_ms: now_ms,
            window_connections: 0,
        }
    }

    fn add(&mut self, end: ConnectionEnd) {
        let ConnectionEnd { at_ms, source, protocol_level, keep_alive_s, cause, node, .. } = end;
        let known = self.devices.iter().position(|device| {
            device.source.is_same_client(&source)
                && device.protocol_level == protocol_level
                && device.keep_alive_s == keep_alive_s
        });
        let evicted_another =
            known.is_none_or(|at| at + 1 < self.devices.len()) && self.last_reason.is_takeover();
        let (connections, was_evicted) = known
            .map(|at| self.devices.remove(at))
            .map_or((0, false), |device| (device.connections, device.was_evicted));
        let mut device =
            Device { source, connections, node, protocol_level, keep_alive_s, was_evicted };
        let fingerprint = device.fingerprint();
        if let Some(at) = self.earlier.iter().position(|&earlier| earlier == fingerprint) {
            device.was_evicted = self.earlier.remove(at).is_some();
        }
        self.returns = self.returns << 1 | u16::from(device.was_evicted && evicted_another);
        device.was_evicted = cause.is_takeover();
        device.connections += 1;
        let gone = self.devices.drain(..(self.devices.len() + 1).saturating_sub(DEVICES_MAX));
        self.earlier.drain(..(self.earlier.len() + 1).saturating_sub(EARLIER_DEVICES_MAX));
        self.earlier.extend(gone.filter(|gone| gone.was_evicted).map(|gone| gone.fingerprint()));
        self.devices.push(device);

        self.last_ms = at_ms;
        self.connections += 1;
        self.takeovers += u64::from(cause.is_takeover());
        self.last_reason = cause;
        self.window_connections += 1;
    }

    pub fn verdict(&self) -> FlappingVerdict {
        if self.returns.count_ones() >= RETURNS_MIN {
            FlappingVerdict::DuplicateId
        } else {
            FlappingVerdict::Unstable
        }
    }

    /// Returns the rate of connections. A burst is spread over a minute, so that it does not outrank
    /// steady flapping.
    pub fn per_minute(&self) -> u64 {
        self.connections * 60_000 / self.last_ms.saturating_sub(self.since_ms).max(60_000)
    }

    fn is_held(&self, now_ms: u64) -> bool {
        self.held_until_ms.is_some_and(|until_ms| now_ms < until_ms)
    }
}

impl Device {
    fn fingerprint(&self) -> u32 {
        let ClientOrigin { address, username, .. } = &self.source;
        let mut hasher = DefaultHasher::new();
        (address, username, self.protocol_level, self.keep_alive_s).hash(&mut hasher);
        hasher.finish() as u32
    }
}

fn window_start_ms(now_ms: u64, settings: &FlappingSettings) -> u64 {
    now_ms.saturating_sub(settings.window.ms())
}

/// User names are escaped, so the text is safe in a log line.
impl fmt::Display for Flap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { connections, takeovers, last_reason, .. } = self;
        let sources = |least: u64| {
            let seen = self.devices.iter().filter(|device| device.connections >= least);
            seen.map(|device| device.source.to_string()).collect::<Vec<_>>()
        };
        if self.verdict() == FlappingVerdict::DuplicateId {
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
