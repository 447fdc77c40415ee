//! Asks all nodes for retained messages, one batch of queries at a time. That bounds the work and the
//! memory that subscribers can cause, and those who want the same page share it.

use super::merge::{self, NodePages};
use crate::cluster::exchange::wire::{PeerReply, PeerRequest};
use crate::cluster::node::Node;
use crate::cluster::node::rounds::Round;
use crate::routing::{RetainedMessage, RetainedPage, RetainedQuery};
use crate::shard::{ClusterCommand, NodeList, RetainedProbe, RetainedRead, RetainedReader};
use futures_util::future::join_all;
use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use tokio::sync::{Notify, oneshot};
use tokio::task::yield_now;

const BATCH_READS: usize = 128;
const BATCH_PROBES: usize = 2048;
/// What a node does for one batch, in equal shares for its queries.
const BATCH_STEPS: usize = 32_768;
const BATCH_BYTES: usize = 1 << 20;
/// A node's part of a page is at least this large.
const PART_BYTES_MIN: usize = 4096;

pub(super) struct BatchQueue<T> {
    waiting: RefCell<VecDeque<T>>,
    has_more: Notify,
}

/// The filters of one SUBSCRIBE.
pub(super) struct Probe {
    filters: Vec<Arc<str>>,
    answer: oneshot::Sender<RetainedProbe>,
}

/// What the other nodes have answered to some queries.
pub(super) struct Answers {
    /// By node, a page for each query.
    pub pages: Vec<(u32, Vec<RetainedPage>)>,
    pub missed_nodes: NodeList,
}

impl<T> Default for BatchQueue<T> {
    fn default() -> Self {
        Self { waiting: RefCell::default(), has_more: Notify::new() }
    }
}

impl<T> BatchQueue<T> {
    fn push(&self, item: T) {
        self.waiting.borrow_mut().push_back(item);
        self.has_more.notify_one();
    }

    /// Waits for items, and takes the first ones until they have a total weight.
    async fn take(&self, most: usize, weight: impl Fn(&T) -> usize) -> Vec<T> {
        while self.waiting.borrow().is_empty() {
            self.has_more.notified().await;
        }
        // The other tasks that are ready may join.
        yield_now().await;
        let waiting = &mut *self.waiting.borrow_mut();
        let mut batch = Vec::new();
        let mut total = 0;
        while total < most
            && let Some(item) = waiting.pop_front()
        {
            total += weight(&item);
            batch.push(item);
        }
        waiting.shrink_to(4 * waiting.len() + most);
        batch
    }
}

impl Node {
    pub(in crate::cluster::node) fn queue_retained_read(self: &Rc<Self>, read: RetainedRead) {
        if let RetainedReader::Replay { .. } = read.reader {
            return self.retained.reads.push(read);
        }
        self.spawn(|node| async move {
            // The caller may have just published, at QoS 0.
            node.request(node.id, &PeerRequest::Ping).await;
            node.retained.reads.push(read);
        });
    }

    /// Answers the reads of shards and of the admin API. It never returns.
    pub(in crate::cluster::node) async fn serve_retained_reads(self: Rc<Self>) {
        self.is_linked.wait().await;
        loop {
            let reads = self.retained.reads.take(BATCH_READS, |_| 1).await;
            let _reading = self.retained.reading.lock().await;
            let nodes = self.exchange.borrow().nodes();
            let (queries, places) = distinct_queries(&reads, nodes.len());
            let answers = self.ask_nodes(&queries, Round::PingPresent).await;
            // The writes that those nodes had sent before are in the index then.
            self.catch_up().await;

            let mut by_shard = BTreeMap::<_, Vec<_>>::new();
            for (read, at) in reads.into_iter().zip(places) {
                let pages = NodePages { own_node: self.id, nodes: &nodes, answers: &answers, at };
                let merge = |scope| {
                    merge::merge(&self.engine.shared.retained.read(), &read.query, scope, &pages)
                };
                match read.reader {
                    RetainedReader::Replay { shard, key, scope } => {
                        by_shard.entry(shard).or_default().push((key, merge(Some(scope))))
                    }
                    RetainedReader::Admin(reply) => reply.send(merge(None)),
                }
                yield_now().await;
            }
            // It waits, so that pages come no faster than what is sent of them is logged.
            let hand_over =
                |(shard, pages)| self.ask(shard, |reply| ClusterCommand::ReplayPages(pages, reply));
            join_all(by_shard.into_iter().map(hand_over)).await;
        }
    }

