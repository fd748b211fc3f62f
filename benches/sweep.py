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


def small_schedules(inner: int) -> Iterator[Overrides]:
    """For products that cannot fill the GPU with large tiles."""
    shapes = [
        ((16, 32), (4, 4), 64, 4),
        ((32, 32), (4, 4), 16, 1),
        ((32, 32), (4, 4), 32, 2),
        ((32, 32), (4, 4), 64, 4),
        ((32, 64), (8, 4), 64, 4),
        ((64, 32), (8, 4), 64, 4),
        ((64, 64), (8, 4), 16, 1),
        ((64, 64), (8, 4), 32, 2),
        ((64, 64), (8, 8), 32, 4),
        ((128, 64), (8, 8), 32, 2),
    ]
    for (tile, outputs, depth, teams), parts in itertools.product(shapes, (1, 2, 4, 8, 16)):
        if parts == 1 or 96 <= inner // parts <= 768:
            tiles = {"tile": tile, "outputs": outputs, "depth": depth, "teams": teams}
            yield {"tiles": tiles, "segment": -(-inner // parts)}


def small_fragment_schedules(inner: int) -> Iterator[Overrides]:
    shapes = [((1, 1), 4), ((1, 1), 8), ((1, 1), 16), ((2, 1), 8), ((2, 2), 4), ((2, 2), 8)]
    for (block, depth), parts in itertools.product(shapes, (1, 4)):
        fragments = {"subgroups": (2, 2), "block": block, "depth": depth}
        yield {"fragments": fragments, "segment": inner // parts}


def attention_schedules() -> Iterator[Overrides]:
    for height, depth in itertools.product((16, 32, 64), (16, 32, 64)):
        yield {"attention": {"tile": (height, 64), "outputs": (4, 4), "depth": depth}}


def convolution(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return functional.conv2d(x, weight, padding=weight.shape[-1] // 2).relu()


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
    for rows in 128, 512:
        shapes = [(1, 12, rows, 64)] * 3
        attend = functional.scaled_dot_product_attention
        found[f"small-attention-{rows}"] = (attend, shapes, attention_schedules())
        found[f"small-f16-attention-{rows}"] = (attend, shapes, band_schedules())
    found["small-rows-8"] = (functional.linear, [(8, 4096), (11008, 4096)], small_schedules(4096))
    for inner, columns in (768, 768), (768, 2304), (768, 3072), (3072, 768):
        for name, rows, schedules in [
            ("small-linear", 128, small_schedules(inner)),
            ("small-f16-linear", 128, small_fragment_schedules(inner)),
            ("large-linear", 2048, tile_schedules([inner, inner // 2], 64)),
        ]:
            shapes = [(rows, inner), (columns, inner), (columns,)]
            found[f"{name}-{columns}x{inner}"] = (functional.linear, shapes, schedules)
    for side, width in (56, 64), (28, 128), (14, 256), (7, 512):
        for inputs, outputs, taps in (
            (4 * width, width, 1),
            (width, width, 3),
            (width, 4 * width, 1),
        ):
            shapes = [(1, inputs, side, side), (outputs, inputs, taps, taps)]
            name, schedules = f"{side}x{inputs}x{outputs}x{taps}", small_schedules(inputs * taps**2)
            found[f"small-convolution-{name}"] = (convolution, shapes, schedules)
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
                warm_up=0.01 if number else 0.2,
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
