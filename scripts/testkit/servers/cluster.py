"""A cluster of NATS servers and batonmq nodes on loopback."""

import functools
import http.client
import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from testkit.report import RunError
from testkit.servers.broker import Batonmq
from testkit.servers.process import START_TIMEOUT_SECONDS, Process, free_port, get_json, is_free
from testkit.servers.proxy import Network, RelayState

_STOP_TIMEOUT_SECONDS = 20
_MONITOR_TIMEOUT_SECONDS = 5
# Servers that have not formed one JetStream cluster in this time never will.
_FORMING_TIMEOUT_SECONDS = 15
_FORMING_ATTEMPTS = 5
_REPOSITORY = Path(__file__).resolve().parents[3]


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
            "jetstream": {"store_dir": str(self.data_dir), "sync_interval": "always"},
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
        return bool(self._report("/healthz").get("status") == "ok")

    def leads(self, count: int) -> bool:
        """Returns whether it is JetStream's leader, and can place streams on `count` servers."""
        peers = self._report("/jsz").get("meta_cluster", {}).get("replicas", [])
        return 1 + sum(peer["current"] and not peer.get("offline") for peer in peers) >= count

    def _report(self, path: str) -> dict[str, Any]:
        try:
            return dict(get_json(self.monitor_port, path, _MONITOR_TIMEOUT_SECONDS))
        except (OSError, http.client.HTTPException):
            return {}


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
        if config is None and self.servers:
            urls = [f"http://127.0.0.1:{server.monitor_port}" for server in self.servers]
            config = f"cluster.monitor_urls = {json.dumps(urls)}\n"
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
        if self.servers:
            self._start_servers()
        for node in self.nodes:
            node.start()
        for node in self.nodes:
            if not self._wait(node.is_ready, START_TIMEOUT_SECONDS):
                raise RunError(
                    f"{node.name} was not ready in {START_TIMEOUT_SECONDS} seconds: "
                    + node.log_tail()
                )

    def _start_servers(self) -> None:
        """Starts them, and starts over if a first start has left one out of JetStream."""
        is_fresh = not any((server.data_dir / "jetstream").exists() for server in self.servers)
        for attempt in range(_FORMING_ATTEMPTS if is_fresh else 1):
            for server in self.servers:
                if attempt > 0:
                    server.kill()
                    shutil.rmtree(server.data_dir / "jetstream", ignore_errors=True)
            for server in self.servers:
                server.start()
            seconds = _FORMING_TIMEOUT_SECONDS if is_fresh else START_TIMEOUT_SECONDS
            if self._wait(self._is_jetstream_ready, seconds):
                return
        raise RunError("JetStream did not get ready on all servers: " + self.servers[0].log_tail())

    def _is_jetstream_ready(self) -> bool:
        servers = self.servers
        return all(it.is_ready() for it in servers) and any(
            it.leads(len(servers)) for it in servers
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


@functools.cache
def find_nats_server() -> str:
    """Returns the path of $NATS_SERVER, or of the server that scripts/install-tools provides."""
    if chosen := os.environ.get("NATS_SERVER"):
        return chosen
    install = subprocess.run([_REPOSITORY / "scripts/install-tools", "--nats"], check=False)
    if install.returncode != 0:
        raise RunError("there is no nats-server that is new enough; see the output above")
    return str(_REPOSITORY / "target/tools/nats-server")


def _port(first: int | None, offset: int) -> int:
    if first is None:
        return free_port()
    if first + offset > 0xFFFF or not is_free(first + offset):
        raise RunError(f"cannot listen on 127.0.0.1:{first + offset}; choose other ports")
    return first + offset
