"""The figures and violations of a run, and the scripts' exit codes."""

import json
from collections import Counter
from enum import StrEnum, auto

EXIT_PASSED = 0
EXIT_VIOLATION = 1
EXIT_ERROR = 2
_EXAMPLES_PER_KIND_MAX = 3


class RunError(Exception):
    """The run could not be completed, so it says nothing about the broker's correctness."""


class Violation(StrEnum):
    OUT_OF_ORDER = auto()
    WRONG_LIVE_STATUS = auto()
    WRONG_RETAINED_STATUS = auto()
    MISSING_WILL = auto()
    UNWANTED_WILL = auto()
    NOT_EVICTED = auto()
    PRESENCE_OUT_OF_ORDER = auto()
    WRONG_PRESENCE = auto()
    LOST_QOS1 = auto()
    LOST_QOS2 = auto()
    DOUBLED_QOS2 = auto()
    LOST_SESSION = auto()
    LOST_RETAINED = auto()
    GARBLED = auto()
    STALLED = auto()
    BROKER_FAILED = auto()
    NOTHING_TESTED = auto()


class Report:
    def __init__(self, name: str) -> None:
        self.name = name
        self.figures: Counter[str] = Counter()
        self.violations: Counter[Violation] = Counter()
        self.seconds = 0.0
        self._examples: dict[Violation, list[str]] = {}

    @property
    def passed(self) -> bool:
        return not self.violations

    def add_violation(self, kind: Violation, example: str, count: int = 1) -> None:
        self.violations[kind] += count
        examples = self._examples.setdefault(kind, [])
        if len(examples) < _EXAMPLES_PER_KIND_MAX:
            examples.append(example)

    def require(self, figure: str) -> None:
        """Adds a violation if `figure` is 0, since the run then did not test what it should."""
        if not self.figures[figure]:
            self.add_violation(Violation.NOTHING_TESTED, f"the run had no {figure}")

    def show(self, *, as_json: bool) -> None:
        takeovers = self.figures["takeovers"]
        figures = {
            "takeovers": takeovers,
            "takeovers_per_second": round(takeovers / self.seconds) if self.seconds else 0,
            "seconds": round(self.seconds, 2),
            **self.figures,
        }
        print(self._json(figures) if as_json else self._text(figures), flush=True)

    def _json(self, figures: dict[str, float]) -> str:
        return json.dumps(
            {
                "scenario": self.name,
                "passed": self.passed,
                **figures,
                "violations": {kind: self.violations[kind] for kind in Violation},
                "examples": self._examples,
            }
        )

    def _text(self, figures: dict[str, float]) -> str:
        summary = " ".join(f"{name}={value}" for name, value in figures.items())
        lines = [f"{'pass' if self.passed else 'FAIL'} {self.name}: {summary}"]
        for kind, count in self.violations.items():
            lines.append(f"  {kind}: {count}")
            lines += [f"    {example}" for example in self._examples[kind]]
        return "\n".join(lines)
