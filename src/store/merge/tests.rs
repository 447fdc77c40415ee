//! What happens between two cuts, which a test of whole nodes cannot bring about.

use super::{NodeLog, merge};
use crate::codec::{QoS, SubscriptionOptions};
use crate::model::{Claim, Epoch, MessageRef, StoredId};
use crate::store::{Folder, StoreSettings, Writer, recover};
use crate::topic::{TopicFilter, TopicName};
use crate::wal::{LogWriter, Rank, Record, Recovered, RoutingInfo};
use std::sync::Arc;
use tempfile::TempDir;

struct TestNode {
    number: u32,
    folder: TempDir,
    writer: Writer,
    first_cut: Vec<(String, u64)>,
}

fn id(lane: u64, counter: u64) -> StoredId {
    StoredId::new(lane, counter).unwrap()
}

fn open(folder: &TempDir) -> (Recovered, Writer) {
    recover(Arc::new(Folder::open(folder.path()).unwrap()), &StoreSettings::default()).unwrap()
}

impl TestNode {
    fn new(number: u32) -> Self {
        let folder = TempDir::new().unwrap();
        Self { number, writer: open(&folder).1, folder, first_cut: Vec::new() }
    }

    fn log<'a>(&mut self, records: impl IntoIterator<Item = Record<'a>>) {
        let mut wal = LogWriter::new(Some(self.writer.write_queue.clone()), 0, 0);
        for record in records {
            wal.record(record);
        }
        wal.submit();
        assert!(self.writer.write().unwrap());
    }

    fn session(&mut self, counter: u64, client_id: &str, claim: Claim, filter: &str) {
        let session = id(0, counter);
        let options = SubscriptionOptions { qos: QoS::AtLeastOnce, ..Default::default() };
        self.log([
            Record::Session {
                id: session,
                client_id,
                expiry_s: 9,
                owner: None,
                application: false,
            },
            Record::Claimed { session, epoch: claim.into() },
            Record::Subscribe { session, filter: TopicFilter::trusted(filter), options, since: 0 },
        ]);
    }

    fn publish(&mut self, counter: u64, payload: &str) {
        let body = MessageRef::new(TopicName::trusted(b"t"), payload.as_bytes(), QoS::AtLeastOnce);
        let body = MessageRef { retain: true, ..body };
        let routing = Some(RoutingInfo { source: None, version: counter });
        self.log([Record::Message { id: id(2048, counter), routing, retained: false, body }]);
    }

    fn cut(&mut self) {
        self.first_cut = self.writer.disk.list().unwrap();
    }
}

fn merged<const N: usize>(nodes: [TestNode; N]) -> Recovered {
    let mut folders = Vec::new();
    let logs = nodes.map(|TestNode { number, folder, writer, first_cut }| {
        drop(writer);
        let disk = Box::new(Folder::open(folder.path()).unwrap());
        folders.push(folder);
        NodeLog { name: number.to_string(), number, has_merged_retained: true, disk, first_cut }
    });
    let target = TempDir::new().unwrap();
    merge(logs.into(), &Folder::open(target.path()).unwrap(), &[]).unwrap();
    open(&target).0
}

#[test]
fn a_session_that_moves_between_the_cuts_is_kept_once() {
    let [mut a, mut b] = [1, 2].map(TestNode::new);
    for (counter, name) in (1..).zip(["deleted", "leaving", "half-copied", "moved"]) {
        a.session(counter, name, Claim::At(Epoch(10)), "old");
    }
    a.log([Record::End { owner: id(0, 1) }]);
    a.cut();
    b.cut();
    b.session(1, "half-copied", Claim::Importing, "new");
    b.session(2, "moved", Claim::At(Epoch(11)), "new");
    b.session(3, "leaving", Claim::Outdated, "new");
    a.log([2, 3, 4].map(|counter| Record::End { owner: id(0, counter) }));

    let log = merged([a, b]);
    let kept =
        log.sessions.iter().map(|(_, it)| (it.client_id.as_str(), &*it.subscriptions[0].filter));
    let expected = [("half-copied", "old"), ("leaving", "old"), ("moved", "new")];
    assert_eq!(kept.collect::<Vec<_>>(), expected);
    assert_eq!(log.epoch_ceiling, Epoch(11));
}

#[test]
fn a_message_that_is_settled_between_the_cuts_is_due_to_those_that_have_not_logged_it() {
    let [mut a, mut b, mut c] = [1, 2, 3].map(TestNode::new);
    a.session(1, "behind", Claim::At(Epoch(10)), "t");
    b.session(1, "ahead", Claim::At(Epoch(10)), "t");
    for (counter, payload) in (1..).zip(["settled", "second", "third"]) {
        c.publish(counter, payload);
    }
    c.log([Record::Settled { up_to: id(2048, 1) }]);
    b.log([Record::Heard { node: 3, up_to: id(2048, 2) }]);
    for node in [&mut a, &mut b, &mut c] {
        node.cut();
    }
    c.log([Record::Settled { up_to: id(2048, 3) }]);

    let log = merged([a, b, c]);
    let due_to = |client_id: &str| {
        let (session, _) =
            log.sessions.iter().find(|it| it.1.client_id.as_str() == client_id).unwrap();
        let is_due = |id: &StoredId| log.routed_up_to.get(&(id.lane(), *session)) < Some(id);
        let due = log.unsettled.iter().map(|message| message.id).filter(is_due);
        due.map(|id| log.bodies[&id].view().payload).collect::<Vec<_>>()
    };
    assert_eq!(due_to("behind"), [&b"second"[..], b"third"]);
    assert_eq!(due_to("ahead"), [b"third"]);
    assert_eq!(log.retained[0].1.view().payload, b"third");
}

#[test]
fn a_retained_message_that_changes_nodes_between_the_cuts_is_kept() {
    let [mut a, b] = [1, 2].map(TestNode::new);
    let [moved, removed] = [&b"moved"[..], b"removed"].map(TopicName::trusted);
    let retain = |counter, topic, payload: &'static str| {
        let body = MessageRef::new(topic, payload.as_bytes(), QoS::AtLeastOnce);
        Record::Message { id: id(0, counter), routing: None, retained: true, body }
    };
    a.log([retain(1, moved, "old"), retain(2, removed, "old")]);
    a.cut();
    // The other node writes both topics after its second cut.
    let stamp = Rank::new(7, b.number).0;
    a.log([Record::Stamp { topic: moved, stamp }, retain(3, moved, "new")]);
    a.log([Record::Stamp { topic: removed, stamp }, Record::Unretain { topic: removed }]);
    a.log([Record::Horizon { stamp }, Record::Unretain { topic: moved }]);

    let log = merged([a, b]);
    let kept: Vec<_> = log.retained.iter().map(|(_, it)| (it.topic(), it.view().payload)).collect();
    assert_eq!(kept, [(moved, &b"new"[..])]);
}
