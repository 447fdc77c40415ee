"""NATS servers and batonmq nodes on loopback, each with a folder and a log of its own."""

import http.client
import json
import os
import shutil
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, Self

from .process import Process, free_port, is_free
from .proxy import Network, State
from .report import RunError

START_SECONDS_MAX = 120
_STOP_SECONDS_MAX = 20


class Ports(NamedTuple):
    """The first port of each kind; the others follow it. None takes free ones."""

    mqtt: int | None = None
    admin: int | None = None
    nats: int | None = None


class Server(Process):
    def __init__(self, name: str, folder: Path, port: int) -> None:
        self.port, self.route_port, self.monitor_port = port, free_port(), free_port()
        self.data = folder / name
        self._config = folder / f"{name}.conf"
        super().__init__(name, [nats_server(), "-c", str(self._config)], folder / f"{name}.log")

    def configure(self, routes: Sequence[int], advertised_port: int) -> None:
        settings: dict[str, object] = {
            "server_name": self.name,
            "listen": f"127.0.0.1:{self.port}",
            "http": f"127.0.0.1:{self.monitor_port}",
            "jetstream": {"store_dir": str(self.data)},
        }
        if routes:
            settings["cluster"] = {
                "name": "local",
                "listen": f"127.0.0.1:{self.route_port}",
                "advertise": f"127.0.0.1:{advertised_port}",
                # Else a node learns the servers' own ports, and goes around its relays.
                "no_advertise": True,
                "routes": [f"nats://127.0.0.1:{port}" for port in routes],
            }
        self._config.write_text(json.dumps(settings, indent=2, ensure_ascii=False) + "\n")

    def start(self) -> None:
        self.launch(own_group=True)

    def is_ready(self) -> bool:
        """Whether JetStream has a leader, and this server has caught up."""
        try:
            return bool(self.monitor("/healthz")["status"] == "ok")
        except (OSError, http.client.HTTPException):
            return False

    def monitor(self, path: str) -> dict[str, Any]:
        with closing(http.client.HTTPConnection("127.0.0.1", self.monitor_port, 5)) as link:
            link.request("GET", path)
            answer: dict[str, Any] = json.load(link.getresponse())
        return answer


class Node(Process):
    def __init__(self, name: str, folder: Path, program: Path, port: int, admin_port: int) -> None:
        self.port, self.admin_port = port, admin_port
        self.data = folder / name
        self.arguments: list[str] = []
        command = [
            str(program.absolute()),
            *("--node", name, "--data-dir", str(self.data)),
            *("--listen", f"mqtt://127.0.0.1:{port}", "--admin", f"127.0.0.1:{admin_port}"),
        ]
        super().__init__(name, command, folder / f"{name}.log")

    @property
    def url(self) -> str:
        return f"mqtt://127.0.0.1:{self.port}"

    def start(self) -> None:
        self.launch(*self.arguments, own_group=True)

    def is_ready(self) -> bool:
        return self.has_logged(b" ready\n")


class Cluster:
    """Leaving the `with` block kills what still runs. Without servers, the nodes stand alone.

    With a `network`, each way from a node or a server to a server is a relay of its own.
    """

    def __init__(
        self,
        program: Path,
        folder: Path,
        *,
        nodes: int = 3,
        servers: int = 3,
        arguments: Sequence[str] = (),
        ports: Ports | None = None,
        network: Network | None = None,
    ) -> None:
        folder, ports = folder.absolute(), ports or Ports()
        self._network = network
        self.servers = [
            Server(f"nats{n + 1}", folder, _port(ports.nats, n)) for n in range(servers)
        ]
        self.nodes = [
            Node(f"node{n + 1}", folder, program, _port(ports.mqtt, n), _port(ports.admin, n))
            for n in range(nodes)
        ]
        for server in self.servers:
            others = (other for other in self.servers if other is not server)
            routes = [self._way(server, other, other.route_port) for other in others]
            server.configure(routes, self._advertised_port(server))
        for node in self.nodes:
            urls = [f"nats://127.0.0.1:{self._way(node, to, to.port)}" for to in self.servers]
            node.arguments = [*arguments, *(["--cluster", ",".join(urls)] if urls else [])]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()

    @property
    def processes(self) -> list[Node | Server]:
        return [*self.nodes, *self.servers]

    def start(self) -> None:
        groups: list[Sequence[Node | Server]] = [self.servers, self.nodes]
        for group in groups:
            for process in group:
                process.start()
            for process in group:
                if not self.wait(process.is_ready, START_SECONDS_MAX):
                    raise RunError(
                        f"{process.name} was not ready in {START_SECONDS_MAX} seconds: "
                        + process.log_tail()
                    )

    def stop(self) -> None:
        """The nodes go first, since they need the servers to log their clients' ends."""
        deadline = time.monotonic() + _STOP_SECONDS_MAX
        for group in (self.nodes, self.servers):
            for process in group:
                process.send(signal.SIGTERM)
            while any(process.is_running for process in group) and time.monotonic() < deadline:
                time.sleep(0.05)

    def wait(self, done: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not done():
            self.require_alive()
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    def require_alive(self, but: Process | None = None) -> None:
        for process in self.processes:
            if process is not but and process.status is not None:
                raise RunError(process.kill())

    def _way(self, source: Process, target: Process, port: int) -> int:
        return self._network.add(source.name, target.name, port).port if self._network else port

    def _advertised_port(self, server: Server) -> int:
        """Servers dial what others gossip. A relay that never opens keeps them to their routes."""
        if self._network is None:
            return server.route_port
        relay = self._network.add("gossip", "nowhere", server.route_port)
        self._network.change([relay], State.RESETTING)
        return relay.port


def nats_server() -> str:
    """Debian has it in /usr/sbin, which is not on an ordinary user's PATH."""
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
