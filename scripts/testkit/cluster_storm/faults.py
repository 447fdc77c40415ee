"""The faults that a cluster storm injects into nodes and NATS servers, and how each ends."""

import random
import signal
from enum import Enum, auto
from typing import NamedTuple

from testkit.servers.cluster import Cluster, NatsServer, Node
from testkit.servers.proxy import Network, Relay, RelayState

# Some faults end before the other nodes detect a failure, some at about that time, some later.
_SECONDS = ((0.2, 3.0), (3.0, 7.0), (7.0, 12.0))


class FaultAction(Enum):
    KILL = auto()
    TERMINATE = auto()
    PAUSE = auto()
    CUT = auto()  # All its relays stop forwarding.
    RESET = auto()  # All its relays reset their connections, and new ones too.
    SPLIT = auto()  # Only its routes are reset, so it still serves its nodes.


class FaultKind(NamedTuple):
    action: FaultAction
    servers: int = 0  # How many NATS servers it targets. With 0, it targets a node.


KINDS = {
    "node-kill": FaultKind(FaultAction.KILL),
    "node-term": FaultKind(FaultAction.TERMINATE),
    "node-pause": FaultKind(FaultAction.PAUSE),
    "node-cut": FaultKind(FaultAction.CUT),
    "node-reset": FaultKind(FaultAction.RESET),
    "nats-kill": FaultKind(FaultAction.KILL, servers=1),
    "nats-term": FaultKind(FaultAction.TERMINATE, servers=1),
    "nats-pause": FaultKind(FaultAction.PAUSE, servers=1),
    "nats-cut": FaultKind(FaultAction.CUT, servers=1),
    "nats-split": FaultKind(FaultAction.SPLIT, servers=1),
    "quorum-kill": FaultKind(FaultAction.KILL, servers=2),
    "quorum-cut": FaultKind(FaultAction.CUT, servers=2),
}


class Fault:
    def __init__(
        self, name: str, cluster: Cluster, network: Network, rng: random.Random, *, long: bool
    ) -> None:
        self.name = name
        self._network = network
        self.action, servers = KINDS[name]
        self.node = None if servers else rng.choice(cluster.nodes)
        self.targets: list[Node | NatsServer] = (
            [self.node] if self.node else [*rng.sample(cluster.servers, servers)]
        )
        span = _SECONDS[-1] if long else rng.choice(_SECONDS)
        self.seconds = rng.uniform(*span)
        self.is_long = span == _SECONDS[-1]
        self._server_names = {server.name for server in cluster.servers}

    def __str__(self) -> str:
        return f"{self.name} of {' and '.join(target.name for target in self.targets)}"

    def begin(self) -> None:
        for target in self.targets:
            match self.action:
                case FaultAction.KILL:
                    target.kill()
                case FaultAction.TERMINATE:
                    target.send_signal(signal.SIGTERM)
                case FaultAction.PAUSE:
                    target.send_signal(signal.SIGSTOP)
                case FaultAction.CUT:
                    self._network.set_state(self._relays(target), RelayState.SILENT)
                case FaultAction.RESET | FaultAction.SPLIT:
                    self._network.set_state(self._relays(target), RelayState.RESETTING)

    def end(self) -> None:
        for target in self.targets:
            match self.action:
                case FaultAction.KILL | FaultAction.TERMINATE:
                    target.kill()
                    target.start()
                case FaultAction.PAUSE:
                    target.send_signal(signal.SIGCONT)
                case FaultAction.CUT | FaultAction.RESET | FaultAction.SPLIT:
                    self._network.set_state(self._relays(target), RelayState.OPEN)

    def _relays(self, target: Node | NatsServer) -> list[Relay]:
        return [
            relay
            for relay in self._network.relays
            if target.name in (relay.source, relay.target)
            and (self.action is not FaultAction.SPLIT or relay.source in self._server_names)
        ]
