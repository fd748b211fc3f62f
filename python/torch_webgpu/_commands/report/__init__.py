"""Checks the schedules on the GPU in use against the CPU, and times the main kernels against that
GPU's own peaks. It prints Markdown for a bug report, holds nothing personal, and sends nothing.
"""

import argparse
import math
import os
import sys
import tempfile

from . import interruptions
from .markdown import render
from .survey import Findings, run_survey
from .worker import Worker, WorkerError


def main(arguments: list[str], prog: str) -> int:
    parser = argparse.ArgumentParser(prog=prog, description=__doc__)
    parser.add_argument(
        "--seconds",
        type=_seconds,
        default=120,
        help="when to stop trying further tile sizes (default: 120). Each kind of schedule is "
        "checked once however long that takes, and `inf` checks all",
    )
    seconds = parser.parse_args(arguments).seconds

    findings = Findings()
    # In an empty cache the probes run again, and the user's own is left as it was.
    with (
        interruptions.handled_by(interruptions.raise_once),
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache,
        Worker({"TORCH_WEBGPU_CACHE_DIR": cache}) as worker,
    ):
        try:
            run_survey(findings, worker, seconds, _show_progress)
        except WorkerError as error:
            findings.stopped_by = str(error)
        except KeyboardInterrupt:
            findings.stopped_by = "it was interrupted"
    _show_progress("")
    # A Windows console, or a pipe there, may lack a character of a driver's message.
    encoding = sys.stdout.encoding or "utf-8"
    print(render(findings, os.environ).encode(encoding, "replace").decode(encoding))
    return int(not findings.passed)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is no time. Fix: give a number, such as 120.")
    return seconds


def _show_progress(step: str) -> None:
    if sys.stderr.isatty():
        print(f"\r{step:70.70}\r", end="", file=sys.stderr, flush=True)
