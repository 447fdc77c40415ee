"""Value types for argparse."""

import math
from argparse import ArgumentTypeError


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
