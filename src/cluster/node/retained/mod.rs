//! Retained messages across nodes. Each is held by the node that it was published to, so a write goes
//! to all nodes, and a read asks them all.

mod reads;

use super::rounds::Round;
use super::{Node, wait_for};
use crate::routing::{RetainedPage, RetainedQuery};
use crate::shard::{ClusterCommand, RetainedRead};
use crate::wal::Rank;
use reads::{BatchQueue, FirstRead};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Mutex, Notify};
use tokio::time::{sleep, timeout};

/// Recent writes are forgotten this often, or as soon as there are many.
const FORGET_INTERVAL: Duration = Duration::from_millis(500);
const MANY_WRITES: usize = 512;
/// How long forgetting waits for the SUBSCRIBEs that rely on a write. A slower one reads again.
const SUBSCRIBE_WAIT: Duration = Duration::from_millis(100);
/// A page of a node that joins or leaves.
const MOVE_MESSAGES: usize = 2048;
const MOVE_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct RetainedTasks {
    reads: BatchQueue<RetainedRead>,
    first_reads: BatchQueue<FirstRead>,
    /// All nodes have had the writes up to this rank. The first pages that were read since share it.
    horizon: RefCell<Arc<Rank>>,
    /// Held from a request for pages until they have been used. No write is forgotten meanwhile, so one
    /// that has made a page stale is still known.
    reading: Mutex<()>,
    has_many_writes: Notify,
}

impl Node {
    /// Forgets the writes that all nodes have had. It never returns.
    pub(super) async fn keep_forgetting_writes(self: Rc<Self>) {
        wait_for(&self.is_open).await;
        loop {
            let _ = timeout(FORGET_INTERVAL, self.retained.has_many_writes.notified()).await;
            if self.engine.shared.retained.read().count_recent_writes() > 0 {
                self.forget_writes().await;
            }
        }
    }

    /// It is called whenever a shard has routed messages.
    pub(super) fn check_recent_writes(&self) {
        let index = self.engine.shared.retained.try_read();
        if index.is_some_and(|index| index.count_recent_writes() >= MANY_WRITES) {
            self.retained.has_many_writes.notify_one();
        }
    }

    async fn forget_writes(&self) {
        // After the first round no node issues so low a timestamp, and after the second all nodes have
        // had the earlier writes.
        let timestamp = self.uplink.hybrid_clock.next(self.environment.now().wall_us);
        self.round(Round::Ping).await;
        self.round(Round::Flush).await;
        let raise = |last: &mut Arc<Rank>| Arc::new(Rank::last_at(timestamp).max(**last));
        let earlier = self.retained.horizon.replace_with(raise);
        let are_used = async {
            while Arc::strong_count(&earlier) > 1 {
                sleep(Duration::from_millis(1)).await;
            }
        };
        let _ = timeout(SUBSCRIBE_WAIT, are_used).await;
        loop {
            let _reading = self.retained.reading.lock().await;
            let nodes = self.exchange.borrow().nodes();
            let forget = |reply| ClusterCommand::ForgetWrites { timestamp, nodes, reply };
            if !self.ask(0, forget).await {
                return;
            }
        }
    }

    /// Removes those of the messages that this node brings along whose topics the cluster has.
    pub(super) async fn yield_retained(&self) {
        let mut next = Some(Vec::new());
        while let Some(from) = next.and_then(|from| self.first_own_topic(&from)) {
            let answers = self.ask_nodes(vec![page_of_all(from)], Round::Ping).await;
            let pages = answers[0].pages.iter().map(|(_, page)| page);
            next = pages.clone().filter_map(|page| page.next.clone()).min();
            let theirs = pages.flat_map(|page| &page.messages).map(|it| it.message.clone());
            let theirs = theirs.collect();
            self.ask(0, |reply| ClusterCommand::YieldRetained(theirs, reply)).await;
        }
    }

    fn first_own_topic(&self, from: &[u8]) -> Option<Vec<u8>> {
        let index = self.engine.shared.retained.read();
        Some(index.first_from(from)?.message.topic().as_bytes().to_vec())
    }

    /// Takes over the messages of a node in this process, which publishes no more.
    pub(super) async fn adopt_retained(&self, leaving: &Self) {
        // Or this node would drop them later, as copies.
        self.forget_writes().await;
        let mut next = Some(Vec::new());
        while let Some(from) = next {
            let _reading = self.retained.reading.lock().await;
            let RetainedPage { messages, next: rest } = leaving.own_page(&page_of_all(from));
            self.ask(0, |reply| ClusterCommand::AdoptRetained(messages, reply)).await;
            next = rest;
        }
    }

    fn own_page(&self, query: &RetainedQuery) -> RetainedPage {
        let index = self.engine.shared.retained.read();
        index.page(query, MOVE_MESSAGES, |held| !held.provenance.is_copy())
    }
}

fn page_of_all(from: Vec<u8>) -> RetainedQuery {
    RetainedQuery::new(None, from, MOVE_MESSAGES, MOVE_BYTES)
}
