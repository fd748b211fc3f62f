"""Runs the cases of a sweep in worker processes, any of which may crash or hang."""

import argparse
import contextlib
import enum
import gc
import json
import logging
import multiprocessing
import os
import random
import time
import warnings
from collections import Counter, deque
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

import torch


class Status(str, enum.Enum):
    """From best to worst. A case gets the worst among its samples."""

    #: No sample has one right answer that PyTorch itself gives.
    UNTESTED = "untested"
    PASS = "pass"
    REFUSED = "refused"
    CRASHED = "crashed"
    WRONG = "wrong"


class Verdict(NamedTuple):
    name: str
    mode: str
    status: Status
    detail: str


def worst(findings):
    """Of pairs of a status and its detail."""
    return max(findings, key=lambda each: list(Status).index(each[0]), default=UNTESTED)


UNTESTED, PASSED = (Status.UNTESTED, ""), (Status.PASS, "")


def is_failure(verdict):
    return verdict.status not in (Status.PASS, Status.UNTESTED)


def parser_for(description, modes):
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--modes", nargs="*", choices=modes, default=list(modes))
    add("--names", "--ops", nargs="+", help="run only these")
    add("--samples", type=_positive, default=1, help="for each name and mode")
    add("--seed", type=int, default=0, help="picks the samples, and the order of the names")
    add("--shard", type=_shard, default="0/1", help="i/n runs every nth name from the ith on")
    add("--jobs", type=_positive, default=1, help="worker processes")
    add("--deadline", type=_positive, metavar="SECONDS", help="stop then, and report what is done")
    add("--timeout", type=_positive, default=300, metavar="SECONDS", help="for one case")
    add("--results", type=Path, help="append each verdict to this JSON Lines file")
    add("--resume", action="store_true", help="run only what has not yet passed in --results")
    return parser


def _positive(text):
    if not (text.isdigit() and int(text)):
        raise argparse.ArgumentTypeError("must be a positive whole number")
    return int(text)


def _shard(text):
    first, _, step = text.partition("/")
    if not (first.isdigit() and step.isdigit() and int(first) < int(step)):
        raise argparse.ArgumentTypeError("must be i/n with 0 <= i < n")
    return slice(int(first), None, int(step))


def recorded(path):
    """The latest verdict of each case in a file of results, and each mode's fewest samples."""
    rows = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    latest = {(row[0], row[1]): row for row in rows}.values()
    verdicts = [Verdict(name, mode, Status(status), why) for name, mode, status, why, _ in latest]
    return verdicts, {row[1]: row[4] for row in sorted(latest, key=lambda row: -row[4])}


def run(parser, options, cases, judge, is_surprise=is_failure):
    """Prints the surprises and the totals, and returns the exit code.

    `cases` are pairs of a name and a mode. `judge` takes one, with the number of samples and the
    seed, and returns a status and its detail.
    """
    cases = _selected(parser, options, cases)
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    totals, surprises = Counter(), 0
    for verdict in in_workers(cases, judge, options):
        totals[verdict.mode, verdict.status] += 1
        if is_surprise(verdict):
            surprises += 1
            print(verdict.mode, verdict.name, verdict.status.value, verdict.detail, flush=True)
        if options.results:
            with options.results.open("a") as results:
                print(json.dumps([*verdict, options.samples]), file=results)
    for mode in options.modes:
        if counts := [f"{n} {each.value}" for each in Status if (n := totals[mode, each])]:
            print(f"{mode}: {', '.join(counts)}")
    print(f"{surprises} surprises in {totals.total()} of {len(cases)} cases")
    return int(surprises > 0)


def _selected(parser, options, cases):
    """In a seeded order, so that a run which stops early is a fair sample."""
    names = sorted({name for name, _ in cases})
    if unknown := set(options.names or ()).difference(names):
        parser.error(f"no such name: {', '.join(sorted(unknown))}")
    if options.resume and not options.results:
        parser.error("--resume needs --results")
    names = [name for name in names if name in (options.names or [name])][options.shard]
    random.Random(options.seed).shuffle(names)
    earlier = recorded(options.results)[0] if options.resume else []
    left = set(cases) - {(each.name, each.mode) for each in earlier if not is_failure(each)}
    return [(name, mode) for name in names for mode in options.modes if (name, mode) in left]


def in_workers(cases, judge, options):
    """Yields verdicts. One worker takes all modes of a name, since they share programs."""
    groups = {}
    for name, mode in cases:
        groups.setdefault(name, deque()).append((name, mode))
    waiting, busy = deque(groups.values()), {}
    end = time.monotonic() + (options.deadline or float("inf"))

    def employ(worker, group):
        if group or waiting:
            worker = worker or _Worker(judge, options)
            busy[worker.pipe] = worker.start(group or waiting.popleft())
        elif worker:
            worker.stop()

    # The workers are forks, and inherit all that is imported by now.
    gc.freeze()
    try:
        for _ in range(options.jobs):
            employ(None, None)
        while busy and time.monotonic() < end:
            ready = wait(list(busy), timeout=0.2)
            for worker in [each for each in busy.values() if each.pipe in ready or each.is_late()]:
                case, (status, detail) = worker.group.popleft(), worker.result()
                del busy[worker.pipe]
                employ(None if worker.pipe.closed else worker, worker.group)
                yield Verdict(*case, status, detail)
    finally:
        for worker in busy.values():
            worker.stop()
        gc.unfreeze()


class _Worker:
    def __init__(self, judge, options):
        context, self.timeout = multiprocessing.get_context("fork"), options.timeout
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, judge, options), daemon=True)
        self.process.start()
        theirs.close()

    def start(self, group):
        self.group, self.due = group, time.monotonic() + self.timeout
        with contextlib.suppress(OSError):  # `result` finds that it has died.
            self.pipe.send(group[0])
        return self

    def is_late(self):
        return time.monotonic() > self.due

    def result(self):
        if not self.pipe.poll():
            self.stop()
            return Status.CRASHED, f"it took more than {self.timeout} s"
        try:
            return self.pipe.recv()
        except (EOFError, OSError):
            self.process.join(5)
            self.stop()
            return Status.CRASHED, f"its process ended with code {self.process.exitcode}"

    def stop(self):
        self.process.kill()
        self.process.join()
        self.pipe.close()


def _serve(pipe, judge, options):
    torch.set_num_threads(1)
    gc.set_threshold(50_000)  # Tracing makes many objects, and few cycles.
    while wait([pipe, multiprocessing.parent_process().sentinel]) == [pipe]:
        case = pipe.recv()
        try:
            pipe.send(judge(*case, options.samples, options.seed))
        except Exception as error:
            pipe.send((Status.CRASHED, summary(error)))


def warm_up():
    """Loads all that PyTorch loads for a first compile, once for all the workers."""
    import support.quick_compiles  # noqa: F401

    # Neither a pool of threads nor CUDA, which a compile starts, would survive the fork.
    torch.set_num_threads(1)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.compile(lambda x: x * 2, backend="aot_eager", dynamic=True)(torch.ones(2))
    torch.compiler.reset()


def summary(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:260]}"
