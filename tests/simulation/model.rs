//! What the clients are owed, and whether they got it. It knows nothing of shards or of the log.

use crate::actor::Role;
use crate::node::Pipe;
use crate::status::Status;
use crate::wire::Publish;
use std::collections::{BTreeMap, BTreeSet};

/// All members of the group count as one recipient.
const GROUP: &str = "the group";

#[derive(Default)]
pub struct Model {
    pub status: Status,
    /// What a leaving member hands back may reach another after newer messages.
    pub members_churn: bool,
    pub has_crashed: bool,
    pub deliveries: u64,
    /// A message's payload starts with its index here.
    messages: Vec<Sent>,
    /// By recipient: the first message that was sent after its SUBACK.
    promised_from: BTreeMap<String, usize>,
    received: BTreeSet<(String, usize)>,
    /// By client, topic, and whether QoS 0 is counted in.
    newest: BTreeMap<(String, String, bool), usize>,
    /// By client and topic.
    kept: BTreeMap<(String, String), usize>,
}

struct Sent {
    topic: String,
    qos: u8,
    acknowledged: bool,
    resent: bool,
}

fn index(publish: &Publish) -> Option<usize> {
    publish.text().trim_end().parse().ok()
}

fn recipient(role: Role, id: &str) -> String {
    if role == Role::Member { GROUP } else { id }.into()
}

impl Model {
    pub fn compose(&mut self, role: Role, id: &str, qos: u8, padding: usize) -> Publish {
        let topic = format!("{}/{id}", if role == Role::Keeper { "kept" } else { "data" });
        let publish = Publish::new(&topic, format!("{:<padding$}", self.messages.len()), qos);
        self.messages.push(Sent { topic, qos, acknowledged: false, resent: false });
        Publish { retain: role == Role::Keeper, ..publish }
    }

    pub fn note_acknowledged(&mut self, publish: &Publish) {
        index(publish).into_iter().for_each(|at| self.messages[at].acknowledged = true);
    }

    pub fn note_resent(&mut self, publish: &Publish) {
        index(publish).into_iter().for_each(|at| self.messages[at].resent = true);
    }

    pub fn note_subscribed(&mut self, role: Role, id: &str) {
        if matches!(role, Role::Subscriber | Role::Member) {
            self.promised_from.entry(recipient(role, id)).or_insert(self.messages.len());
        }
    }

    pub fn note_disconnect(&mut self, role: Role, id: &str) {
        self.kept.retain(|(client, _), _| client != id);
        self.members_churn |= role == Role::Member;
    }

    pub fn note_delivery(&mut self, role: Role, id: &str, publish: &Publish, pipes: &[Pipe]) {
        self.deliveries += 1;
        match (role, index(publish)) {
            (Role::Observer, _) => self.status.observe(publish, pipes),
            (Role::Auditor, None) => self.status.audit(publish),
            (Role::Latecomer | Role::Auditor, Some(value)) => {
                let before = self.kept.insert((id.into(), publish.topic.clone()), value);
                assert!(
                    before <= Some(value),
                    "violation: {id} stepped back from {before:?} to {value}"
                );
            }
            (Role::Subscriber | Role::Member, Some(at)) => self.note_data(role, id, at, publish),
            _ => panic!("violation: {id} got {publish:?}"),
        }
    }

    fn note_data(&mut self, role: Role, id: &str, at: usize, publish: &Publish) {
        let (sent, recipient) = (&self.messages[at], recipient(role, id));
        assert!(
            (&sent.topic, sent.qos) == (&publish.topic, publish.qos),
            "violation: {id} got {publish:?}"
        );
        let promised = self.promised_from.get(&recipient).is_some_and(|&from| at >= from);
        if !self.received.insert((recipient, at)) {
            let excused = sent.qos == 1 && (publish.dup || sent.resent || self.has_crashed);
            return assert!(excused, "violation: {id} got message {at} twice at QoS {}", sent.qos);
        }
        // One member may get a resent copy while the first is still on its way to another.
        if !promised || (role == Role::Member && (self.members_churn || sent.resent)) {
            return;
        }
        // A resent message may follow QoS 0 that was not lost with it. Nothing else changes places.
        let in_step = sent.qos == 0 || !(publish.dup || sent.resent || self.has_crashed);
        for (with_qos0, counts) in [(false, sent.qos > 0), (true, in_step)] {
            let key = (id.into(), sent.topic.clone(), with_qos0);
            let before = counts.then(|| self.newest.insert(key, at)).flatten();
            assert!(before < Some(at), "violation: {id} got message {at} after {before:?}");
        }
    }

    /// Once all is quiet and the auditor has read the retained messages.
    pub fn check_at_rest(&self, latecomers: &[&str]) {
        for (recipient, &from) in &self.promised_from {
            for (at, sent) in self.messages.iter().enumerate().skip(from) {
                let owed = sent.acknowledged && sent.topic.starts_with("data/");
                let has = self.received.contains(&(recipient.clone(), at));
                assert!(has || !owed, "violation: {recipient} never got acknowledged message {at}");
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
        self.status.check_at_rest();
    }
}
