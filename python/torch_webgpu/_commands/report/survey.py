"""The order of a report's steps: what matters most comes first, and time cuts the rest."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ... import _native
from . import steps
from .cases import CASES
from .worker import Hang, WorkerError

#: Some schedules are candidates only for work of this size, which is planned but need not run.
USUAL_SIDE = 4096
#: Each costs minutes, and a driver that hangs twice is likely to go on.
MOST_HANGS = 2


class Failure(NamedTuple):
    case: str
    step: str
    problem: str


@dataclass
class Findings:
    adapters: list[_native.Adapter] = field(default_factory=list)
    target: str = ""
    peaks: tuple[float, float, float | None] | None = None
    candidates: dict[str, list[steps.Candidate]] = field(default_factory=dict)
    #: The case of each candidate that has run, and whether it was right.
    checked: list[tuple[str, bool]] = field(default_factory=list)
    timings: dict[str, steps.Timing] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    stopped_by: str = ""

    @property
    def passed(self) -> bool:
        return not (self.failures or self.stopped_by)


def run_survey(
    findings: Findings, run: Callable[..., Any], seconds: float, show: Callable[[str], None]
) -> None:
    """Fills in `findings` as it goes, so that they hold what was learnt if it ends early."""
    deadline, hangs = time.monotonic() + seconds, itertools.count(1)

    def attempt(case: str, doing: str, *step: Any) -> Any:
        show(f"{case}: {doing}")
        try:
            return run(*step)
        except WorkerError as error:
            findings.failures.append(Failure(case, doing, str(error)))
            if isinstance(error, Hang) and next(hangs) == MOST_HANGS:
                raise WorkerError(f"the GPU hung {MOST_HANGS} times") from None
            return None

    def check(name: str, candidate: steps.Candidate) -> None:
        known = len(findings.failures)
        if problem := attempt(name, candidate.description, steps.check, name, candidate.config):
            findings.failures.append(Failure(name, candidate.description, problem))
        findings.checked.append((name, len(findings.failures) == known))

    show("opening the GPU")
    findings.adapters = run(steps.adapters)
    findings.target = run(steps.target)
    findings.peaks = attempt("peaks", "measuring", steps.peaks)
    side = side_for(findings.peaks[1] if findings.peaks else 0)

    kinds, later = set(), []
    for name in CASES:
        findings.candidates[name] = (
            attempt(name, "compiling", steps.candidates, name, max(side, USUAL_SIDE)) or []
        )
        others = []
        for candidate in findings.candidates[name]:
            if not candidate.kind or candidate.kind not in kinds:
                kinds.add(candidate.kind)
                check(name, candidate)
            else:
                others.append((name, candidate))
        later.append(others)
    for name in (name for name, case in CASES.items() if case.large):
        if timing := attempt(name, "timing", steps.timing, name, side):
            findings.timings[name] = timing
    # The cases take turns, each with its most promising candidate first.
    for turn in filter(None, itertools.chain(*itertools.zip_longest(*later))):
        if time.monotonic() < deadline:
            check(*turn)


def side_for(flops: float) -> int:
    """The side of the timed matrices. A faster GPU also has more memory, and a larger cache."""
    sides = [(10e12, 8192), (1e12, 4096), (1e11, 2048)]
    return next((side for least, side in sides if flops >= least), 512)
