"""Value types and shared flags for argparse."""

import math
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Collection
from pathlib import Path


def count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise ArgumentTypeError(f'"{text}" is not a whole number above 0')
    return int(text)


def port(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 0xFFFF:
        raise ArgumentTypeError(f'"{text}" is not a port; use 1 to 65535')
    return int(text)


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ArgumentTypeError(f'"{text}" is not a finite time above 0')
    return float(text)


def count_up_to(maximum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if count(text) > maximum:
            raise ArgumentTypeError(f"{text} is above the maximum of {maximum}")
        return int(text)

    return parse


def one_of(noun: str, names: Collection[str]) -> Callable[[str], str]:
    """Returns a type that replaces `choices`, which refuses an empty list of positionals."""

    def parse(text: str) -> str:
        if text not in names:
            raise ArgumentTypeError(f'unknown {noun} "{text}"; use one of {", ".join(names)}')
        return text

    return parse


def add_broker(parser: ArgumentParser) -> None:
    parser.add_argument("--broker", type=Path, required=True, help="the batonmq program")


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
