"""The settings and limits of one storm."""

import secrets
import time
from dataclasses import dataclass, field
from threading import Event

from testkit.mqtt.client import Client
from testkit.mqtt.codec import ConnectOptions
from testkit.mqtt.connection import EventLoop
from testkit.report import Report, Violation

# How long a broker must be silent before its state counts as final.
QUIET_SECONDS = 0.25


def unique_prefix() -> bytes:
    """Returns a short alphanumeric prefix, for client ids that every broker must accept."""
    return b"storm" + secrets.token_hex(4).encode()


@dataclass
class Plan:
    loop: EventLoop
    report: Report
    connect_options: ConnectOptions
    seconds_max: float
    takeovers_max: int
    observer_qos: int
    checks_presence: bool
    interrupted: Event
    prefix: bytes = field(default_factory=unique_prefix)
    _started_at: float = 0.0
    _takeovers: int = 0
    _last_takeover_seconds: float = 0.0

    def client(self, role: bytes, *, persistent: bool = False) -> Client:
        client_id = self.prefix + role
        return Client(
            self.loop, self.report, self.connect_options, client_id, persistent=persistent
        )

    def start_clock(self) -> None:
        self._started_at = time.monotonic()

    def should_continue(self, takeovers: int) -> bool:
        """Returns whether the storm is within its limits. Reports a storm that has stalled."""
        self.report.seconds = time.monotonic() - self._started_at
        if takeovers > self._takeovers:
            self._takeovers = takeovers
            self._last_takeover_seconds = self.report.seconds
        elif self.report.seconds - self._last_takeover_seconds > self.loop.timeout_seconds:
            self.report.add_violation(
                Violation.STALLED, f"the storm stopped at {takeovers} takeovers"
            )
            return False
        return (
            takeovers < self.takeovers_max
            # Over TLS, the first connection of every id can take all of the time.
            and (self.report.seconds < self.seconds_max or not takeovers)
            and not self.interrupted.is_set()
        )
