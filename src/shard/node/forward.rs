//! A shared group has a backlog on each node where it has members. What cannot be delivered there goes
//! out again, for a member on another node.

use crate::routing::Group;
use crate::session::{Front, QueuedMessage};
use crate::shard::cluster::Forwarded;
use crate::shard::context::Context;
use crate::shard::outgoing::Outgoing;
use crate::shard::router::Groups;
use crate::shard::sessions::Sessions;
use crate::topic::TopicFilter;
use std::sync::Arc;

const FORWARD_MESSAGES: usize = 2048;

pub fn group_of(cx: &Context, filter: &str) -> Option<Arc<Group>> {
    let interest = &cx.shared.interest;
    interest.group(interest.group_id(TopicFilter::trusted(filter))?)
}

/// Sends out some of the backlogs of the groups with the filters in `idle`, and of `orphans`. An orphan
/// ends when it is empty, or when its flag says that no node has its group.
pub fn forward_backlogs(
    cx: &mut Context,
    sessions: &mut Sessions,
    groups: &mut Groups,
    idle: &[Arc<str>],
    orphans: &[(bool, Arc<Group>)],
) -> Forwarded {
    let mut forwarded = Forwarded { has_more: false, ended: Vec::new() };
    for filter in idle {
        if let Some(group) = group_of(cx, filter).filter(|group| group.has_backlog()) {
            forwarded.has_more |= move_backlog(cx, sessions, groups, &group, None);
        }
    }
    for (is_wanted, group) in orphans {
        if !(*is_wanted && move_backlog(cx, sessions, groups, group, None)) {
            groups.discard(cx, group);
            forwarded.ended.push(group.id);
        }
    }
    forwarded
}

/// Moves some of a backlog to that of `target`, or else out of this node. Returns whether there is more.
pub(super) fn move_backlog(
    cx: &mut Context,
    sessions: &mut Sessions,
    groups: &mut Groups,
    group: &Arc<Group>,
    target: Option<&Group>,
) -> bool {
    group.with_backlog(cx, |cx, backlog| {
        for _ in 0..FORWARD_MESSAGES {
            if !(cx.has_link_credit() && cx.has_store_credit()) {
                break;
            }
            if let Front::OnDisk(_) = backlog.queue.front() {
                Groups::load_front(cx, group, backlog);
                break;
            }
            let Some(QueuedMessage { entry, body: Some(body) }) =
                backlog.queue.pop(group.id, &mut cx.accounting)
            else {
                break;
            };
            match target {
                Some(target) => groups.push_backlog(
                    cx,
                    sessions,
                    target,
                    &mut Outgoing::from_body(&body, entry.stored),
                ),
                None => {
                    cx.cluster.send_to_group(&group.filter, body.view(), &mut cx.accounting.wal)
                }
            }
            cx.accounting.wal.boundary();
        }
        groups.check_backlog(cx, group, backlog);
        !backlog.queue.is_empty()
    })
}
