"""What a cluster storm does to nodes and NATS servers, and how each is undone."""

import random
import signal
from enum import Enum, auto
from typing import NamedTuple

from .cluster import Cluster, Node, Server
from .proxy import Network, Relay, State

# Some faults end before the others give a node up, some about then, and some after.
_SECONDS = ((0.2, 3.0), (3.0, 7.0), (7.0, 12.0))


class Harm(Enum):
    KILL = auto()
    TERMINATE = auto()
    PAUSE = auto()
    CUT = auto()  # All its relays fall silent.
    RESET = auto()  # All its relays reset their connections, and new ones too.
    SPLIT = auto()  # Only its routes are reset, so it still serves the nodes that it has.


class Kind(NamedTuple):
    harm: Harm
    servers: int = 0  # With none, it hits a node.


KINDS = {
    "node-kill": Kind(Harm.KILL),
    "node-term": Kind(Harm.TERMINATE),
    "node-pause": Kind(Harm.PAUSE),
    "node-cut": Kind(Harm.CUT),
    "node-reset": Kind(Harm.RESET),
    "nats-kill": Kind(Harm.KILL, servers=1),
    "nats-term": Kind(Harm.TERMINATE, servers=1),
    "nats-pause": Kind(Harm.PAUSE, servers=1),
    "nats-cut": Kind(Harm.CUT, servers=1),
    "nats-split": Kind(Harm.SPLIT, servers=1),
    "quorum-kill": Kind(Harm.KILL, servers=2),
    "quorum-cut": Kind(Harm.CUT, servers=2),
}


class Fault:
    def __init__(
        self, name: str, cluster: Cluster, network: Network, chance: random.Random, *, long: bool
    ) -> None:
        self.name, self._network = name, network
        self.harm, servers = KINDS[name]
        self.node = None if servers else chance.choice(cluster.nodes)
        self.victims: list[Node | Server] = (
            [self.node] if self.node else [*chance.sample(cluster.servers, servers)]
        )
        span = _SECONDS[-1] if long else chance.choice(_SECONDS)
        self.seconds = chance.uniform(*span)
        self.is_long = span == _SECONDS[-1]
        self._server_names = {server.name for server in cluster.servers}

    def __str__(self) -> str:
        return f"{self.name} of {' and '.join(victim.name for victim in self.victims)}"

    def begin(self) -> None:
        for victim in self.victims:
            match self.harm:
                case Harm.KILL:
                    victim.kill()
                case Harm.TERMINATE:
                    victim.send(signal.SIGTERM)
                case Harm.PAUSE:
                    victim.send(signal.SIGSTOP)
                case Harm.CUT:
                    self._network.change(self._relays(victim), State.SILENT)
                case Harm.RESET | Harm.SPLIT:
                    self._network.change(self._relays(victim), State.RESETTING)

    def end(self) -> None:
        for victim in self.victims:
            match self.harm:
                case Harm.KILL | Harm.TERMINATE:
                    victim.kill()
                    victim.start()
                case Harm.PAUSE:
                    victim.send(signal.SIGCONT)
                case Harm.CUT | Harm.RESET | Harm.SPLIT:
                    self._network.change(self._relays(victim), State.OPEN)

    def _relays(self, victim: Node | Server) -> list[Relay]:
        return [
            relay
            for relay in self._network.relays
            if victim.name in (relay.source, relay.target)
            and (self.harm is not Harm.SPLIT or relay.source in self._server_names)
        ]
