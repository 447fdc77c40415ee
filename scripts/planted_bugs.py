#!/usr/bin/env python3
"""Plants one ordering or durability bug at a time in a copy of the source, and checks that the
simulator catches it. Exits 1 if one goes unnoticed, or if the source no longer has its line.
Arguments pick the bugs whose names have those words."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "target" / "planted"
NOT_CAUGHT = "NOT CAUGHT"


class Bug(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str


BUGS = [
    Bug(
        "the earlier of two CONNECTs may win",
        "shard/steps/connect.rs",
        "return Err(EndReason::Superseded.into());",
        "",
    ),
    Bug(
        "a will waits for a later turn",
        "shard/steps/disconnect.rs",
        "if self.sessions.schedule_will(&mut self.cx, session, reason) {",
        "if self.sessions.schedule_will(&mut self.cx, session, reason) && false {",
    ),
    Bug(
        "a message overtakes the queue",
        "shard/sessions/deliver.rs",
        "(is_first_in_line && ",
        "((is_first_in_line || qos == QoS::AtMostOnce) && ",
    ),
    Bug(
        "a replay does not wait for retained writes under way",
        "shard/router/barriers.rs",
        "cx.shared.shards() > 1",
        "false",
    ),
    Bug(
        "a cached route outlives a SUBSCRIBE",
        "routing/cache.rs",
        "if !interest.is_current(&mut entry.version) {",
        "if !entry.route.is_empty() && !interest.is_current(&mut entry.version) {",
    ),
    Bug(
        "a message is settled before other shards have logged it",
        "shard/links.rs",
        "marks.extend(batch.unsettled.then_some((to, link.sent)));",
        "",
    ),
    Bug(
        "recovery routes a message to those who had it",
        "shard/steps/recovery.rs",
        ".is_none_or(|&up_to| up_to < id)",
        ".is_none_or(|_| true)",
    ),
    Bug(
        "a QoS 2 packet id is not logged",
        "shard/router/dispatch.rs",
        "cx.accounting.wal.record(Record::Accepted { session, id });",
        "",
    ),
    Bug(
        "a client is called silent while its bytes wait unread",
        "shard/steps/timers.rs",
        "if has_input {",
        "if false && has_input {",
    ),
    Bug(
        "what is read after a stall counts as heard before it",
        "shard/connections/deadlines.rs",
        "turns.insert(began_ms, began_ms + length_ms);",
        "",
    ),
    Bug(
        "a full queue drops what has been acknowledged",
        "session/queue/overflow.rs",
        "limits.overflow != Overflow::Reject\n            && ",
        "",
    ),
    Bug(
        "a full queue has nobody refused",
        "shard/refusal/mod.rs",
        "return Some(NoRoom::Queue);",
        "",
    ),
    Bug(
        "a refused message is published all the same",
        "shard/steps/publish.rs",
        "return Some(Ok(None));\n        }\n        let pause",
        "self.router.publish_own(cx, connections, sessions, out.message);\n"
        "return Some(Ok(None));\n}\nlet pause",
    ),
    Bug(
        "QoS 0 overtakes a message that waits for room",
        "shard/steps/publish.rs",
        "Some(why) => why,",
        "Some(why) if header.id.is_some() => why,\n Some(_) => return None,",
    ),
    Bug(
        "the log outgrows its disk budget",
        "shard/context/room.rs",
        "self.accounting.wal.has_room_for(message.encoded_bytes())",
        "(message.retain || true)",
    ),
    Bug(
        "a clean session past its limit is sent a gap",
        "session/settings.rs",
        "            overflow,\n",
        "            overflow: share_bytes.map_or(Overflow::DropOldest, |_| overflow),\n",
    ),
    Bug(
        "the expiry of one message takes a live one out of the log",
        "session/queue/overflow.rs",
        "Record::Expired { owner, now_ms, count: logged }",
        "Record::Expired { owner, now_ms: u64::MAX >> 17, count: logged + 8 }",
    ),
    Bug(
        "a member is given what it may not read",
        "shard/router/local_group.rs",
        "if is_restricted && !self.can_take(connections, sessions, member, message) {",
        "if false && is_restricted {",
    ),
    Bug(
        "a clean member takes a group's messages with it in a crash",
        "shard/router/local_group.rs",
        "let held = out.stored.filter(|_| is_held);",
        "let held = None;",
    ),
    Bug(
        "a retained replay ends at a restart",
        "shard/steps/recovery.rs",
        "for replay in stored.replays {",
        "for replay in stored.replays.into_iter().take(0) {",
    ),
    Bug(
        "a step of the clock passes for time",
        "shard/context/clock.rs",
        "skew_ms.abs_diff(self.skew_ms) > STEP_MS",
        "skew_ms.abs_diff(self.skew_ms) > STEP_MS << 30",
    ),
    Bug(
        "a subscription stays suspended after its rules are mended",
        "shard/sessions/permissions.rs",
        "mem::replace(&mut member.is_suspended, is_forbidden);",
        "member.is_suspended;\n        member.is_suspended |= is_forbidden;",
    ),
    Bug(
        "a forbidden QoS 2 message leaves its id with the client",
        "shard/sessions/resend.rs",
        "is_some_and(|it| it.entry.qos == QoS::ExactlyOnce) {",
        "is_some_and(|_| false) {",
    ),
    Bug(
        "a clean session hears of a connection before that is synced",
        "shard/sessions/deliver.rs",
        "Origin::Presence => cx.gathered_sync_point(),",
        "Origin::Presence if self[client.session].is_durable() => cx.gathered_sync_point(),",
    ),
    Bug(
        "in a cluster, QoS 1 is acknowledged before other nodes have it",
        "shard/cluster/held_acks.rs",
        "held.map_or(self.store_synced, |held| held.min(self.store_synced))",
        "held.map_or(self.store_synced, |_| self.store_synced)",
    ),
    Bug(
        "in a cluster, a new term uses the ids of unlogged messages again",
        "shard/cluster/held_acks.rs",
        "Record::Ceiling { epoch: Epoch::default(), counter, version: 0 }",
        "Record::Ceiling { epoch: Epoch::default(), counter: 0, version: 0 }",
    ),
    Bug(
        "in a cluster, the directory answers before all nodes have registered",
        "cluster/node/directory.rs",
        "self.nodes == Some(registered())",
        "self.nodes <= Some(registered() + 9)",
    ),
    Bug(
        "in a cluster, a takeover does not wait for the will to reach all nodes",
        "cluster/node/requests.rs",
        "self.flush().await;\n        Ok(held)",
        "Ok(held)",
    ),
    Bug(
        "in a cluster, a claim does not wait for an earlier one",
        "cluster/node/claim.rs",
        "ClaimProgress::At(own) => own > epoch,",
        "ClaimProgress::At(own) => own != epoch,",
    ),
    Bug(
        "CONNACK goes out before its will is synced",
        "shard/steps/takeover.rs",
        "if has_will && !is_durable {",
        "if false {",
    ),
    Bug(
        "a session keeps its timer when its client is back",
        "shard/sessions/lifecycle.rs",
        "self.set_timer(cx, key, Deadline::NEVER);\n        self.change(",
        "self.change(",
    ),
]


def try_bug(copy: Path, bug: Bug) -> tuple[bool, str]:
    path = copy / "src" / bug.file
    source = path.read_text()
    if source.count(bug.right) != 1:
        return False, f"src/{bug.file} does not have its line exactly once"
    path.write_text(source.replace(bug.right, bug.wrong))
    try:
        return simulate(copy)
    finally:
        path.write_text(source)


def simulate(copy: Path) -> tuple[bool, str]:
    """Runs the simulator up to its first violation."""
    output = ""
    with subprocess.Popen(
        ["cargo", "test", "-q", "--test", "integration", "::invariants_hold", "--", "--nocapture"],
        cwd=copy,
        env={
            **os.environ,
            "CARGO_TARGET_DIR": str(BUILD),
            "RUST_BACKTRACE": "0",
            "RUST_TEST_THREADS": "5",
        },
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as cargo:
        for line in cargo.stdout or ():
            if found := re.search(r"violation.*|assertion .* failed.*", line):
                os.killpg(cargo.pid, signal.SIGKILL)
                return True, found[0][:100]
            output += line
    return False, NOT_CAUGHT if cargo.returncode == 0 else output[-2000:]


def main() -> int:
    bugs = [bug for bug in BUGS if all(word in bug.name for word in sys.argv[1:])]
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch) / "batonmq"
        ignore = shutil.ignore_patterns("target", ".git")
        shutil.copytree(ROOT, copy, ignore=ignore, copy_function=shutil.copy)
        if (clean := simulate(copy)) != (False, NOT_CAUGHT):
            print(f"the simulator fails without a bug: {clean[1]}")
            return 1
        missed = 0
        for bug in bugs:
            caught, detail = try_bug(copy, bug)
            missed += not caught
            print(f"{bug.name}: {detail}", flush=True)
    print(f"{len(bugs) - missed} of {len(bugs)} caught")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
