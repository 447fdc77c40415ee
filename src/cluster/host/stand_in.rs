//! Standing in for a node that has died or stopped: its log is recovered here, without listeners. That
//! publishes its wills, and keeps its sessions queueing until their clients or the node are back.

use super::beats::SILENCE;
use super::roster::{Entry, Lease, Roster};
use super::{Engine, Host, blocking, pass_panic_on, persist};
use crate::cluster::nats::Log;
use crate::cluster::node::wait_for;
use crate::connector::LocalNode;
use crate::connector::webhook::Webhooks;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::sleep;

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// For each node that a process stands in for, so that the one with the fewest comes first.
const RELUCTANCE: Duration = Duration::from_millis(250);
const FAILURE_PAUSE: Duration = Duration::from_secs(5);

/// Finds the nodes whose stand-in in another process keeps failing, as one of an earlier release does.
#[derive(Default)]
struct Failures {
    /// By node: the process that stands in for it, and the term that it was first seen with.
    first_terms: BTreeMap<String, (u64, u64)>,
    /// This process has had its turn with these, so it leaves a log that nobody can read where it is.
    tried: BTreeSet<String>,
}

impl Failures {
    /// Whether another process has had to begin its stand-in anew, and this one has yet to try.
    fn is_due(&mut self, name: &str, entry: &Entry, own: &Lease) -> bool {
        let Some(lease) = entry.lease.as_ref().filter(|lease| lease.host != name) else {
            self.first_terms.remove(name);
            self.tried.remove(name);
            return false;
        };
        if lease == own {
            self.tried.insert(name.into());
        }
        let first = self.first_terms.entry(name.into()).or_insert((lease.process, entry.term));
        if first.0 != lease.process {
            *first = (lease.process, entry.term);
        }
        first.1 != entry.term && !self.tried.contains(name)
    }
}

impl Host {
    /// Returns when the process stops and all stand-ins have.
    pub(super) async fn run_stand_ins(self: &Rc<Self>) {
        // By node: the last term that was begun here, and whether it is still running.
        let (mut tasks, mut terms) = (JoinSet::new(), BTreeMap::<String, (u64, bool)>::new());
        let mut failures = Failures::default();
        let mut changes = self.register.roster.subscribe();
        while !*self.is_stopping.borrow() {
            let roster = changes.borrow_and_update().clone();
            for (name, entry) in roster.nodes.iter().filter(|(name, _)| **name != self.lease.host) {
                let is_mine = entry.lease.as_ref() == Some(&self.lease);
                let last = terms.get(name).copied();
                let is_failing = failures.is_due(name, entry, &self.lease);
                if is_mine
                    && last.is_none_or(|(term, is_running)| !is_running && term != entry.term)
                {
                    terms.insert(name.clone(), (entry.term, true));
                    tasks.spawn_local(self.clone().stand_in(name.clone(), entry.clone()));
                } else if (is_mine && last == Some((entry.term, false)))
                    || (!is_mine && self.is_deserted(entry, &roster, is_failing))
                {
                    // A term that has ended and is still this process's has lost its log, or could not read it.
                    self.take(name, entry.term, is_failing).await;
                }
            }
            let ended = tokio::select! {
                Some(ended) = tasks.join_next() => pass_panic_on(ended),
                _ = changes.changed() => None,
                () = sleep(LOOK_INTERVAL) => None,
            };
            if let Some(last) = ended.and_then(|name| terms.get_mut(&name)) {
                last.1 = false;
            }
        }
        tasks.join_all().await;
    }

    fn is_deserted(&self, entry: &Entry, roster: &Roster, is_failing: bool) -> bool {
        let hosted =
            roster.nodes.values().filter(|entry| entry.lease.as_ref() == Some(&self.lease)).count();
        // One that is being drained is the last resort.
        let steps = hosted.saturating_sub(1) as u32
            + if self.cluster.draining.load(Relaxed) { 8 } else { 0 };
        let ear = &mut *self.ear.borrow_mut();
        // A process that may yet be refused its own name takes on nothing.
        let is_member = roster
            .nodes
            .get(&self.lease.host)
            .is_some_and(|own| own.lease.as_ref() == Some(&self.lease));
        is_member
            && !ear.is_deaf()
            && match &entry.lease {
                Some(_) if is_failing => true,
                Some(lease) => ear.silence(lease.process) > SILENCE + RELUCTANCE * steps,
                None => ear.silence(entry.term) >= RELUCTANCE * steps,
            }
    }

