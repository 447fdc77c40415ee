#!/usr/bin/env python3
"""Plants one ordering or durability bug at a time in a copy of the source, and checks that the
simulator catches it. Exits 1 if one goes unnoticed, or if the source no longer has its line."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "target" / "planted"


class Bug(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str


BUGS = [
    Bug(
        "the earlier of two CONNECTs may win",
        "shard/takeover.rs",
        "return Err(EndReason::Superseded);",
        "",
    ),
    Bug(
        "a will waits for a later turn",
        "shard/will.rs",
        "_ if delay_ms == 0 => self.publish_will(session),",
        "",
    ),
    Bug(
        "a message overtakes the queue",
        "shard/deliver.rs",
        "(first_in_line && ",
        "((first_in_line || qos == QoS::AtMostOnce) && ",
    ),
    Bug(
        "a replay does not wait for retained writes under way",
        "shard/replay.rs",
        "self.commons.shards() > 1",
        "false",
    ),
    Bug(
        "a cached route outlives a SUBSCRIBE",
        "routing/cache.rs",
        "if !interest.is_current(&mut entry.stamp) {",
        "if !entry.route.is_empty() && !interest.is_current(&mut entry.stamp) {",
    ),
    Bug(
        "a message is settled before other shards have logged it",
        "shard/links.rs",
        "marks.extend(batch.unsettled.then_some((to, link.sent)));",
        "",
    ),
    Bug(
        "recovery routes a message to those who had it",
        "shard/restore.rs",
        ".is_none_or(|up_to| up_to < id)",
        ".is_none_or(|_| true)",
    ),
    Bug(
        "a QoS 2 packet id is not logged",
        "shard/publish.rs",
        "journal.record(Record::Accepted { session, id });",
        "",
    ),
    Bug(
        "a client is called silent while its bytes wait unread",
        "shard/silence.rs",
        "if has_input {",
        "if false && has_input {",
    ),
    Bug(
        "what is read after a stall counts as heard before it",
        "shard/silence.rs",
        "turns.insert(began_ms, began_ms + length_ms);",
        "",
    ),
]


def verdict(copy: Path, bug: Bug) -> tuple[bool, str]:
    path = copy / "src" / bug.file
    source = path.read_text()
    if source.count(bug.right) != 1:
        return False, f"src/{bug.file} does not have its line exactly once"
    path.write_text(source.replace(bug.right, bug.wrong))
    done = subprocess.run(
        ["cargo", "test", "--quiet", "--test", "simulation", "invariants_hold"],
        cwd=copy,
        env={**os.environ, "CARGO_TARGET_DIR": str(BUILD), "RUST_BACKTRACE": "0"},
        capture_output=True,
        text=True,
        check=False,
    )
    path.write_text(source)
    if found := re.search(r"violation.*", done.stdout):
        return True, found[0][:100]
    return False, "NOT CAUGHT" if done.returncode == 0 else (done.stdout + done.stderr)[-2000:]


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch) / "batonmq"
        ignore = shutil.ignore_patterns("target", ".git")
        shutil.copytree(ROOT, copy, ignore=ignore, copy_function=shutil.copy)
        missed = 0
        for bug in BUGS:
            caught, detail = verdict(copy, bug)
            missed += not caught
            print(f"{bug.name}: {detail}", flush=True)
    print(f"{len(BUGS) - missed} of {len(BUGS)} caught")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
