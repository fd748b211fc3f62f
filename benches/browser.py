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
    add("--profile", action="store_true", help="show where the browser's time goes")
    add("--models", type=Path, metavar="FOLDER", help="keep the models there, for the next time")
    add("--only-export", action="store_true", help="fill that folder, which needs no GPU")
    args = parser.parse_args()
    if unknown := set(args.rows) - set(NAMES):
        parser.error(f"there is no row {unknown.pop()}")
    if not (args.only_export or shutil.which(args.chromium)):
        parser.error(f"there is no {args.chromium}; pass its path with --chromium")
    args.tokens = 4 if args.small else 128
    return args


def exported(args: argparse.Namespace, path: Path) -> Any:
    """What the page needs to know of a row's model, which is exported unless it is there."""
    from in_browser import rows

    name, record, start = path.parent.name, path.with_name("row.json"), time.perf_counter()
    if not record.exists():
        if name == "load":
            rows.export_large(path, 40 if args.small else 1000)
        record.write_text(json.dumps(name != "load" and rows.named(name, args.small).export(path)))
        size = sum(each.stat().st_size for each in path.parent.glob("model*")) / 1e6
        print(f"{name}: {size:,.0f} MB exported in {time.perf_counter() - start:.0f} s", flush=True)
    return json.loads(record.read_text())


def native_side(args: argparse.Namespace, path: Path, pipe: Connection) -> None:
    """In a process of its own, it exports and compiles. Then it waits for its turn on the GPU."""
    import torch

    from in_browser import rows

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    pipe.send(record := exported(args, path))
    if args.only_export or not record:
        return
    row = rows.named(path.parent.name, args.small)
    result = row.open(path, record)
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


def report_profile(times: dict[str, Any]) -> None:
    """The page, the browser and the GPU work at the same time, so their times do not add up."""
    parts = (f"{name} {1e3 * times[name]:.2f}" for name in ("page", "browser", "gpu", "readback"))
    print(f"  {times['dispatches']} dispatches; ms in {', '.join(parts)}")
    for name, (count, seconds) in sorted(times["kernels"].items(), key=lambda it: -it[1][1])[:8]:
        print(f"  {1e3 * seconds:7.3f} ms {count:4} x {name}", flush=True)


def prepared(browser: Browser, pipes: dict[Connection, str]) -> dict[Connection, list[Any]]:
    """The browser's result and the expected one, for each row that compiles on both sides."""
    results: dict[Connection, list[Any]] = {pipe: [] for pipe in pipes}
    while pending := [pipe for pipe, each in results.items() if len(each) < 2]:
        for pipe in (each for each in wait(pending) if isinstance(each, Connection)):
            try:
                message = pipe.recv()
            except EOFError:
                print(f"{pipes[pipe]} failed", flush=True)
                del results[pipe]
                continue
            if pipes[pipe] == "load":
                report_load(browser)
                del results[pipe], pipes[pipe]
            elif results[pipe]:
                results[pipe].append(message)
            else:
                url = f"/{pipes[pipe]}/model.json"
                results[pipe].append(call(browser, "prepare", message | {"url": url}))
    return results


def compare(args: argparse.Namespace, browser: Browser, pipes: dict[Connection, str]) -> bool:
    print(call(browser, "openAdapter"), flush=True)
    # Nothing is timed until every row has compiled on both sides.
    results = prepared(browser, pipes)
    is_sound = len(results) == len(pipes)
    for pipe, (seen, expected) in results.items():
        url = f"/{pipes[pipe]}/model.json"
        work = {"url": url, "seconds": args.seconds, "tokens": args.tokens}
        samples = call(browser, "measure", work)
        times = args.profile and call(browser, "breakdown", url)
        pipe.send("go")
        is_sound &= report_row(pipes[pipe], seen, expected, samples, pipe.recv())
        if times:
            report_profile(times)
    return is_sound


def main() -> int:
    args, context, pipes = parse_arguments(), multiprocessing.get_context("spawn"), {}
    with tempfile.TemporaryDirectory() as root:
        folder = args.models or Path(root)
        for name in args.rows or NAMES:
            (folder / name).mkdir(parents=True, exist_ok=True)
            ours, theirs = context.Pipe()
            arguments = (args, folder / name / "model.json", theirs)
            context.Process(target=native_side, args=arguments, daemon=True).start()
            theirs.close()
            pipes[ours] = name
        if args.only_export:
            for pipe in pipes:
                pipe.recv()
            return 0
        for script in (Path(__file__).parent / "in_browser").glob("*.js"):
            shutil.copy(script, folder)
        with Browser([args.chromium, *shlex.split(args.flags)], folder) as browser:
            return int(not compare(args, browser, pipes))


if __name__ == "__main__":
    sys.exit(main())
