"""Times the player in Chromium beside the native runtime, on models with random weights.

Both sides compute in float32, so neither uses tensor cores. A ratio is the native time over the
browser's. The row `load` gives the host's memory while a 1 GB model loads, and then loads it again.
Exits with 1 if a row failed.
"""

import argparse
import json
import multiprocessing
import shlex
import shutil
import statistics
import sys
import tempfile
import time
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from in_browser.driver import CHROMIUM_FLAGS, Browser

NAMES = [
    "decode-0.5b-int4",
    "decode-1b-int4",
    *(f"{model}-b{batch}" for model in ("minilm", "resnet50") for batch in (1, 16)),
    "load",
]
#: Sums in another order differ by far less than half of float32's digits.
TOLERANCE = 2**-12


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", help=f"of {', '.join(NAMES)}")
    add("--chromium", default="chromium", metavar="PATH")
    add("--flags", default=shlex.join(CHROMIUM_FLAGS), help="its flags (default: %(default)s)")
    add("--seconds", type=float, default=3, help="for each side of a row, half of it to warm up")
    add("--small", action="store_true", help="shrink every model, to try the harness itself")
    args = parser.parse_args()
    if unknown := set(args.rows) - set(NAMES):
        parser.error(f"there is no row {unknown.pop()}")
    if not shutil.which(args.chromium):
        parser.error(f"there is no {args.chromium}; pass its path with --chromium")
    args.tokens = 4 if args.small else 128
    return args


def native_side(args: argparse.Namespace, path: Path, pipe: Connection) -> None:
    """In a process of its own, it exports and compiles. Then it waits for its turn on the GPU."""
    import torch

    import torch_webgpu
    from in_browser import rows

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    if path.parent.name == "load":
        rows.export_large(path, 40 if args.small else 1000)
        return pipe.send(None)
    [row] = (each for each in rows.ROWS if each.name == path.parent.name)
    row.is_small = args.small
    start = time.perf_counter()
    pipe.send(row.export(path))
    size = sum(each.stat().st_size for each in path.parent.glob("model*")) / 1e6
    print(f"{row.name}: {size:,.0f} MB exported in {time.perf_counter() - start:.0f} s", flush=True)
    torch_webgpu.enable_device()
    result = row.result(path).tolist()
    row.seconds(args.tokens)
    pipe.send(result)
    pipe.recv()
    samples, end = [], time.perf_counter() + args.seconds
    while len(samples) < 3 or time.perf_counter() < end:
        samples.append(row.seconds(args.tokens))
    pipe.send(samples)


def call(browser: Browser, function: str, argument: Any = None) -> Any:
    script = f"async (argument) => (await import('/page.js')).{function}(argument)"
    return browser.evaluate(script, argument)


def report_load(browser: Browser) -> None:
    for visit in "first", "second":
        with browser.watching_memory() as samples:
            seen = call(browser, "visit", "/load/model.json")
        print(
            f"load, {visit} visit: {seen['bytes'] / 1e6:,.0f} MB downloaded in "
            f"{seen['seconds']:.1f} s, stored: {json.dumps(seen['isStored'])}; the browser's "
            f"memory rose by at most {(max(samples) - samples[0]) / 1e6:,.0f} MB",
            flush=True,
        )


def report_row(name: str, seen: dict[str, Any], expected: list[float], *sides: list[float]) -> bool:
    ours, native = (1e3 * statistics.median(each[len(each) // 2 :]) for each in sides)
    squares = sum((a - b) ** 2 for a, b in zip(seen["result"], expected, strict=True))
    error = (squares / sum(each**2 for each in expected)) ** 0.5
    print(
        f"{name:17} browser {ours:7.2f} ms, native {native:7.2f} ms, ratio {native / ours:.2f} of "
        f"0.7; results differ by {error:.0e}, with {' and '.join(seen['features']) or 'baseline'}",
        flush=True,
    )
    return error <= TOLERANCE


def main() -> int:
    args, context, failures = parse_arguments(), multiprocessing.get_context("spawn"), 0
    with tempfile.TemporaryDirectory() as root:
        folder, names, seen, expected = Path(root), {}, {}, {}
        shutil.copy(Path(__file__).parent / "in_browser/page.js", folder)
        for name in args.rows or NAMES:
            (folder / name).mkdir()
            ours, theirs = context.Pipe()
            arguments = (args, folder / name / "model.json", theirs)
            context.Process(target=native_side, args=arguments, daemon=True).start()
            theirs.close()
            names[ours] = name
        with Browser([args.chromium, *shlex.split(args.flags)], folder) as browser:
            print(call(browser, "adapter"), flush=True)
            # Nothing is timed until every row has compiled on both sides.
            while pending := [pipe for pipe in names if pipe not in expected]:
                for pipe in wait(pending):
                    try:
                        message = pipe.recv()
                    except EOFError:
                        print(f"{names.pop(pipe)} failed", flush=True)
                        failures += 1
                        continue
                    if message is None:
                        del names[pipe]
                        report_load(browser)
                    elif pipe in seen:
                        expected[pipe] = message
                    else:
                        url = f"/{names[pipe]}/model.json"
                        seen[pipe] = call(browser, "prepare", message | {"url": url})
            for pipe, name in names.items():
                work = {"url": f"/{name}/model.json", "seconds": args.seconds}
                samples = call(browser, "measure", work | {"tokens": args.tokens})
                pipe.send("go")
                failures += not report_row(name, seen[pipe], expected[pipe], samples, pipe.recv())
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
