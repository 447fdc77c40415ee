//! Clients that keep MQTT's rules, each with a part to play.

use super::model::Model;
use super::node::{Node, Pipe};
use super::role::{HOARD_S, Role};
use crate::support::wire::{
    self, Connect, PUBACK, PUBCOMP, PUBREC, PUBREL, Packet, Properties, Publish,
};
use batonmq::internals::EndReason;
use fastrand::Rng;
use std::collections::{BTreeSet, VecDeque};

const WINDOW: usize = 6;
const QUOTA_EXCEEDED: u8 = 0x97;
const SESSION_EXPIRY: u8 = 0x11;

pub struct Actor {
    pub role: Role,
    pub id: String,
    pub pipe: Option<usize>,
    pub is_subscribed: bool,
    version: u8,
    is_connected: bool,
    has_session: bool,
    last_id: u16,
    /// With whether PUBREC has come.
    unacknowledged: VecDeque<(Publish, bool)>,
    awaiting_release: BTreeSet<u16>,
}

/// What an actor acts on.
pub struct Stage<'a> {
    pub node: &'a mut Node,
    pub pipes: &'a mut Vec<Pipe>,
    pub model: &'a mut Model,
    pub rng: &'a mut Rng,
}

impl Actor {
    pub fn new(role: Role, id: String, rng: &mut Rng) -> Self {
        Self {
            role,
            id,
            pipe: None,
            is_subscribed: false,
            version: if role == Role::Hoarder { 5 } else { rng.u8(4..=5) },
            is_connected: false,
            has_session: false,
            last_id: 0,
            unacknowledged: VecDeque::new(),
            awaiting_release: BTreeSet::new(),
        }
    }

    /// Something new: a message, a subscription, or the end of its connection.
    pub fn act(&mut self, stage: &mut Stage) {
        let leaves = match self.role {
            Role::Rival => stage.rng.u8(..4) == 0,
            role if role.is_member() => stage.model.members_churn && stage.rng.u8(..12) == 0,
            _ => stage.rng.u8(..16) == 0,
        };
        match self.pipe {
            None if self.role == Role::Rival || stage.rng.u8(..3) == 0 => self.connect(stage),
            Some(_) if leaves => self.leave(stage),
            _ if !self.is_connected || self.unacknowledged.len() >= WINDOW => {}
            _ if matches!(self.role, Role::Publisher | Role::Keeper) => self.publish_some(stage),
            _ if self.role == Role::Hoarder => {
                let topic = format!("hoard/{}", stage.rng.u32(..));
                let junk = Publish::new(&topic, [b'x'; 12_000], 1).retained();
                self.publish(junk.with(0x02, HOARD_S), stage);
            }
            _ if self.role == Role::Latecomer => {
                let filter = ["kept/+", "kept/#", "kept/keeper0"][stage.rng.usize(..3)];
                if filter != "kept/+" && stage.rng.bool() {
                    self.send(wire::unsubscribe(self.version, 1, &[filter]), stage);
                } else {
                    self.subscribe(&[filter], stage.rng.u8(..3), stage);
                }
            }
            _ => {}
        }
    }

    /// Fills some of its window, if it is connected.
    pub fn publish_some(&mut self, stage: &mut Stage) {
        if !self.is_connected {
            return;
        }
        for _ in self.unacknowledged.len()..stage.rng.usize(..=WINDOW) {
            let publish = stage.model.compose(self.role, &self.id, self.version, stage.rng);
            self.publish(publish, stage);
        }
    }

