"""Starts three NATS servers and three batonmq nodes on loopback, until Ctrl-C or SIGTERM.

It needs cargo unless --broker is given. If the machine has no nats-server that is new enough, it
unpacks Debian's under target/tools.
"""

import argparse
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from testkit import flags
from testkit.report import EXIT_ERROR, EXIT_PASSED, RunError
from testkit.servers.cluster import Cluster, Ports, find_nats_server

REPOSITORY = Path(__file__).resolve().parent.parent
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main() -> int:
    options = parse_options()
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    try:
        find_nats_server()  # Fails now, and not after a long build.
        run(options, options.broker or build())
    except (RunError, OSError) as error:
        print(f"local-cluster: {error}", file=sys.stderr)
        return EXIT_ERROR
    except KeyboardInterrupt:
        pass
    return EXIT_PASSED


def run(options: argparse.Namespace, program: Path) -> None:
    with ExitStack() as stack:
        folder: Path = options.folder or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="local-cluster-"))
        )
        folder.mkdir(parents=True, exist_ok=True)
        ports = Ports(options.mqtt_port, options.admin_port, options.nats_port)
        cluster = Cluster(
            program, folder, ports=None if options.free_ports else ports, config=options.config
        )
        stack.enter_context(cluster)
        stack.callback(cluster.stop)
        print(f"Starting. Data and logs are in {folder}", flush=True)
        cluster.start()
        describe(cluster)
        supervise(cluster)


def describe(cluster: Cluster) -> None:
    for server in cluster.servers:
        print(f"{server.name}  pid {server.pid}  nats://127.0.0.1:{server.port}")
    for node in cluster.nodes:
        console = f"console http://127.0.0.1:{node.admin_port}"
        print(
            f"{node.name}  pid {node.pid}  {node.url}  {console}  token {node.data_dir}/admin-token"
        )
    print("Ready. Ctrl-C stops them all.", flush=True)


def supervise(cluster: Cluster) -> None:
    """Reports each process that exits. The others keep running, so a user can try a failover."""
    while any(process.is_running for process in cluster.processes):
        for process in cluster.processes:
            if process.exit_status is not None:
                exit_text = f"{process.name} exited with status {process.exit_status}"
                print(f"{exit_text}; see {process.log_file}", flush=True)
                process.kill()
        time.sleep(0.2)
    raise RunError("all the nodes and servers have exited")


def build() -> Path:
    if shutil.which("cargo") is None:
        raise RunError("cargo is not on PATH; install Rust, or name a batonmq with --broker")
    command = "cargo build --release --locked --message-format json-render-diagnostics"
    result = subprocess.run(command.split(), cwd=REPOSITORY, stdout=subprocess.PIPE, check=False)
    if result.returncode == 0:
        for line in result.stdout.splitlines():
            if program := json.loads(line).get("executable"):
                return Path(program)
    raise RunError("cargo could not build batonmq; see its output above")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="local-cluster", description=__doc__)
    add = parser.add_argument
    add("--broker", type=Path, help="the batonmq program; default: a release build, made now")
    add("--folder", type=Path, help="keep data and logs here; default: a temporary folder")
    add("--config", type=Path, help="a settings file for every node")
    first_of_three = "the first of three consecutive ports; default: %(default)s"
    add("--mqtt-port", type=flags.port, default=1883, help=first_of_three)
    add("--admin-port", type=flags.port, default=18083, help=first_of_three)
    # Debian's package starts a server of its own on 4222.
    add("--nats-port", type=flags.port, default=14222, help=first_of_three)
    add("--free-ports", action="store_true", help="use any free ports instead")
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(main())
