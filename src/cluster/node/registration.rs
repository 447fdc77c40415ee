//! Keeps this node in the directory for each client id that it has a session, a claim or flapping state
//! for, and until all nodes have the will and the events of its last connection. A claim asks only registered nodes.

use super::{Members, Node};
use crate::cluster::exchange::wire::{ClientKey, ControlMessage, DirectoryUpdate};
use crate::cluster::exchange::wire::{PeerReply, PeerRequest};
use crate::model::{ClientId, Epoch, ShardId};
use crate::shard::ClusterCommand;
use ahash::HashSet;
use futures_util::future::join_all;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::rc::Rc;
use std::time::Duration;
use tokio::time::sleep;

const RELEASE_INTERVAL: Duration = Duration::from_millis(100);
const FLAPPING_INTERVAL: Duration = Duration::from_secs(10);
/// How many client ids a shard looks up for one command.
const PAGE_IDS: usize = 1024;
/// How many are checked at once. A failover can leave a million, and the heartbeats must not wait.
const ROUND_IDS: usize = 16 * PAGE_IDS;

/// The client ids that this node may have nothing of any more.
#[derive(Default)]
pub struct Releases {
    unchecked: RefCell<BTreeSet<ClientId>>,
    /// Those that are being checked, unless they have been claimed since.
    checking: RefCell<HashSet<ClientId>>,
    /// Those that stay for their flapping state alone, and are checked again later.
    flapping: RefCell<HashSet<ClientId>>,
}

impl Releases {
    pub fn add(&self, client_ids: impl IntoIterator<Item = ClientId>) {
        self.unchecked.borrow_mut().extend(client_ids);
    }

    pub fn cancel(&self, client_id: &ClientId) {
        self.checking.borrow_mut().remove(client_id);
    }
}

impl Node {
    /// Registers a claim. Returns its epoch, and the other nodes that may have the client id.
    pub(super) async fn ask_directory(&self, client_id: &ClientId) -> (Epoch, Vec<u32>) {
        let key = ClientKey::of(client_id);
        loop {
            let known = self.members.get();
            let generation = known.generation;
            let request = PeerRequest::Claim { generation, key };
            tokio::select! {
                biased;
                () = self.members.wait_until(|members| members.generation != generation) => {}
                Some(PeerReply::Claimed { epoch, holders }) =
                    self.request(known.directory_of(key), &request) => return (epoch, holders),
            }
        }
    }

    /// Registers all client ids with each part of the directory that is new. It never returns.
    pub(super) async fn keep_registered(self: Rc<Self>) {
        let mut registered = Rc::<Members>::default();
        loop {
            let known = self.members.get();
            let is_new = |(node, term): &(&u32, &u64)| {
                known.generation != registered.generation
                    || registered.terms.get(node) != Some(term)
            };
            let targets: Vec<_> =
                known.terms.iter().filter(is_new).map(|(&node, _)| node).collect();
            tokio::select! {
                biased;
                () = self.members.wait_until(|members| !Rc::ptr_eq(members, &known)) => {}
                () = self.register(&known, &targets), if !targets.is_empty() => registered = known.clone(),
            }
        }
    }

    async fn register(&self, members: &Members, targets: &[u32]) {
        for &node in targets {
            self.update_directory(node, members, DirectoryUpdate::Begin);
        }
        let send = |client_ids: Vec<ClientId>| {
            for (node, keys) in members.sort_keys(&client_ids) {
                if targets.contains(&node) {
                    self.update_directory(node, members, DirectoryUpdate::Register(keys));
                }
            }
        };
        // These first, since one may become a session behind the listing.
        send(self.claims.client_ids());
        send(self.releases.flapping.borrow().iter().cloned().collect());
        self.each_page(async |page| {
            send(page.into_iter().map(|(client_id, _)| client_id).collect());
            0
        })
        .await;
        // The sessions that have ended are not listed.
        self.flush_shards().await;
        for &node in targets {
            let nodes = members.terms.len();
            self.update_directory(node, members, DirectoryUpdate::Complete { nodes });
        }
    }

    /// Takes the client ids that this node has nothing of out of the directory. It never returns.
    pub(super) async fn keep_releasing(self: Rc<Self>) {
        loop {
            let is_behind = self.releases.unchecked.borrow().len() > ROUND_IDS;
            sleep(if is_behind { Duration::from_millis(1) } else { RELEASE_INTERVAL }).await;
            let absent = self.find_absent().await;
            if !absent.is_empty() {
                self.flush().await;
            }
            let checked = self.releases.checking.take();
            let members = self.members.get();
            for (node, keys) in members.sort_keys(absent.iter().filter(|id| checked.contains(id))) {
                self.update_directory(node, &members, DirectoryUpdate::Release(keys));
            }
        }
    }

    /// Has the client ids checked again that stay for their flapping state. It never returns.
    pub(super) async fn keep_checking_flapping(self: Rc<Self>) {
        loop {
            sleep(FLAPPING_INTERVAL).await;
            let flapping = &mut *self.releases.flapping.borrow_mut();
            flapping.shrink_to(2 * flapping.len());
            self.releases.add(flapping.iter().cloned());
        }
    }

    async fn find_absent(&self) -> Vec<ClientId> {
        let mut by_shard = BTreeMap::<ShardId, Vec<ClientId>>::new();
        let unchecked = iter::from_fn(|| self.releases.unchecked.borrow_mut().pop_first());
        // A claim adds its client id again when it ends.
        for client_id in unchecked.take(ROUND_IDS).filter(|id| !self.claims.has(id)) {
            if self.releases.checking.borrow_mut().insert(client_id.clone()) {
                by_shard.entry(self.shard_of(&client_id)).or_default().push(client_id);
            }
        }
        let pages = by_shard.iter().flat_map(|(&shard, client_ids)| {
            client_ids.chunks(PAGE_IDS).map(move |page| self.find_absent_in(shard, page))
        });
        join_all(pages).await.concat()
    }

    async fn find_absent_in(&self, shard: ShardId, page: &[ClientId]) -> Vec<ClientId> {
        let found = self.ask(shard, |reply| ClusterCommand::FindAbsent(page.to_vec(), reply)).await;
        let kept = || found.iter().filter(|(_, flaps)| *flaps).map(|(client_id, _)| client_id);
        let flapping = &mut *self.releases.flapping.borrow_mut();
        // A registration since the end of its session has left such an id out.
        let members = self.members.get();
        for (node, keys) in members.sort_keys(kept().filter(|id| !flapping.contains(id))) {
            self.update_directory(node, &members, DirectoryUpdate::Register(keys));
        }
        for client_id in page {
            flapping.remove(client_id);
        }
        flapping.extend(kept().cloned());
        found.into_iter().filter(|(_, flaps)| !flaps).map(|(client_id, _)| client_id).collect()
    }

    fn update_directory(&self, node: u32, members: &Members, update: DirectoryUpdate) {
        let generation = members.generation;
        self.exchange().send(node, &ControlMessage::Directory { generation, update });
    }
}

impl Members {
    /// Returns the node whose part of the directory has a key.
    fn directory_of(&self, key: ClientKey) -> u32 {
        let at = key.position().checked_rem(self.terms.len()).unwrap_or(0);
        self.terms.keys().nth(at).copied().unwrap_or_default()
    }

    fn sort_keys<'a>(
        &self,
        client_ids: impl IntoIterator<Item = &'a ClientId>,
    ) -> BTreeMap<u32, Vec<ClientKey>> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for key in client_ids.into_iter().map(ClientKey::of) {
            by_node.entry(self.directory_of(key)).or_default().push(key);
        }
        by_node
    }
}
