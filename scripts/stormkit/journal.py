"""A report that also writes down what the clients did and saw, to be read beside the logs."""

from datetime import UTC, datetime
from pathlib import Path

from .report import Report, Violation


class Journal(Report):
    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name)
        self._path = path
        self._file = path.open("w")

    def note(self, text: str) -> None:
        self._file.write(f"{clock()} {text}\n")

    def flag(self, kind: Violation, example: str, count: int = 1) -> None:
        self.note(f"VIOLATION {kind}: {example}")
        super().flag(kind, f"{clock()} {example}", count)

    def turn_page(self) -> None:
        """Keeps only the last page beside the new one, so that a long run fills no disk."""
        self.close()
        self._path.replace(self._path.with_suffix(".previous.log"))
        self._file = self._path.open("w")

    def close(self) -> None:
        self._file.close()


def clock() -> str:
    """In UTC, as the nodes log."""
    return datetime.now(UTC).time().isoformat("milliseconds")