    /// Begins the term after `term`, unless another has or the node is heard again.
    async fn take(&self, name: &str, term: u64, is_failing: bool) {
        let take = |roster: &mut Roster| {
            let entry = roster.nodes.get(name).filter(|entry| entry.term == term);
            let is_due = entry.is_some_and(|entry| {
                entry.lease.as_ref() == Some(&self.lease)
                    || self.is_deserted(entry, roster, is_failing)
            });
            (is_due && !*self.is_stopping.borrow())
                .then(|| roster.lease(name, self.lease.clone()))
                .is_some()
        };
        if let Err(error) = self.register.change(take).await {
            log::debug!("node {name:?} cannot be stood in for yet: {error}");
        }
    }

    async fn stand_in(self: Rc<Self>, name: String, entry: Entry) -> String {
        self.cluster.counters.stand_ins.add(1);
        let rules = self.rules.clone();
        let ended =
            match self.engine.for_stand_in(&name, &blocking(move || rules()).await, &self.store) {
                Ok(engine) => {
                    let webhooks = self.start_webhooks(&name, &engine).await;
                    let ended = self.run_term(&name, &entry, &engine).await;
                    drop(webhooks);
                    engine.stop();
                    ended
                }
                Err(error) => Err(error.to_string()),
            };
        if let Err(why) = ended {
            log::error!(
                "this process cannot stand in for node {name:?}, which holds up the cluster: {why}"
            );
            self.failed.borrow_mut().insert(name.clone(), why);
            tokio::select! {
                () = sleep(FAILURE_PAUSE) => {}
                () = self.term_ends(&name, entry.term) => {}
            }
            self.failed.borrow_mut().remove(&name);
        }
        name
    }

    /// They post what the node had queued, and then the ends of its connections.
    async fn start_webhooks(&self, name: &str, engine: &Engine) -> Option<Webhooks> {
        let settings = self.webhooks.clone();
        let node = LocalNode { shared: engine.shared.clone(), mailboxes: engine.mailboxes.clone() };
        let started = blocking(move || Webhooks::start(&settings, &node)).await;
        started
            .inspect_err(|why| log::error!("the events of node {name:?} wait for it: {why}"))
            .ok()
    }

    /// Takes a node that this process stands in for out of the cluster, and counts its sessions.
    pub(super) async fn remove(&self, name: &str) -> Result<usize, String> {
        let entry = self.register.roster.borrow().nodes.get(name).cloned();
        let entry = entry
            .filter(|entry| name != self.lease.host && entry.lease.as_ref() == Some(&self.lease));
        let term = entry
            .ok_or_else(|| {
                format!("this process does not stand in for node {name:?}; stop that node first")
            })?
            .term;
        let running = |name: &str| self.running.borrow().get(name).cloned();
        let moved = match (running(name), running(&self.lease.host)) {
            (Some(node), Some(heir)) => tokio::select! {
                moved = async {
                    wait_for(&node.is_open).await;
                    node.check_connectors().await?;
                    Ok::<_, String>(node.bequeath(&heir).await)
                } => moved?,
                () = self.term_ends(name, term) => return Err(format!("node {name:?} has started again")),
                () = self.term_ends(&self.lease.host, heir.term) => return Err("this node has lost its lease".into()),
            },
            // Its log cannot be read, so it has nothing to hand over.
            _ if self.failed.borrow().contains_key(name) => 0,
            _ => return Err(format!("node {name:?} or this one is starting; try again")),
        };
        let edit = || {
            self.register
                .change(|roster| roster.is_at(name, term) && roster.nodes.remove(name).is_some())
        };
        persist("the roster cannot be changed", edit).await;
        if self.register.roster.borrow().nodes.contains_key(name) {
            return Err(format!("node {name:?} has started again"));
        }
        persist("a node's log cannot be removed", || Log::destroy(&self.cluster.nats, name)).await;
        log::info!("node {name:?} was removed, and {moved} of its sessions are here now");
        Ok(moved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_process_takes_over_once_from_a_stand_in_that_begins_anew() {
        let lease = |process, host: &str| Lease { process, host: host.into() };
        let (own, mut failures) = (lease(1, "a"), Failures::default());
        let mut is_due = |term, lease| {
            failures.is_due("c", &Entry { number: 0, term, seeded: true, lease: Some(lease) }, &own)
        };
        for round in [0, 10] {
            assert!(!is_due(round + 1, lease(3, "c")));
            assert!(!is_due(round + 2, lease(2, "b")));
            assert!(is_due(round + 3, lease(2, "b")));
            assert!(!is_due(round + 4, own.clone()));
            assert!(!is_due(round + 5, lease(2, "b")));
            assert!(!is_due(round + 6, lease(2, "b")));
        }
    }
}
