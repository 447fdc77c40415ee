"""What all the clients of a cluster storm share."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from testkit.cluster_storm.logged_report import LoggedReport
from testkit.mqtt.connection import EventLoop
from testkit.servers.cluster import Node

# Longer than a node makes a CONNECT wait, so it is mostly a paused node that causes a timeout.
CONNECT_TIMEOUT_SECONDS = 12


class StormContext(NamedTuple):
    loop: EventLoop
    report: LoggedReport
    rng: random.Random
    nodes: Sequence[Node]

    def other_node(self, node: Node | None) -> Node:
        """Returns a random node, which is `node` only if there is no other."""
        return self.rng.choice([other for other in self.nodes if other is not node] or self.nodes)
