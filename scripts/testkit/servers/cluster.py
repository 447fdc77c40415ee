"""A cluster of NATS servers and batonmq nodes on loopback."""

import http.client
import json
import os
import shutil
import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from testkit.report import RunError
from testkit.servers.broker import Batonmq
from testkit.servers.process import START_TIMEOUT_SECONDS, Process, free_port, get_json, is_free
from testkit.servers.proxy import Network, RelayState

_STOP_TIMEOUT_SECONDS = 20
_MONITOR_TIMEOUT_SECONDS = 5


class Ports(NamedTuple):
    """The first port of each kind; the others follow it. None means any free ports."""

    mqtt: int | None = None
    admin: int | None = None
    nats: int | None = None


class NatsServer(Process):
    own_group = True

    def __init__(self, name: str, folder: Path, port: int) -> None:
        super().__init__(name, folder)
        self.port = port
        self.route_port = free_port()
        self.monitor_port = free_port()
        self._config = self.file(".conf")
        self.command = [find_nats_server(), "-c", str(self._config)]

    def configure(self, routes: Sequence[int], advertised_port: int) -> None:
        settings: dict[str, object] = {
            "server_name": self.name,
            "listen": f"127.0.0.1:{self.port}",
            "http": f"127.0.0.1:{self.monitor_port}",
            "jetstream": {"store_dir": str(self.data_dir)},
        }
        if routes:
            settings["cluster"] = {
                "name": "local",
                "listen": f"127.0.0.1:{self.route_port}",
                "advertise": f"127.0.0.1:{advertised_port}",
                # Otherwise a node learns the servers' real ports, and bypasses its relays.
                "no_advertise": True,
                "routes": [f"nats://127.0.0.1:{port}" for port in routes],
            }
        self._config.write_text(json.dumps(settings, indent=2, ensure_ascii=False) + "\n")

    def is_ready(self) -> bool:
        """Returns whether JetStream has a leader, and this server has caught up."""
        try:
            health = get_json(self.monitor_port, "/healthz", _MONITOR_TIMEOUT_SECONDS)
        except (OSError, http.client.HTTPException):
            return False
        return bool(health["status"] == "ok")


class Node(Batonmq):
    own_group = True

    def is_ready(self) -> bool:
        """Returns whether the node has joined its cluster."""
        return self.has_logged_ready()


class Cluster:
    """Leaving the `with` block kills every process. Without servers, the nodes are standalone.

    With a `network`, each path from a node or a server to a server goes through its own relay.
    """

    def __init__(
        self,
        program: Path,
        folder: Path,
        *,
        nodes: int = 3,
        servers: int = 3,
        config: Path | str | None = None,
        threads: int | None = None,
        ports: Ports | None = None,
        network: Network | None = None,
    ) -> None:
        ports = ports or Ports()
        self._network = network
        self.servers = [
            NatsServer(f"nats{n + 1}", folder, _port(ports.nats, n)) for n in range(servers)
        ]
        for server in self.servers:
            others = (other for other in self.servers if other is not server)
            routes = [self._port_between(server.name, to.name, to.route_port) for to in others]
            server.configure(routes, self._advertised_port(server))
        self.nodes: list[Node] = []
        for index in range(nodes):
            name = f"node{index + 1}"
            node = Node(
                program,
                folder,
                name=name,
                config=config,
                threads=threads,
                port=_port(ports.mqtt, index),
                admin_port=_port(ports.admin, index),
                arguments=["--node", name, *self._cluster_arguments(name)],
            )
            self.nodes.append(node)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()

    @property
    def processes(self) -> list[Node | NatsServer]:
        return [*self.nodes, *self.servers]

    def start(self) -> None:
        groups: list[Sequence[Node | NatsServer]] = [self.servers, self.nodes]
        for group in groups:
            for process in group:
                process.start()
            for process in group:
                if not self._wait(process.is_ready, START_TIMEOUT_SECONDS):
                    raise RunError(
                        f"{process.name} was not ready in {START_TIMEOUT_SECONDS} seconds: "
                        + process.log_tail()
                    )

    def stop(self) -> None:
        """Stops the nodes and then the servers, which the nodes need to log the disconnects."""
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        for group in (self.nodes, self.servers):
            for process in group:
                process.send_signal(signal.SIGTERM)
            while any(process.is_running for process in group) and time.monotonic() < deadline:
                time.sleep(0.05)

    def _wait(self, done: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not done():
            self.require_alive()
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    def require_alive(self, ignore: Process | None = None) -> None:
        """Raises if a process other than `ignore` has exited unexpectedly."""
        for process in self.processes:
            if process is not ignore and process.exit_status is not None:
                raise RunError(process.kill())

    def _cluster_arguments(self, node_name: str) -> list[str]:
        ports = [self._port_between(node_name, to.name, to.port) for to in self.servers]
        urls = ",".join(f"nats://127.0.0.1:{port}" for port in ports)
        return ["--cluster", urls] if urls else []

    def _port_between(self, source: str, target: str, port: int) -> int:
        """Returns the port at which `source` reaches `port`: a new relay's, or else that one."""
        return self._network.add(source, target, port).port if self._network else port

    def _advertised_port(self, server: NatsServer) -> int:
        """Returns the route port that the other servers learn by gossip, and then connect to.

        With a network it is a relay that stays closed, so that they use only their configured
        routes.
        """
        if self._network is None:
            return server.route_port
        relay = self._network.add("gossip", "nowhere", server.route_port)
        self._network.set_state([relay], RelayState.RESETTING)
        return relay.port


def find_nats_server() -> str:
    """Returns the path of nats-server. Debian puts it in /usr/sbin, outside a user's PATH."""
    found = shutil.which("nats-server", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if found is None:
        raise RunError(
            "nats-server is not on PATH; install it, on Debian with `apt install nats-server`"
        )
    return found


def _port(first: int | None, offset: int) -> int:
    if first is None:
        return free_port()
    if first + offset > 0xFFFF or not is_free(first + offset):
        raise RunError(f"cannot listen on 127.0.0.1:{first + offset}; choose other ports")
    return first + offset
