"""Finds the schedules that the autotuner would try on large tensors, and forces them on others."""

import json
import random

from support.without_gpu import compile_without_gpu
from torch_webgpu import _native
from torch_webgpu._profiling import profile


def candidates(fn, *each_args, backward=False):
    """The distinct schedules in the registry for any of these calls, on the adapter in use."""
    found = {}
    for args in each_args:
        low_ir, symbols, _ = compile_without_gpu(fn, *args, backward=backward)
        for configs in _native.Program(low_ir).plan(symbols)[1]:
            schedules = (json.loads(config)["schedule"] for config in configs)
            found.update({json.dumps(schedule): schedule for schedule in schedules})
    assert found
    return list(found.values())


def some(schedules, request, count=1):
    """All of them, or in the slice a few that depend on the test's name alone."""
    if not request.config.getoption("slice"):
        return schedules
    return random.Random(request.node.name).sample(schedules, min(count, len(schedules)))


def run_with(fn, *args, schedule=None, split_k=None):
    """The result of a call under a forced config, and the schedule of each of its dispatches."""
    results, config = [], {"schedule": schedule, "split_k": split_k}
    times = profile(lambda: results.append(fn(*args)), repeats=1, warm_up=0, config=config)
    return results[0], [time.schedule for time in times]


def check_each(schedules, fn, args, check, split_k=None):
    """Has `check` judge the result under each schedule, and makes sure that each did run."""
    ran = set()
    for schedule in schedules:
        result, names = run_with(fn, *args, schedule=schedule, split_k=split_k)
        try:
            check(result)
        except AssertionError as error:
            raise AssertionError(f"under {schedule}") from error
        ran.add(tuple(names))
    assert len(ran) == len(schedules), ran
    return {name for names in ran for name in names}