    pub fn connect(&mut self, stage: &mut Stage) {
        let pipe = stage.node.accept(stage.pipes, stage.rng);
        self.pipe = Some(pipe);
        self.is_connected = false;
        let mut connect = Connect::new(self.version, &self.id).with(0x21, stage.rng.u32(1..10));
        if self.role.is_persistent() {
            // Longer than a run, and shorter than a step of the clock.
            connect = Connect { clean: false, ..connect }.with(SESSION_EXPIRY, 3600);
        } else {
            self.unacknowledged.clear();
            self.awaiting_release.clear();
        }
        if self.role == Role::Rival {
            let delay_s = if self.version == 5 && stage.rng.u8(..3) == 0 { 1 } else { 0 };
            let will =
                Publish::new(&format!("status/{}", self.id), format!("will {pipe}"), 1).retained();
            connect =
                connect.will(will.with(0x18, delay_s)).with(SESSION_EXPIRY, stage.rng.u32(..3));
            connect = Connect {
                clean: stage.rng.bool(),
                keep_alive: 2,
                ..connect.login(&pipe.to_string(), "")
            };
            stage.model.status.note_connect(pipe, delay_s > 0);
        }
        self.send(connect.encode(), stage);
    }

    /// Only rivals have a keep-alive.
    pub fn ping_on(&self, pipes: &mut [Pipe]) {
        if let Some(pipe) = self.pipe.filter(|_| self.role == Role::Rival) {
            pipes[pipe].to_broker.extend(wire::PINGREQ);
        }
    }

    /// By DISCONNECT, by closing, by a reset, or by going silent.
    pub fn leave(&mut self, stage: &mut Stage) {
        let (Some(pipe), way) = (self.pipe, stage.rng.u8(..5)) else { return };
        if way < 2 && self.is_connected {
            if self.role == Role::Rival {
                self.publish_status("bye", 1, stage);
            }
            self.send(wire::DISCONNECT.into(), stage);
            stage.pipes[pipe].sent_disconnect = true;
        }
        let pipe = &mut stage.pipes[pipe];
        pipe.is_abandoned = true;
        match way {
            0 | 2 => pipe.client_end = Some(EndReason::Closed),
            3 => {
                pipe.to_broker.truncate(stage.rng.usize(..=pipe.to_broker.len()));
                pipe.client_end = Some(EndReason::Lost(std::io::ErrorKind::ConnectionReset));
            }
            // A CONNECT that is read late would evict this actor's own next connection for good.
            _ if !self.is_connected => pipe.client_end = Some(EndReason::Closed),
            _ => {}
        }
        self.drop_connection(stage.model);
    }

    pub fn drop_connection(&mut self, model: &mut Model) {
        self.pipe = None;
        self.is_connected = false;
        self.is_subscribed &= self.role.is_persistent();
        model.note_disconnect(self.role, &self.id);
    }

    /// Handles what the broker has sent. Returns whether there was anything.
    pub fn react(&mut self, stage: &mut Stage) -> bool {
        let Some(pipe) = self.pipe else { return false };
        let bytes = std::mem::take(&mut stage.pipes[pipe].to_client);
        let mut rest = &bytes[..];
        while let Some(packet) = Packet::take(&mut rest, self.version) {
            let first = matches!(packet, Packet::ConnAck { .. });
            assert!(
                first != self.is_connected,
                "violation: {} got {packet:?} out of place",
                self.id
            );
            self.handle(packet, stage);
        }
        stage.pipes[pipe].to_client = rest.into();
        let closed = stage.pipes[pipe].broker_closed;
        if closed {
            stage.pipes[pipe].client_end = Some(EndReason::Closed);
            self.drop_connection(stage.model);
        }
        closed || rest.len() < bytes.len()
    }

