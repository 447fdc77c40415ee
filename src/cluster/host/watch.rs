//! Keeps up with the roster and the lease, and shows both to the rest of the broker.

use super::Host;
use super::beats::SILENCE;
use crate::cluster::handle::View;
use crate::cluster::{Hosted, NodeView};
use std::time::{Duration, Instant};
use tokio::time::sleep;

const READ_INTERVAL: Duration = Duration::from_secs(1);
const WATCH_INTERVAL: Duration = Duration::from_millis(50);

impl Host {
    pub(super) async fn read_roster(&self) {
        loop {
            let pause = match self.register.read().await {
                Ok(_) => READ_INTERVAL,
                Err(_) => READ_INTERVAL / 5,
            };
            tokio::select! {
                () = sleep(pause) => {}
                () = self.roster_is_stale.notified() => {}
            }
        }
    }

    pub(super) async fn watch_lease(&self) {
        loop {
            match (self.lease_doubt(), self.lapse.get()) {
                (Some(why), None) => {
                    log::error!("this node has lost its lease and closes its clients: {why}");
                    self.cluster.counters.leases_lost.add(1);
                    self.lapse.set(Some((why, Instant::now())));
                    self.apply_lease();
                }
                (Some(why), Some(_)) => self.lapse.set(Some((why, Instant::now()))),
                // If another has taken over meanwhile, that read has ended the term.
                (None, Some((_, at))) if self.register.read_at.get() > at => {
                    log::warn!("this node is in touch with its cluster again");
                    self.lapse.set(None);
                    self.apply_lease();
                }
                (None, Some(_)) => self.roster_is_stale.notify_one(),
                (None, None) => {}
            }
            self.update_view();
            sleep(WATCH_INTERVAL).await;
        }
    }

    pub(super) fn apply_lease(&self) {
        let cut_off = self.lapse.get().is_some();
        for mailbox in self.engine.mailboxes.iter() {
            mailbox.tell(crate::shard::ClusterCommand::SetLeaseLost(cut_off));
        }
    }

    pub(super) fn update_view(&self) {
        let (roster, running, ear) =
            (self.register.roster.borrow(), self.running.borrow(), &mut *self.ear.borrow_mut());
        let mut view = View::default();
        for (name, entry) in &roster.nodes {
            let lease = entry.lease.as_ref().filter(|lease| ear.silence(lease.process) < SILENCE);
            let host = lease.map(|lease| lease.host.clone());
            view.nodes.push(NodeView {
                name: name.clone(),
                host,
                term: entry.term & u64::from(u32::MAX),
            });
        }
        ear.forget_all_but(|process| {
            roster.nodes.values().any(|entry| {
                entry.lease.as_ref().map_or(entry.term, |lease| lease.process) == process
            })
        });
        for (name, node) in running.iter() {
            let (shared, mailboxes) = (node.engine.shared.clone(), node.engine.mailboxes.clone());
            view.hosted.push(Hosted { name: name.clone(), shared, mailboxes });
        }
        match (self.lapse.get(), running.get(&self.lease.host)) {
            (Some((why, _)), _) => {
                view.problems.push(format!("this node has lost its lease: {why}"))
            }
            (None, Some(own)) if *own.is_open.borrow() => {}
            (None, _) => view.problems.push("this node is joining its cluster".into()),
        }
        let failed = self.failed.borrow();
        view.problems.extend(
            failed
                .iter()
                .map(|(name, why)| format!("nobody can stand in for node {name:?}: {why}")),
        );
        self.cluster
            .counters
            .buffered_bytes
            .set(running.values().map(|node| node.buffered_bytes.get() as u64).sum());
        *self.cluster.view.lock() = view;
    }
}
