"""The settings and bounds of one storm."""

import secrets
import time
from dataclasses import dataclass, field
from threading import Event

from .client import Client
from .link import Loop
from .report import Report, Violation
from .wire import Dialect

# How long a broker must say nothing before a state that looks final is believed.
QUIET_SECONDS = 0.25


def unique_prefix() -> bytes:
    """Short and alphanumeric, so that client ids stay within what every broker must accept."""
    return b"storm" + secrets.token_hex(4).encode()


@dataclass
class Plan:
    loop: Loop
    report: Report
    dialect: Dialect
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
        return Client(self.loop, self.report, self.dialect, client_id, persistent=persistent)

    def start_clock(self) -> None:
        self._started_at = time.monotonic()

    def goes_on(self, takeovers: int) -> bool:
        self.report.seconds = time.monotonic() - self._started_at
        if takeovers > self._takeovers:
            self._takeovers, self._last_takeover_seconds = takeovers, self.report.seconds
        elif self.report.seconds - self._last_takeover_seconds > self.loop.patience_seconds:
            self.report.flag(Violation.STALLED, f"the storm stood still at {takeovers} takeovers")
            return False
        return (
            takeovers < self.takeovers_max
            # Over TLS, the first connection of every id can take all of the time.
            and (self.report.seconds < self.seconds_max or not takeovers)
            and not self.interrupted.is_set()
        )
