//! Asks all nodes for retained messages, one batch of queries at a time. That bounds the work and the
//! memory that subscribers can cause, and those who want the same page share it.

use crate::cluster::exchange::wire::{PeerReply, PeerRequest};
use crate::cluster::node::Node;
use crate::cluster::node::rounds::Round;
use crate::routing::{RetainedMessage, RetainedPage, RetainedQuery};
use crate::shard::{ClusterCommand, FirstPages, NodePages, RetainedRead, RetainedReader};
use futures_util::future::join_all;
use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use tokio::sync::{Notify, oneshot};
use tokio::task::yield_now;

const BATCH_READS: usize = 128;
const BATCH_FILTERS: usize = 2048;
/// What a node does for one batch, in equal shares for its queries.
const BATCH_STEPS: usize = 32_768;
const BATCH_BYTES: usize = 1 << 20;
/// Enough to finish with a filter that has no wildcard.
const QUERY_STEPS_MIN: usize = 8;

pub(super) struct BatchQueue<T> {
    waiting: RefCell<VecDeque<T>>,
    has_more: Notify,
}

/// The filters of one SUBSCRIBE.
pub(super) struct FirstRead {
    filters: Vec<Arc<str>>,
    answer: oneshot::Sender<FirstPages>,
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
            let (queries, places) = distinct_queries(&reads);
            let answers = self.ask_nodes(queries, Round::PingPresent).await;
            // The writes that those nodes had sent before are in the index then.
            self.catch_up().await;

            let nodes = self.exchange.borrow().nodes();
            let mut by_shard = BTreeMap::<_, Vec<_>>::new();
            for (RetainedRead { query, reader }, at) in reads.into_iter().zip(places) {
                let index = &self.engine.shared.retained;
                match reader {
                    RetainedReader::Replay { shard, key, mut scope } => {
                        // If a node that was missed has left, any other may have its messages now.
                        if scope.only_nodes.iter().any(|node| !nodes.contains(node)) {
                            scope.only_nodes.clear();
                        }
                        let page =
                            answers[at].merge(&index.read(), &query, usize::MAX, Some(&scope));
                        by_shard.entry(shard).or_default().push((key, page));
                    }
                    RetainedReader::Admin(reply) => {
                        reply.send(answers[at].merge(&index.read(), &query, usize::MAX, None))
                    }
                }
                yield_now().await;
            }
            // It waits, so that pages come no faster than what is sent of them is logged.
            let hand_over =
                |(shard, pages)| self.ask(shard, |reply| ClusterCommand::ReplayPages(pages, reply));
            join_all(by_shard.into_iter().map(hand_over)).await;
        }
    }

    /// Reads from the other nodes the first retained messages for the filters of a SUBSCRIBE.
    pub(in crate::cluster::node) async fn read_first_pages(
        &self,
        filters: Vec<Arc<str>>,
    ) -> FirstPages {
        if filters.is_empty() {
            return FirstPages::default();
        }
        let (answer, answered) = oneshot::channel();
        self.retained.first_reads.push(FirstRead { filters, answer });
        answered.await.unwrap_or_default()
    }

    /// Answers those reads. It never returns.
    pub(in crate::cluster::node) async fn serve_first_reads(self: Rc<Self>) {
        loop {
            let reads = self.retained.first_reads.take(BATCH_FILTERS, |it| it.filters.len()).await;
            let horizon = self.retained.horizon.borrow().clone();
            let queries = reads.iter().flat_map(|FirstRead { filters, .. }| {
                filters.iter().map(|filter| FirstPages::query(filter.clone(), filters.len()))
            });
            let answers =
                &mut self.ask_nodes(queries.collect(), Round::PingPresent).await.into_iter();
            for FirstRead { filters, answer } in reads {
                let by_filter = filters.into_iter().zip(&mut *answers).collect();
                let _ = answer.send(FirstPages { by_filter, horizon: horizon.clone() });
            }
        }
    }

    /// Sends queries to the other nodes that take part in this kind of round, and returns the answers
    /// for each. A node is asked for twice its even share of a page.
    pub(super) async fn ask_nodes(
        &self,
        mut queries: Vec<RetainedQuery>,
        kind: Round,
    ) -> Vec<NodePages> {
        let count = queries.len();
        let parts = self.exchange.borrow().nodes().len().max(2);
        for query in &mut queries {
            query.bytes = (2 * query.bytes / parts).min(BATCH_BYTES / count).max(1);
        }
        let request = &PeerRequest::Retained(queries);
        let replies = loop {
            let nodes = self.exchange.borrow().nodes();
            let others = nodes.iter().filter(|&&node| node != self.id);
            let ask = async |&node: &u32| (node, self.request_in(kind, node, request).await);
            let replies = join_all(others.map(ask)).await;
            // A node that has left has handed its messages to one that may have answered before.
            if self.exchange.borrow().nodes() == nodes {
                break replies;
            }
        };
        let mut answers: Vec<_> = (0..count).map(|_| NodePages::default()).collect();
        for (node, reply) in replies {
            let Some(PeerReply::Retained(pages)) = reply else {
                answers.iter_mut().for_each(|answer| answer.missed_nodes.push(node));
                continue;
            };
            for (answer, page) in answers.iter_mut().zip(pages) {
                if !page.messages.is_empty() || page.next.is_some() {
                    answer.pages.push((node, page));
                }
            }
        }
        answers
    }

    /// Answers another node's queries, with the messages that this node holds.
    pub(in crate::cluster::node) fn answer_retained(
        &self,
        queries: &[RetainedQuery],
    ) -> Vec<RetainedPage> {
        let share_steps = (BATCH_STEPS / queries.len().max(1)).max(QUERY_STEPS_MIN);
        let mut large_bytes = 0;
        let answer = |query: &RetainedQuery| {
            let index = self.engine.shared.retained.read();
            // For what this node has brought along, the cluster may have other messages.
            let is_own = |held: &RetainedMessage| {
                !held.provenance.is_copy()
                    && (self.has_merged_retained.get() || index.is_recent(held.message.topic()))
            };
            let mut page = index.page(query, share_steps, is_own);
            // A page can end with a message above its size. Past the limit, that waits for another batch.
            let last_bytes = page.messages.last().map_or(0, |held| held.message.bytes().len());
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
fn distinct_queries(reads: &[RetainedRead]) -> (Vec<RetainedQuery>, Vec<usize>) {
    let mut distinct = Vec::new();
    let mut places = Vec::new();
    for RetainedRead { query, .. } in reads {
        let at = distinct.iter().position(|other| other == query).unwrap_or(distinct.len());
        distinct.extend((at == distinct.len()).then(|| query.clone()));
        places.push(at);
    }
    (distinct, places)
}
