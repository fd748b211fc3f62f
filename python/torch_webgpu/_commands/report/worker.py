"""Runs the GPU's work in another process, so that a driver that crashes or hangs is a finding."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch

from . import interruptions

_T = TypeVar("_T")

#: Far more than one step needs, even where a shader takes ten seconds to compile.
LONGEST_STEP = 300.0


class WorkerError(Exception):
    """A step raised, crashed or hung."""


class Hang(WorkerError):
    """A step gave no answer."""


class Worker:
    def __init__(self, environment: Mapping[str, str], patience: float = LONGEST_STEP) -> None:
        self._environment, self._patience = dict(environment), patience
        self._running: tuple[Any, Any] | None = None

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def __call__(self, step: Callable[..., _T], *arguments: object) -> _T:
        process, pipe = self._running = self._running or self._start()
        try:
            pipe.send((step, arguments))
            if not pipe.poll(self._patience):
                self._stop()
                raise Hang(f"no answer in {self._patience:g} s")
            result: _T
            result, error = pipe.recv()
        except (EOFError, OSError):
            process.join(5)
            self._stop()
            raise WorkerError(f"the process died with exit code {process.exitcode}") from None
        if error:
            raise WorkerError(error)
        return result

    def _start(self) -> tuple[Any, Any]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, self._environment), daemon=True)
        # Except on Windows it inherits this, and so prints no traceback while it imports.
        with interruptions.handled_by(signal.SIG_IGN):
            process.start()
        theirs.close()
        return process, ours

    def _stop(self) -> None:
        if self._running:
            (process, pipe), self._running = self._running, None
            # It leaves when the pipe closes, unless it is stuck in a step.
            pipe.close()
            process.join(min(self._patience, 3))
            process.kill()
            process.join(3)


def _serve(pipe: Any, environment: Mapping[str, str]) -> None:
    os.environ.update(environment)
    # The parent handles those, and its standard output is the report alone.
    interruptions.ignore()
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    # The CPU's ops are small, and on a busy machine their threads would mostly wait for each other.
    torch.set_num_threads(1)
    # The parent may close the pipe in the middle of a step.
    with contextlib.suppress(EOFError, OSError):
        while True:
            step, arguments = pipe.recv()
            try:
                pipe.send((step(*arguments), None))
            except Exception as error:
                pipe.send((None, f"{type(error).__name__}: {error}"))