    /// Finds which of these filters match no retained message on any other node.
    pub(in crate::cluster::node) async fn probe_retained(
        &self,
        filters: Vec<Arc<str>>,
    ) -> RetainedProbe {
        if filters.is_empty() {
            return RetainedProbe::default();
        }
        let (answer, answered) = oneshot::channel();
        self.retained.probes.push(Probe { filters, answer });
        answered.await.unwrap_or_default()
    }

    /// Answers the probes. It never returns.
    pub(in crate::cluster::node) async fn serve_retained_probes(self: Rc<Self>) {
        loop {
            let probes = self.retained.probes.take(BATCH_PROBES, |it| it.filters.len()).await;
            let forgotten_writes = self.engine.shared.retained.read().forgotten_writes();
            let filters = probes.iter().flat_map(|probe| probe.filters.iter().cloned());
            let queries: Vec<_> = filters.map(RetainedQuery::probe).collect();
            let Answers { pages, missed_nodes } =
                self.ask_nodes(&queries, Round::PingPresent).await;
            let mut is_unmatched = (0..).map(|at| {
                missed_nodes.is_empty() && pages.iter().all(|(_, pages)| pages[at].next.is_none())
            });
            for Probe { filters, answer } in probes {
                let unmatched = filters.into_iter().filter(|_| is_unmatched.next() == Some(true));
                let _ =
                    answer.send(RetainedProbe { unmatched: unmatched.collect(), forgotten_writes });
            }
        }
    }

    /// Sends queries to the other nodes that take part in this kind of round.
    pub(super) async fn ask_nodes(&self, queries: &[RetainedQuery], kind: Round) -> Answers {
        let request = &PeerRequest::Retained(queries.to_vec());
        loop {
            let nodes = self.exchange.borrow().nodes();
            let others = nodes.iter().filter(|&&node| node != self.id);
            let ask = async |&node: &u32| (node, self.request_in(kind, node, request).await);
            let mut answers = Answers { pages: Vec::new(), missed_nodes: NodeList::new() };
            for (node, reply) in join_all(others.map(ask)).await {
                match reply {
                    Some(PeerReply::Retained(pages)) if pages.len() == queries.len() => {
                        answers.pages.push((node, pages))
                    }
                    _ => answers.missed_nodes.push(node),
                }
            }
            // A node that has left has handed its messages to one that may have answered before.
            if self.exchange.borrow().nodes() == nodes {
                return answers;
            }
        }
    }

    /// Answers another node's queries, with the messages that this node holds.
    pub(in crate::cluster::node) fn answer_retained(
        &self,
        queries: &[RetainedQuery],
    ) -> Vec<RetainedPage> {
        let share_steps = (BATCH_STEPS / queries.len().max(1)).max(1);
        let mut large_bytes = 0;
        let answer = |query: &RetainedQuery| {
            let index = self.engine.shared.retained.read();
            // For what this node has brought along, the cluster may have other messages.
            let is_own = |held: &RetainedMessage| {
                !held.provenance.is_copy()
                    && (self.has_merged_retained.get() || index.is_recent(held.message.topic()))
            };
            let mut page = index.page(query, share_steps, is_own);
            // A page can end with a message of any size. Past the limit, that waits for the next batch.
            let size_of = |held: &RetainedMessage| held.message.bytes().len();
            let last_bytes = page.messages.last().map_or(0, size_of);
            if last_bytes > query.bytes && large_bytes > BATCH_BYTES {
                page.next = page.messages.pop().map(|it| it.message.topic().as_bytes().to_vec());
            } else if last_bytes > query.bytes {
                large_bytes += last_bytes;
            }
            page
        };
        queries.iter().map(answer).collect()
    }
}

/// Returns the queries to send for these reads, and each read's place among them.
fn distinct_queries(reads: &[RetainedRead], nodes: usize) -> (Vec<RetainedQuery>, Vec<usize>) {
    let mut distinct = Vec::<&RetainedQuery>::new();
    let mut places = Vec::new();
    for RetainedRead { query, .. } in reads {
        let at = distinct.iter().position(|other| *other == query).unwrap_or(distinct.len());
        distinct.extend((at == distinct.len()).then_some(query));
        places.push(at);
    }
    let part_for_one_node = |query: &&RetainedQuery| {
        let even_bytes = (2 * query.bytes / nodes.max(1)).min(BATCH_BYTES / distinct.len());
        RetainedQuery { bytes: query.bytes.min(even_bytes.max(PART_BYTES_MIN)), ..(*query).clone() }
    };
    (distinct.iter().map(part_for_one_node).collect(), places)
}
