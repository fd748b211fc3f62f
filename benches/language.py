"""Times language models with random weights beside llama.cpp's Vulkan back end.

Decoding is 128 tokens at batch 1, and prefill is 512. A ratio is our tokens a second over those of
the better of llama.cpp's two modes. Exits with 1 if a row failed.
"""

import argparse
import multiprocessing
import shutil
import statistics
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

from language_models import peer
from language_models.rows import ROWS, Row, shrunk


def parse_arguments() -> tuple[argparse.Namespace, list[Row]]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", help=f"of {', '.join(row.name for row in ROWS)}")
    add("--llama-bench", default="llama-bench", metavar="PATH", help="a build with Vulkan")
    modes = list(peer.MODES)
    add("--modes", nargs="*", choices=modes, default=modes, help="with none, only ours is timed")
    add("--repeats", type=int, default=5)
    add("--jobs", type=int, default=1, help="rows that compile at once; they are timed in turn")
    add("--profile", action="store_true", help="also print our GPU time by kernel")
    add("--small", action="store_true", help="shrink every model, to try the harness itself")
    args = parser.parse_args()
    if unknown := set(args.rows) - {row.name for row in ROWS}:
        parser.error(f"there is no row {unknown.pop()}")
    if args.modes and not shutil.which(args.llama_bench):
        parser.error(f"there is no {args.llama_bench}; conda-forge's llama.cpp has it")
    if min(args.repeats, args.jobs) < 1:
        parser.error("--repeats and --jobs must be at least 1")
    rows = [row for row in ROWS if row.name in args.rows or not args.rows]
    return args, list(map(shrunk, rows)) if args.small else rows


def run_row(args: argparse.Namespace, row: Row, folder: Path, compiled: Any, turn: Any) -> None:
    """It runs in a process of its own, and has the GPU to itself while it has the `turn`."""
    try:
        from language_models import files, ours

        file = folder / f"{row.name}.gguf"
        if args.modes:
            files.write(row, file)
        model = ours.Ours(row)
        print(f"{row.name}: compiled; the first call took {model.first_call:.1f} s", flush=True)
    except Exception:
        traceback.print_exc()
        sys.exit(1)
    finally:
        compiled.wait()
    with turn:
        rates = model.measure(args.repeats)
        print(f"{row.name}:")
        print(f"  a later call's setup takes {statistics.median(model.setups) * 1e3:.1f} ms")
        print(f"  sampling costs {rates['decode'] / rates['sample'] - 1:.1%}")
        peers = [peer.measure(args.llama_bench, row, file, m, args.repeats) for m in args.modes]
        for work, target in row.targets.items():
            line = f"  {work:8} {rates[work]:8,.0f} tokens/s"
            if theirs := max((each[work] for each in peers), default=0):
                line += f", llama.cpp {theirs:,.0f}, ratio {rates[work] / theirs:.2f} of {target}"
            print(line, flush=True)
        if args.profile:
            print(model.profile(), flush=True)


def main() -> int:
    (args, rows), context, failures = parse_arguments(), multiprocessing.get_context("spawn"), 0
    for first in range(0, len(rows), args.jobs):
        group = rows[first : first + args.jobs]
        # A process that dies must not keep the others waiting for ever.
        shared = (context.Barrier(len(group), timeout=1800), context.Lock())
        with tempfile.TemporaryDirectory() as folder:
            calls = [(args, row, Path(folder), *shared) for row in group]
            processes = [context.Process(target=run_row, args=call) for call in calls]
            for process in processes:
                process.start()
            for process in processes:
                process.join()
                failures += process.exitcode != 0
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
