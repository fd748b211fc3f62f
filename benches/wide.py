"""Times many kernels and models beside CUDA, and prints them from our worst to our best.

A ratio is the first peer's time over ours, with PyTorch's default settings and device tensors.
Kernels are timed on the GPU, and models by the clock. Every result is compared with the first
peer's in exact float32. Exits with 1 if a result was wrong or a row failed.
"""

import argparse
import json
import os
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from comparison.peers import BASELINE, OURS, OURS_EAGER, PORTABLE, PREVIOUS, PREVIOUS_FOLDER
from comparison.process import PeerProcess
from comparison.results import Failure, Measurement, Results
from comparison.worker import relative_error
from survey import report
from survey.rows import KERNEL_GROUPS, MEAN_TARGETS, MODEL_GROUPS, Row, all_rows
from survey.worker import Survey

#: Each peer's share of the processes, by how long it takes to compile.
SHARES = {OURS_EAGER: 5, "cuda": 4, "cpu": 4, "inductor": 10}
SHARES |= dict.fromkeys([OURS, PORTABLE, BASELINE, PREVIOUS], 7)
#: A deep model's roundings grow, so an error may also be this many times the first peer's own.
ERROR_RATIO = 3


def parse_arguments() -> tuple[argparse.Namespace, list[Row]]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", help="kernels, models, a group, or a part of some rows' names")
    peers = ["cuda", "inductor", PORTABLE, BASELINE]
    add("--peers", nargs="+", choices=[*peers, "cpu"], default=peers)
    add("--no-eager", action="store_true", help="leave out the models on our eager device")
    add("--previous", metavar="FOLDER", help="also run the torch-webgpu that is installed there")
    add("--jobs", type=int, default=os.cpu_count(), help="processes that compile at once")
    add("--json", type=Path, metavar="PATH", help="write the results here, after every row")
    add("--profile", type=Path, metavar="PATH", help="write our GPU time by kernel here")
    add("--small", action="store_true", help="shrink every row, to try the harness itself")
    add("--timeout", type=float, default=300, help="seconds to compile one row")
    add("--deadline", type=float, default=1800, help="seconds after which no compile is begun")
    args = parser.parse_args()
    if args.peers[0] not in ("cuda", "cpu"):
        parser.error("the first peer gives the reference, so it must be cuda or cpu")
    for path in filter(None, (args.json, args.profile)):
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    if args.previous:
        os.environ[PREVIOUS_FOLDER] = args.previous
        args.peers.append(PREVIOUS)

    rows, chosen = all_rows(args.small), set()
    groups = {"kernels": KERNEL_GROUPS, "models": MODEL_GROUPS}
    for word in args.words or groups:
        matches = {row.name for row in rows if row.group in groups.get(word, [word])}
        if not (matches := matches or {row.name for row in rows if word in row.name}):
            parser.error(f"no row matches {word}; there are {', '.join(row.name for row in rows)}")
        chosen |= matches
    return args, [row for row in rows if row.name in chosen]


@dataclass(frozen=True)
class Compiled:
    """A row that waits in a process to be timed."""

    process: PeerProcess
    results: Any


