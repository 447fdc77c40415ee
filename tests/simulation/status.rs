//! What an observer may see of connections that share a client id. A connection is known by the
//! number of its pipe, which it gives as its user name.

use super::node::Pipe;
use crate::support::wire::Publish;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Status {
    pub takeovers: u64,
    pub timeouts: u64,
    /// CONNECTs that different nodes have read at about the same time are in no order.
    pub has_several_nodes: bool,
    has_delay: BTreeSet<usize>,
    /// Connections that had a CONNACK, or that a clean session was told of.
    known: BTreeSet<usize>,
    /// QoS 1 may come twice.
    seen: BTreeSet<(String, usize)>,
    ids: BTreeMap<String, History>,
}

#[derive(Debug, Default)]
struct History {
    online: bool,
    /// Its last connection had sent DISCONNECT.
    has_left: bool,
    /// The last connection, its epoch, and its CONNECT's place among all.
    last: Option<(usize, u64, usize)>,
    status: Option<String>,
}

impl Status {
    pub fn note_connect(&mut self, pipe: usize, has_delay: bool) {
        self.has_delay.extend(has_delay.then_some(pipe));
    }

    pub fn note_connack(&mut self, pipe: usize) {
        self.known.insert(pipe);
    }

    /// A `connected` event, as a clean session has got it.
    pub fn watch(&mut self, publish: &Publish) {
        let event = publish.json();
        self.known.extend(event["username"].as_str().map(|pipe| pipe.parse::<usize>().unwrap()));
    }

    pub fn observe(&mut self, publish: &Publish, pipes: &[Pipe]) {
        let levels: Vec<_> = publish.topic.split('/').collect();
        let event = if levels[0] == "$SYS" { publish.json() } else { serde_json::Value::Null };
        let (id, word, pipe) = match levels[..] {
            ["status", id] => {
                publish.text().split_once(' ').map(|(word, pipe)| (id, word, pipe)).unwrap()
            }
            [.., id, word] if id.starts_with("rival") => {
                (id, word, event["username"].as_str().unwrap())
            }
            _ => return,
        };
        let pipe: usize = pipe.parse().unwrap();
        if !self.seen.insert((word.into(), pipe)) {
            return;
        }
        let history = self.ids.entry(id.into()).or_default();
        let is_last = history.last.is_some_and(|(last, ..)| last == pipe);
        let in_order = match word {
            "connected" => {
                let epoch = event["epoch"].as_u64().unwrap();
                let read_as = pipes[pipe].read_as.unwrap();
                let is_later = history
                    .last
                    .is_none_or(|(_, e, r)| e < epoch && (r < read_as || self.has_several_nodes));
                assert!(
                    !pipes[pipe].login_refused,
                    "violation: refused connection {pipe} was announced"
                );
                is_later && !history.online && {
                    history.online = true;
                    history.last = Some((pipe, epoch, read_as));
                    true
                }
            }
            "disconnected" => {
                let reason = event["reason"].as_str().unwrap();
                let taken_over = ["takenover", "discarded"].contains(&reason);
                self.takeovers += u64::from(taken_over);
                let missed = taken_over && pipes[pipe].left_before_takeover;
                assert!(
                    !missed,
                    "violation: the DISCONNECT of {pipe} was not handled before the takeover"
                );
                let timed_out = reason == "keepalive_timeout";
                self.timeouts += u64::from(timed_out);
                assert!(
                    !timed_out || pipes[pipe].is_abandoned,
                    "violation: connection {pipe} was timed out while it pinged"
                );
                let had_will = self.seen.contains(&("will".into(), pipe));
                // A crash can fall between a DISCONNECT's two effects.
                let said_bye = reason == "broker_crashed" && pipes[pipe].sent_disconnect;
                let excused = said_bye || (self.has_delay.contains(&pipe) && reason != "discarded");
                let right = if reason == "normal" { !had_will } else { had_will || excused };
                assert!(
                    right,
                    "violation: connection {pipe} ended as {reason}, and its will is wrong"
                );
                history.has_left = reason == "normal" || said_bye;
                let same_epoch = history.last.map(|(_, epoch, _)| epoch) == event["epoch"].as_u64();
                is_last && same_epoch && std::mem::take(&mut history.online)
            }
            _ => {
                history.status = Some(publish.text().into());
                is_last && (history.online || (word == "will" && self.has_delay.contains(&pipe)))
            }
        };
        assert!(in_order, "violation: {id} got \"{word} {pipe}\" in state {history:?}");
    }

    /// A retained status, read when all rivals have gone.
    pub fn audit(&self, publish: &Publish) {
        let live =
            self.ids.get(&publish.topic["status/".len()..]).and_then(|h| h.status.as_deref());
        assert!(
            live == Some(publish.text()),
            "violation: {live:?} was seen last, but {publish:?} is retained"
        );
    }

    /// With `may_lack_room`, a rival's last status may have been refused before its DISCONNECT.
    pub fn check_at_rest(&self, may_lack_room: bool) {
        for &pipe in &self.known {
            let has_ended = self.seen.contains(&("disconnected".into(), pipe));
            assert!(has_ended, "violation: connection {pipe} was known, and a crash erased it");
        }
        for (id, history) in &self.ids {
            let shows_on = history.status.as_ref().is_some_and(|status| status.starts_with("on"));
            let shows_on = shows_on && !(may_lack_room && history.has_left);
            assert!(!history.online && !shows_on, "violation: {id} stays online: {history:?}");
        }
    }
}