    fn handle(&mut self, packet: Packet, stage: &mut Stage) {
        match packet {
            Packet::ConnAck { code: 0, session_present, .. } => self.begin(session_present, stage),
            Packet::SubAck { codes, .. } if codes.iter().any(|&code| code >= 0x80) => {
                let may_be_refused = self.role == Role::Tenant || stage.model.may_lack_room;
                assert!(may_be_refused, "violation: {} was refused {codes:?}", self.id);
                // It asks again on its next connection.
                stage.pipes[self.pipe.unwrap()].broker_closed = true;
            }
            Packet::SubAck { .. } => {
                self.is_subscribed = true;
                stage.model.note_subscribed(self.role, &self.id);
            }
            Packet::Publish(publish) => {
                if publish.qos < 2 || self.awaiting_release.insert(publish.id) {
                    stage.model.note_delivery(self.role, &self.id, &publish, stage.pipes);
                }
                if publish.qos > 0 {
                    self.send(
                        wire::ack(if publish.qos == 1 { PUBACK } else { PUBREC }, publish.id),
                        stage,
                    );
                }
            }
            Packet::Ack { kind: PUBREL, id, .. } => {
                self.awaiting_release.remove(&id);
                self.send(wire::ack(PUBCOMP, id), stage);
            }
            Packet::Ack { kind, id, code, .. } => {
                let at = self.unacknowledged.iter().position(|(publish, _)| publish.id == id);
                let at =
                    at.unwrap_or_else(|| panic!("violation: {} got an ack for nothing", self.id));
                if code == QUOTA_EXCEEDED {
                    stage.model.note_refused(&self.unacknowledged[at].0);
                    return drop(self.unacknowledged.remove(at));
                }
                stage.model.note_acknowledged(&self.unacknowledged[at].0);
                if kind == PUBREC {
                    self.unacknowledged[at].1 = true;
                    self.send(wire::ack(PUBREL, id), stage);
                } else {
                    self.unacknowledged.remove(at);
                }
            }
            Packet::Disconnect { code: QUOTA_EXCEEDED, .. } if !self.role.is_persistent() => {
                stage.model.note_overflow(&self.id);
            }
            Packet::Disconnect { code, .. } => {
                assert!(
                    [0x89, 0x8e].contains(&code),
                    "violation: {} was thrown out with {code:#x}",
                    self.id
                );
            }
            _ => {}
        }
    }

    fn begin(&mut self, session_present: bool, stage: &mut Stage) {
        assert!(session_present || !self.has_session, "violation: {} lost its session", self.id);
        self.is_connected = true;
        self.has_session = self.role.is_persistent();
        for (publish, received) in self.unacknowledged.clone() {
            stage.model.note_resent(&publish);
            let again = Publish { dup: true, ..publish };
            self.send(
                if received { wire::ack(PUBREL, again.id) } else { again.encode(self.version) },
                stage,
            );
        }
        let (filters, qos) = self.role.filters();
        if self.role == Role::Rival {
            stage.model.status.note_connack(self.pipe.unwrap());
            self.publish_status("on", 0, stage);
        } else if !self.is_subscribed && !filters.is_empty() {
            self.subscribe(filters, qos, stage);
        }
    }

    pub fn is_at_rest(&self) -> bool {
        self.is_connected
            && (self.is_subscribed || self.role.filters().0.is_empty())
            && self.unacknowledged.is_empty()
            && self.awaiting_release.is_empty()
    }

    fn subscribe(&mut self, filters: &[&str], qos: u8, stage: &mut Stage) {
        let filters: Vec<_> = filters.iter().map(|&filter| (filter, qos)).collect();
        self.send(wire::subscribe(self.version, 1, &filters, &Properties::default()), stage);
    }

    fn publish_status(&mut self, word: &str, qos: u8, stage: &mut Stage) {
        let payload = format!("{word} {}", self.pipe.unwrap());
        self.publish(Publish::new(&format!("status/{}", self.id), payload, qos).retained(), stage);
    }

    pub fn publish(&mut self, mut publish: Publish, stage: &mut Stage) {
        if publish.qos > 0 {
            // Few ids, so that they are used again while the log may still have them.
            let in_use = |id: &u16| self.unacknowledged.iter().any(|(other, _)| other.id == *id);
            self.last_id = (self.last_id..).map(|id| id % 16 + 1).find(|id| !in_use(id)).unwrap();
            publish.id = self.last_id;
            self.unacknowledged.push_back((publish.clone(), false));
        }
        self.send(publish.encode(self.version), stage);
    }

    fn send(&self, bytes: Vec<u8>, stage: &mut Stage) {
        stage.pipes[self.pipe.unwrap()].to_broker.extend(bytes);
    }
}
