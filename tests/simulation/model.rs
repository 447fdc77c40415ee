//! What the clients are owed, and whether they got it. It knows nothing of shards or of the log.

use super::node::Pipe;
use super::role::{OUTSIDERS_TOPIC, Role, SHELVES};
use super::status::Status;
use crate::support::wire::Publish;
use fastrand::Rng;
use std::collections::{BTreeMap, BTreeSet};

/// All members of the group count as one recipient.
const GROUP: &str = "the group";
const TENANT: &str = "tenant0";
const MESSAGE_EXPIRY: u8 = 0x02;

#[derive(Default)]
pub struct Model {
    pub status: Status,
    /// What a leaving member hands back may reach another after newer messages.
    pub members_churn: bool,
    pub has_crashed: bool,
    /// A queue or the store has a limit that the run can reach.
    pub may_lack_room: bool,
    /// One message in this many is large.
    pub large_every: u8,
    /// Publishers use only QoS 1, which a cluster does not log on their nodes.
    pub is_all_qos_1: bool,
    pub deliveries: u64,
    pub refusals: u64,
    pub overflows: u64,
    /// A message's payload starts with its index here.
    messages: Vec<Sent>,
    /// By recipient: the first message that was sent after its SUBACK.
    promised_from: BTreeMap<String, usize>,
    received: BTreeSet<(String, usize)>,
    /// By client, topic, and whether QoS 0 is counted in.
    newest: BTreeMap<(String, String, bool), usize>,
    /// By client and topic.
    kept: BTreeMap<(String, String), usize>,
    /// What a clean member has got, and so may have left to the group again.
    lent: BTreeSet<usize>,
    /// The tenant has subscribed, and its rules forbid that for now.
    is_tenant_suspended: bool,
    has_typo: bool,
    /// What the viewer has got on each of its connections, of what was sent after its SUBACK.
    viewed: Vec<BTreeSet<usize>>,
    viewed_from: Option<usize>,
    /// By collector.
    shelves: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Debug)]
struct Sent {
    topic: String,
    qos: u8,
    acknowledged: bool,
    resent: bool,
    refused: bool,
    /// It expires within the run.
    is_brief: bool,
}

impl Sent {
    fn is_owed(&self) -> bool {
        self.acknowledged && !self.is_brief && self.topic.starts_with("data/")
    }
}

fn index(publish: &Publish) -> Option<usize> {
    publish.text().trim_end().parse().ok()
}

fn recipient(role: Role, id: &str) -> String {
    if role.is_member() { GROUP } else { id }.into()
}

impl Model {
    pub fn compose(&mut self, role: Role, id: &str, version: u8, rng: &mut Rng) -> Publish {
        let retain = role == Role::Keeper;
        let topic = format!("{}/{id}", if retain { "kept" } else { "data" });
        // A full store may leave a topic without its retained message at QoS 0.
        let qos = rng.u8(u8::from(retain && self.may_lack_room)..3);
        let qos = if self.is_all_qos_1 { 1 } else { qos };
        let padding = if rng.u8(..self.large_every) == 0 { 3000 } else { 0 };
        let expiry_s = match rng.u8(..8) {
            0 if version == 5 && !retain => Some(1),
            1 if version == 5 => Some(3600),
            _ => None,
        };
        let mut publish = Publish::new(&topic, format!("{:<padding$}", self.messages.len()), qos);
        if let Some(seconds) = expiry_s {
            publish = publish.with(MESSAGE_EXPIRY, seconds);
        }
        let acknowledged = false;
        let resent = false;
        let refused = false;
        let is_brief = expiry_s == Some(1);
        self.messages.push(Sent { topic, qos, acknowledged, resent, refused, is_brief });
        Publish { retain, ..publish }
    }

    pub fn note_refused(&mut self, publish: &Publish) {
        assert!(self.may_lack_room, "violation: {publish:?} was refused for no reason");
        self.refusals += 1;
        if let Some(at) = index(publish) {
            self.messages[at].refused = true;
        }
    }

    pub fn note_overflow(&mut self, id: &str) {
        assert!(self.may_lack_room, "violation: {id} was thrown out for no reason");
        self.overflows += 1;
    }

    /// The tenant is owed what is published after its rules are right again.
    pub fn note_rules(&mut self, has_typo: bool) {
        self.has_typo = has_typo;
        if has_typo {
            self.is_tenant_suspended |= self.promised_from.remove(TENANT).is_some();
        } else if std::mem::take(&mut self.is_tenant_suspended) {
            self.promised_from.insert(TENANT.into(), self.messages.len());
        }
    }

    pub fn note_acknowledged(&mut self, publish: &Publish) {
        if let Some(at) = index(publish) {
            self.messages[at].acknowledged = true;
        }
    }

    pub fn note_resent(&mut self, publish: &Publish) {
        if let Some(at) = index(publish) {
            self.messages[at].resent = true;
        }
    }

    pub fn note_subscribed(&mut self, role: Role, id: &str) {
        match role {
            Role::Tenant if self.has_typo => self.is_tenant_suspended = true,
            Role::Subscriber | Role::Tenant | Role::Member => {
                self.promised_from.entry(recipient(role, id)).or_insert(self.messages.len());
            }
            Role::Viewer => {
                self.viewed.push(BTreeSet::new());
                self.viewed_from = Some(self.messages.len());
            }
            Role::Collector => {
                self.shelves.entry(id.into()).or_default();
            }
            _ => {}
        }
    }