class Run:
    def __init__(self, args: argparse.Namespace, rows: list[Row]) -> None:
        self.args, self.rows, self.baseline = args, rows, args.peers[0]
        self.began = time.monotonic()
        eager = [row for row in rows if row.group in MEAN_TARGETS and not args.no_eager]
        wanted = dict.fromkeys([*args.peers, OURS], rows) | ({OURS_EAGER: eager} if eager else {})
        self.queues = {peer: deque(own) for peer, own in wanted.items()}
        total = sum(SHARES[peer] for peer in wanted)
        self.processes = [
            PeerProcess(peer, args.profile is not None, args.timeout, Survey)
            for peer, own in wanted.items()
            for _ in own[: max(1, round(args.jobs * SHARES[peer] / total))]
        ]
        self.settings = {
            "torch": str(torch.__version__),
            "sizes": "small" if args.small else "full",
        }
        self.compiled: dict[str, dict[str, Compiled | Failure]] = {row.name: {} for row in rows}
        #: By row, the processes that ran out of GPU memory while the others were compiling.
        self.crowded_out: dict[str, list[PeerProcess]] = {row.name: [] for row in rows}
        self.results: Results = {row.name: {} for row in rows}

    def log(self, words: str) -> None:
        print(f"{time.monotonic() - self.began:6.1f} s  {words}", file=sys.stderr)

    def compile_in(self, process: PeerProcess) -> None:
        """Takes rows from the peer's queue until it is empty."""
        peer, held = process.name, []
        started = process.start()
        is_absent = isinstance(started, Failure)
        self.settings[peer] = f"absent ({started.error})" if is_absent else started
        with suppress(IndexError):
            while row := self.queues[peer].popleft():
                answer: Compiled | Failure
                if is_absent or time.monotonic() - self.began > self.args.deadline:
                    answer = Failure("absent" if is_absent else "the deadline passed")
                else:
                    answer = self.compile(process, row)
                if isinstance(answer, Compiled):
                    held.append(row)
                elif not process.process.is_alive():
                    # The rows that it had compiled went with it.
                    self.queues[peer].extend(held)
                    held.clear()
                elif "out of memory" in answer.error:
                    self.crowded_out[row.name].append(process)
                self.compiled[row.name][peer] = answer

    def compile(self, process: PeerProcess, row: Row) -> Compiled | Failure:
        peer, began = process.name, time.monotonic()
        method = Survey.prepare_with_reference if peer == self.baseline else Survey.prepare
        answer = process.request(method, row)
        self.log(f"compiled {row.name} on {peer} in {time.monotonic() - began:.1f} s")
        return answer if isinstance(answer, Failure) else Compiled(process, answer)

    def measure(self, row: Row) -> None:
        compiled, results = self.compiled[row.name], self.results[row.name]
        for process in self.crowded_out[row.name]:
            compiled[process.name] = self.compile(process, row)
        if isinstance(baseline := compiled[self.baseline], Failure):
            results[self.baseline] = baseline
            results |= dict.fromkeys(compiled.keys() - results, Failure("there is no reference"))
            return
        own, reference = baseline.results
        allowed = max(row.tolerance, ERROR_RATIO * worst_error(own, reference))
        for peer, each in compiled.items():
            if isinstance(each, Failure):
                results[peer] = each
                continue
            error = worst_error(own if peer == self.baseline else each.results, reference)
            result = each.process.request(Survey.measure, row)
            if isinstance(result, Measurement):
                wrong = f"relative error {error:.1e} is over {allowed:.1e}"
                result = (
                    replace(result, relative_error=error)
                    if error < allowed  # NaN must fail too.
                    else Failure(f"wrong result in {result.seconds * 1e3:.3f} ms: {wrong}")
                )
            results[peer] = result
        times = (f"{p} {r.seconds * 1e3:.3f}" for p, r in results.items() if hasattr(r, "seconds"))
        self.log(f"timed {row.name}, in ms: {', '.join(times)}")

    def save(self) -> None:
        if self.args.profile:
            report.write_profiles(self.args.profile, self.rows, self.results)
        if self.args.json:
            rows = {
                row.name: {"group": row.group, "shape": row.shape, "target": row.target}
                | {"peers": self.results[row.name]}
                for row in self.rows
            }
            text = json.dumps({"setup": self.settings, "cases": rows}, indent=1, default=asdict)
            self.args.json.write_text(text + "\n")

    def finish(self) -> bool:
        """Compiles everything at once, times one row at a time, and says whether all were right."""
        with ThreadPoolExecutor(len(self.processes)) as pool:
            list(pool.map(self.compile_in, self.processes))
        # Each row frees its memory once it is timed.
        for row in sorted(self.rows, key=lambda row: bool(self.crowded_out[row.name])):
            self.measure(row)
            self.save()
        for key, value in self.settings.items():
            print(f"{key + ':':<14}{value}")
        report.print_failures(self.results)
        for part in report.print_rows, report.print_means:
            part(self.rows, self.results, self.baseline, self.args.peers[1:])
        results = (each for row in self.results.values() for each in row.values())
        return all(isinstance(each, Measurement) for each in results)


def worst_error(results: Any, reference: Any) -> float:
    try:
        pairs = zip(results, reference, strict=True)
        errors = [relative_error(*map(torch.from_numpy, pair)) for pair in pairs]
    except ValueError:  # The shapes differ.
        return float("inf")
    return float(torch.tensor(errors).max())


def main() -> int:
    sys.stdout.reconfigure(line_buffering=True)
    # Every core has a process already.
    os.environ.setdefault("OMP_NUM_THREADS", "2")
    run = Run(*parse_arguments())
    try:
        return 0 if run.finish() else 1
    finally:
        with ThreadPoolExecutor(len(run.processes)) as pool:
            pool.map(PeerProcess.stop, run.processes)


if __name__ == "__main__":
    sys.exit(main())
