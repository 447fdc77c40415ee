//! When a group gets a member here, other nodes may have older messages for it. Until those have come,
//! new ones wait in a pen, so that the member sees them in order.
//!
//! A pen is a second group of the same filter, without members. Recovery treats it as any such group.

use crate::routing::Group;
use crate::shard::Shard;
use crate::shard::deliver::Outgoing;
use crate::wal::Record;
use std::sync::Arc;

#[derive(Default)]
pub struct Pen {
    /// Made for the first message.
    group: Option<Arc<Group>>,
    holds: usize,
}

/// These are for the first shard.
impl Shard {
    pub fn hold_pen(&mut self, filter: Arc<str>) {
        self.inlet.pens.entry(filter).or_default().holds += 1;
    }

    pub fn release_pen(&mut self, filter: &str) {
        self.inlet.pens.get_mut(filter).into_iter().for_each(|pen| pen.holds -= 1);
    }

    /// Lets some messages out of a pen that nothing holds. Returns whether there are more.
    pub fn empty_pen(&mut self, filter: &str) -> bool {
        let Some(pen) = self.inlet.pens.get(filter).filter(|pen| pen.holds == 0) else {
            return false;
        };
        if let Some(group) = pen.group.clone() {
            if self.pass_some(&group, self.group_of(filter).as_deref()) {
                return true;
            }
            self.discard_group(&group);
        }
        self.inlet.pens.remove(filter);
        false
    }

    pub(super) fn put_in_pen(&mut self, group: &Group, out: &mut Outgoing) {
        let class = group.with_backlog(self, |_, backlog| backlog.class);
        let (wal, Some(pen)) = (&mut self.accounting.wal, self.inlet.pens.get_mut(&group.filter))
        else {
            return;
        };
        let pen = pen
            .group
            .get_or_insert_with(|| Arc::new(Group::new(wal.new_id(), group.filter.clone())))
            .clone();
        pen.make_durable(wal);
        pen.with_backlog(self, |_, backlog| backlog.class = class);
        if let Some(message) = out.stored.filter(|_| out.routed) {
            self.accounting.wal.record(Record::Served { message, group: group.id });
        }
        self.queue_for_group(&pen, out, false);
    }
}
