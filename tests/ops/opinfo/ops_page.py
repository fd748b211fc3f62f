"""Writes `docs/reference/ops.md` from the verdicts of a sweep."""

import textwrap
from collections import Counter, defaultdict

import known_failures
import torch
from verdicts import MODES, Status

_INTRODUCTION = """\
# Supported ops

This page is generated from a run of PyTorch {version}'s OpInfo database against the backend, on
{samples} randomly chosen sample(s) for each op and mode. To make it again:

```sh
python tests/ops/opinfo/sweep.py --results verdicts.jsonl --docs docs/reference/ops.md
```

`--shard i/n` splits the run, and `--samples`, `--seed`, `--modes` and `--ops` widen or narrow it.
The command fails on a failure that `tests/ops/opinfo/known_failures.py` does not list, and on a
listed op that passes.

An op passes if its results, its inputs after the call and its gradients match eager. The modes
`dynamic` (`dynamic=True`) and `grad` use float32. An op is untested if its result is random or
uninitialised, or if `aot_eager` fails on the sample too; `tests/ops/test_random.py` checks the
random ops. Among equal elements, `topk`, `kthvalue` and `mode` may name another index than eager.
A float16 result also passes if it matches eager's float32 answer, since some of eager's kernels
(`conv_transpose3d`, `index_put` with `accumulate`) round their partial sums to float16.
"""


def _row(*cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def _names(names):
    listed = ", ".join(f"`{name}`" for name in sorted(names))
    return textwrap.fill(listed, 100, break_long_words=False, break_on_hyphens=False)


def page(verdicts):
    """Each verdict is an op, a mode, a status and a number of samples. The latest one counts."""
    latest = {(name, mode): Status(status) for name, mode, status, _ in verdicts}
    totals = Counter((mode, status) for (_, mode), status in latest.items())
    failing, passing = defaultdict(set), defaultdict(list)
    for (name, mode), status in latest.items():
        if status is Status.PASS:
            passing[name].append(mode)
        elif status is not Status.UNTESTED:
            known = known_failures.find(name)
            failing[known.reason if known else "Unexplained."].add(name)

    columns, samples = [*list(Status)[1:], Status.UNTESTED], min(each[3] for each in verdicts)
    lines = [_INTRODUCTION.format(version=torch.__version__.split("+")[0], samples=samples)]
    lines += ["## Totals", "", _row("mode", *(each.value for each in columns)), _row(*["---"] * 6)]
    lines += [_row(mode, *(totals[mode, status] for status in columns)) for mode in MODES]
    lines += ["", "## What does not run", ""]
    lines += ["A refusal names the op and a fix. With `cpu_fallback` the op runs on the CPU.", ""]
    for reason, names in sorted(failing.items()):
        lines += [f"**{reason}**", _names(names), ""]
    lines += [
        "## What passes",
        "",
        "A blank means that the op has no such mode, or did not pass in it.",
        "",
    ]
    lines += [_row("op", *MODES), _row(*["---"] * (1 + len(MODES)))]
    for name, modes in sorted(passing.items()):
        lines.append(_row(f"`{name}`", *("✓" if mode in modes else "" for mode in MODES)))
    return "\n".join(lines) + "\n"