    pub fn note_disconnect(&mut self, role: Role, id: &str) {
        self.kept.retain(|(client, _), _| client != id);
        self.members_churn |= role.is_member();
        self.viewed_from.take_if(|_| role == Role::Viewer);
    }

    pub fn note_delivery(&mut self, role: Role, id: &str, publish: &Publish, pipes: &[Pipe]) {
        self.deliveries += 1;
        match (role, index(publish)) {
            (Role::Observer, _) => self.status.observe(publish, pipes),
            (Role::Watcher, _) => self.status.watch(publish),
            (Role::Collector, _) => {
                self.shelves.entry(id.into()).or_default().insert(publish.topic.clone());
            }
            (Role::Viewer, Some(at)) => {
                if self.viewed_from.is_some_and(|from| at >= from) {
                    self.viewed.last_mut().unwrap().insert(at);
                }
            }
            (Role::Outsider, _) if publish.topic != OUTSIDERS_TOPIC => {
                panic!("violation: {id} got {}, which it may not read", publish.topic)
            }
            (Role::Auditor, None) => self.status.audit(publish),
            (Role::Latecomer | Role::Auditor, Some(value)) => {
                let before = self.kept.insert((id.into(), publish.topic.clone()), value);
                assert!(
                    before <= Some(value),
                    "violation: {id} stepped back from {before:?} to {value}"
                );
            }
            (Role::Subscriber | Role::Tenant, Some(at)) => self.note_data(role, id, at, publish),
            (_, Some(at)) if role.is_member() => self.note_data(role, id, at, publish),
            _ => panic!("violation: {id} got {publish:?}"),
        }
    }

    fn note_data(&mut self, role: Role, id: &str, at: usize, publish: &Publish) {
        let sent = &self.messages[at];
        let recipient = recipient(role, id);
        assert!(
            (&sent.topic, sent.qos.min(role.filters().1)) == (&publish.topic, publish.qos),
            "violation: {id} got {publish:?}"
        );
        let promised = self.promised_from.get(&recipient).is_some_and(|&from| at >= from);
        self.lent.extend((role == Role::Helper && sent.qos > 0).then_some(at));
        if !self.received.insert((recipient, at)) {
            let excused = (sent.qos == 1 && (publish.dup || sent.resent || self.has_crashed))
                || (role.is_member() && self.lent.contains(&at));
            return assert!(excused, "violation: {id} got message {at} twice at QoS {}", sent.qos);
        }
        // One member may get a resent copy while the first is still on its way to another.
        let may_be_redealt = self.members_churn || self.may_lack_room || sent.resent;
        // And the first copy of a resent message may have expired, or been refused.
        let may_be_late = sent.resent && (sent.is_brief || self.may_lack_room);
        if !promised || (role.is_member() && may_be_redealt) || may_be_late {
            return;
        }
        // A resent message may follow QoS 0 that was not lost with it. Nothing else changes places.
        let in_step = sent.qos == 0 || !(publish.dup || sent.resent || self.has_crashed);
        for (with_qos0, counts) in [(false, sent.qos > 0), (true, in_step)] {
            let key = (id.into(), sent.topic.clone(), with_qos0);
            let before = counts.then(|| self.newest.insert(key, at)).flatten();
            assert!(
                before < Some(at),
                "violation: {id} got message {at} after {before:?}: {sent:?}"
            );
        }
    }

    /// Once all is quiet and the auditor has read the retained messages.
    pub fn check_at_rest(&self, latecomers: &[&str]) {
        for (recipient, &from) in &self.promised_from {
            for (at, sent) in self.messages.iter().enumerate().skip(from) {
                let has = self.received.contains(&(recipient.clone(), at));
                assert!(
                    has || !sent.is_owed(),
                    "violation: {recipient} never got acknowledged message {at}"
                );
            }
        }
        let value =
            |client: &str, topic: &str| self.kept.get(&(client.into(), topic.into())).copied();
        for (at, sent) in
            self.messages.iter().enumerate().filter(|(_, s)| s.topic.starts_with("kept/"))
        {
            let retained = value("auditor", &sent.topic);
            assert!(
                !sent.acknowledged || retained >= Some(at),
                "violation: retained value {at} is lost"
            );
            for latecomer in latecomers {
                let last = value(latecomer, &sent.topic);
                assert!(
                    last == retained,
                    "violation: {latecomer} ended on {last:?}, not {retained:?}"
                );
            }
        }
        for (recipient, at) in &self.received {
            let Sent { refused, resent, .. } = self.messages[*at];
            assert!(!refused || resent, "violation: {recipient} got refused message {at}");
        }
        for (collector, shelves) in &self.shelves {
            assert!(shelves.len() == SHELVES, "violation: {collector} got only {shelves:?}");
        }
        for viewed in self.viewed.iter() {
            self.check_for_gaps(viewed);
        }
        self.status.check_at_rest(self.may_lack_room);
    }

    /// Between two messages of a topic, one connection has got all that were acknowledged.
    fn check_for_gaps(&self, viewed: &BTreeSet<usize>) {
        let mut last_by_topic = BTreeMap::new();
        // One that was resent may have been taken when it was first sent, or only then.
        for &at in viewed.iter().filter(|&&at| !self.messages[at].resent) {
            let topic = &self.messages[at].topic;
            for between in last_by_topic.insert(topic, at).unwrap_or(at)..at {
                let sent = &self.messages[between];
                let is_due = sent.is_owed() && !sent.resent && sent.topic == *topic;
                assert!(
                    !is_due || viewed.contains(&between),
                    "violation: a clean session saw a gap at message {between}"
                );
            }
        }
    }
}
