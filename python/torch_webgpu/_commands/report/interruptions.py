"""Ctrl-C and a job's time limit, which end a report early but must not cost its findings."""

import contextlib
import signal
from collections.abc import Iterator
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def handled_by(handler: Any) -> Iterator[None]:
    usual = [signal.signal(number, handler) for number in SIGNALS]
    try:
        yield
    finally:
        for number, each in zip(SIGNALS, usual, strict=True):
            signal.signal(number, each)


def ignore() -> None:
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def raise_once(*_: object) -> None:
    """`timeout` sends its signal twice, and an impatient user may too."""
    ignore()
    raise KeyboardInterrupt
