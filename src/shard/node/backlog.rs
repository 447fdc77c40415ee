//! A shared group has a backlog on each node where it has members. What cannot be served there goes
//! out again, for a member on another node.

use crate::model::{DropReason, MessageRef, StoredId};
use crate::routing::Group;
use crate::session::{Front, QueuedMessage};
use crate::shard::deliver::Outgoing;
use crate::shard::pause::Pause;
use crate::shard::{Effect, LoadFor, Shard};
use crate::topic::TopicFilter;
use std::sync::Arc;

const ENDED_GROUPS_MAX: usize = 4096;
const FORWARD_MESSAGES: usize = 2048;

impl Shard {
    /// For a group that has lost its last member here. Returns whether it has a backlog, which the
    /// cluster's thread will see to.
    pub(in crate::shard) fn leave_to_other_nodes(&mut self, group: &Arc<Group>) -> bool {
        let Some(outlet) = &self.outlet else { return false };
        let mut ended = outlet.uplink.ended_groups.lock();
        ended.truncate(ENDED_GROUPS_MAX);
        ended.push_front((group.id, group.filter.clone()));
        drop(ended);
        let has_backlog = group.with_backlog(self, |shard, backlog| {
            backlog.ended = true;
            shard.review_backlog(group, backlog);
            !backlog.queue.is_empty()
        });
        if let Some(outlet) = self.outlet.as_mut().filter(|_| has_backlog) {
            outlet.turn.orphans.push(group.clone());
        }
        has_backlog
    }

    /// For a message whose group has ended here while it was on its way.
    pub(in crate::shard) fn miss_group(&mut self, group: StoredId, message: MessageRef) {
        let found = self.outlet.as_mut().and_then(|outlet| {
            let filter =
                outlet.uplink.ended_groups.lock().iter().find(|ended| ended.0 == group)?.1.clone();
            Some((outlet, filter))
        });
        match found {
            Some((outlet, filter)) => {
                outlet.send_to_group(&mut self.accounting.wal, &filter, message)
            }
            None => self.counters.count_drops(DropReason::SessionEnded, 1),
        }
    }

    /// Sends out some of the backlog of the group with this filter. Returns whether there is more.
    pub fn forward_backlog(&mut self, filter: &str) -> bool {
        self.group_of(filter)
            .is_some_and(|group| group.has_backlog() && self.pass_some(&group, None))
    }

    pub fn has_backlog(&self, filter: &str) -> bool {
        self.group_of(filter).is_some_and(|group| group.has_backlog())
    }

    pub(super) fn group_of(&self, filter: &str) -> Option<Arc<Group>> {
        let interest = &self.shared.interest;
        interest.group(interest.group_id(TopicFilter::trusted(filter))?)
    }

    /// The same for an orphan, which ends when it is empty or no node has its group.
    pub fn forward_orphan(&mut self, group: &Arc<Group>, is_wanted: bool) -> bool {
        let has_more = is_wanted && self.pass_some(group, None);
        if !has_more {
            self.discard_group(group);
        }
        has_more
    }

    /// Moves some of a backlog to that of `heir`, or else out of this node. Returns whether there is more.
    pub(super) fn pass_some(&mut self, group: &Arc<Group>, heir: Option<&Group>) -> bool {
        group.with_backlog(self, |shard, backlog| {
            for _ in 0..FORWARD_MESSAGES {
                if !(shard.has_credit(Pause::Mailbox) && shard.has_credit(Pause::Store)) {
                    break;
                }
                if let Front::OnDisk(_) = backlog.queue.front() {
                    let load = |ids| Effect::Load(LoadFor::Group(group.clone()), ids);
                    shard.effects.extend(backlog.queue.start_load().map(load));
                    break;
                }
                let Some(QueuedMessage { entry, body: Some(body) }) =
                    backlog.queue.pop(group.id, &mut shard.accounting)
                else {
                    break;
                };
                if let Some(heir) = heir {
                    shard.push_backlog(heir, &mut Outgoing::from_body(&body, entry.stored));
                } else if let Some(outlet) = &mut shard.outlet {
                    outlet.send_to_group(&mut shard.accounting.wal, &group.filter, body.view());
                }
                shard.accounting.wal.boundary();
            }
            shard.review_backlog(group, backlog);
            !backlog.queue.is_empty()
        })
    }
}
