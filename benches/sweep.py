"""Times one kernel under many forced schedules, to tune the defaults in `schedule.rs`.

Usage: python benches/sweep.py WORD ...   (a word picks the cases whose name contains it)
"""

import argparse
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.nn import functional

from comparison import cases
from torch_webgpu._profiling import profile

Overrides = dict[str, Any]


def map_schedules() -> Iterator[Overrides]:
    for threads, steps in itertools.product((128, 256), (1, 2, 4)):
        yield {"map": {"threads": threads, "steps": steps}}


def row_schedules(length: int) -> Iterator[Overrides]:
    for team, threads in itertools.product((32, 64, 128, 256), (128, 256)):
        steps = -(-length // (4 * team))
        if team <= threads and steps <= 8:
            layout = {"team": team, "rows": threads // team, "across": False}
            yield {"rows": {**layout, "steps": steps, "resident": True}}


def tile_schedules(segments: Iterable[int], least: int = 0) -> Iterator[Overrides]:
    """Those whose tiles have `least` rows or more."""
    shapes = [
        ((32, 32), (4, 4), (16, 32)),
        ((64, 64), (4, 4), (16,)),
        ((64, 64), (8, 4), (16,)),
        ((128, 64), (8, 8), (16,)),
        ((128, 128), (8, 8), (8, 16)),
        ((128, 128), (16, 8), (8, 16)),
        ((128, 128), (8, 16), (8, 16)),
        ((256, 128), (16, 8), (8,)),
        ((128, 256), (8, 16), (8,)),
    ]
    for (tile, outputs, depths), segment in itertools.product(shapes, segments):
        for depth, doubled in itertools.product(depths if tile[0] >= least else (), (False, True)):
            tiles = {"tile": tile, "outputs": outputs, "depth": depth, "doubled": doubled}
            yield {"tiles": tiles, "segment": segment}


def fragment_schedules() -> Iterator[Overrides]:
    shapes = [((2, 2), (4, 4)), ((2, 4), (4, 2)), ((4, 2), (4, 4)), ((2, 4), (4, 4))]
    for (subgroups, block), (depth, doubled) in itertools.product(
        shapes, [(1, True), (2, False), (2, True), (4, False)]
    ):
        fragments = {"subgroups": subgroups, "block": block, "depth": depth, "doubled": doubled}
        yield {"fragments": fragments}


def band_schedules() -> Iterator[Overrides]:
    for subgroups, keys in (2, 2), (2, 4), (4, 1), (4, 2), (8, 1):
        yield {"bands": {"subgroups": subgroups, "keys": keys}}


def few_row_schedules() -> Iterator[Overrides]:
    for team, steps in itertools.product((32, 128), (1, 2, 4)):
        layout = {"team": team, "rows": 256 // team, "across": False}
        yield {"rows": {**layout, "steps": steps, "resident": False}}


def sweeps() -> dict[str, tuple[Callable[..., Any], list[tuple[int, ...]], Iterator[Overrides]]]:
    count = 1 << 26
    found: dict[str, Any] = {
        "gated": (cases.gated_residual, [(count,)] * 2, map_schedules()),
        "sincos": (cases.sin_plus_cos, [(count,)], map_schedules()),
        "matvec": (functional.linear, [(1, 896), (151_936, 896)], row_schedules(896)),
        "square": (cases.matmul, [(4096, 4096)] * 2, tile_schedules([4096], 128)),
        "f16-product": (cases.matmul, [(4096, 4096)] * 2, fragment_schedules()),
        "f16-attention": (cases.causal_attention, [(4, 16, 2048, 64)] * 3, band_schedules()),
        "few-rows": (functional.linear, [(8, 4096), (11008, 4096)], few_row_schedules()),
        "odd": (cases.matmul, [(4093, 4091), (4091, 4095)], tile_schedules([4096], 128)),
    }
    for width in 1024, 4096:
        matrix, row = (count // width, width), (width,)
        found[f"softmax-{width}"] = (cases.softmax, [matrix], row_schedules(width))
        found[f"layer_norm-{width}"] = (cases.layer_norm, [matrix, row, row], row_schedules(width))
        found[f"sum-{width}"] = (cases.row_sum, [matrix], row_schedules(width))
    for rows, (inner, columns) in itertools.product(
        (128, 2048), [(768, 768), (768, 3072), (3072, 768)]
    ):
        segments = (
            (inner, inner // 2, inner // 4, inner // 12) if rows == 128 else (inner, inner // 2)
        )
        shapes = [(rows, inner), (columns, inner), (columns,)]
        found[f"linear-{rows}x{columns}x{inner}"] = (
            functional.linear,
            shapes,
            tile_schedules(segments),
        )
    return found


def sweep(
    function: Callable[..., Any],
    shapes: list[tuple[int, ...]],
    schedules: Iterator[Overrides],
    dtype: torch.dtype,
    best: int,
) -> None:
    # Parameters stay on the GPU, so that no schedule waits for an upload.
    args = [torch.nn.Parameter(torch.randn(shape).to(dtype), False) for shape in shapes]
    expected = function(*(each.float() for each in args))
    tolerance = max(1e-5, 2 * torch.finfo(dtype).eps)
    torch.compiler.reset()
    compiled = torch.compile(function, backend="webgpu", fullgraph=True, dynamic=False)
    rows = []
    for number, overrides in enumerate([{}, *schedules]):
        results: list[torch.Tensor] = []
        try:
            times = profile(
                lambda kept=results: kept.append(compiled(*args)),
                repeats=9,
                warm_up=0.03 if number else 0.4,
                overrides=overrides,
            )
        except RuntimeError as error:
            print("   skipped:", str(error).splitlines()[0])
            continue
        error_size = float(torch.dist(results[0].float(), expected) / expected.norm())
        label = str(overrides or f"default: {times[0].schedule}").replace("'", "")
        rows.append(
            (sum(t.seconds for t in times), label + ("" if error_size < tolerance else " WRONG"))
        )
    for place, (seconds, label) in enumerate(sorted(rows)):
        if place < best or label.startswith("default") or label.endswith("WRONG"):
            print(f"{seconds * 1e6:9.1f} us  {label}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="+")
    parser.add_argument("--best", type=int, default=5, help="how many schedules to print")
    options = parser.parse_args()
    for name, case in sweeps().items():
        if any(word in name for word in options.words):
            print(name)
            sweep(*case, torch.float16 if "f16" in name else torch.float32, options.best)


if __name__ == "__main__":
    main()
