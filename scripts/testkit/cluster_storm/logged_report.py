"""A report that also logs what the clients did and received, to compare with the nodes' logs."""

from datetime import UTC, datetime
from pathlib import Path

from testkit.report import Report, Violation


class LoggedReport(Report):
    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name)
        self._path = path
        self._file = path.open("w")

    def log(self, text: str) -> None:
        self._file.write(f"{timestamp()} {text}\n")

    def add_violation(self, kind: Violation, example: str, count: int = 1) -> None:
        self.log(f"VIOLATION {kind}: {example}")
        super().add_violation(kind, f"{timestamp()} {example}", count)

    def rotate_log(self) -> None:
        """Starts a new log file and keeps only the previous one, which bounds the disk use."""
        self.close()
        self._path.replace(self._path.with_suffix(".previous.log"))
        self._file = self._path.open("w")

    def close(self) -> None:
        self._file.close()


def timestamp() -> str:
    """Returns the time of day in UTC, as in the nodes' logs."""
    return datetime.now(UTC).time().isoformat("milliseconds")
