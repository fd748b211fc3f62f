"""Times kernels under every candidate schedule, to tune the defaults in `rust/src/kernels`.

All cases compile side by side, and are then timed one at a time. A result that differs from the
default schedule's is marked.
"""

import argparse
import json
import multiprocessing
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.synchronize import Barrier, Lock
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from comparison import cases
from torch_webgpu import _native
from torch_webgpu._profiling import DispatchTime, profile
from torch_webgpu._runtime.graph import launcher

Config = dict[str, Any]
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


@dataclass
class Case:
    function: Callable[..., torch.Tensor]
    shapes: list[tuple[int, ...]]
    dtype: torch.dtype
    backward: bool = False


def convolution(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return functional.conv2d(x, weight, padding=weight.shape[-1] // 2).relu()


def attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    return functional.scaled_dot_product_attention(query, key, value, enable_gqa=True)


def all_cases() -> dict[str, Case]:
    count = 1 << 26
    found: dict[str, tuple[Any, ...]] = {
        "gated": (cases.gated_residual, [(count,)] * 2),
        "softmax": (cases.softmax, [(count // 4096, 4096)]),
        "layer_norm": (cases.layer_norm, [(count // 1024, 1024), (1024,), (1024,)]),
        "gemv": (functional.linear, [(1, 896), (151_936, 896)]),
        "square": (cases.matmul, [(4096, 4096)] * 2),
        "odd": (cases.matmul, [(4093, 4091), (4091, 4095)]),
        "small-attention": (attention, [(1, 12, 128, 64)] * 3),
        "wide-attention": (attention, [(2, 1, 4096, 512)] * 3),
        "decoding": (attention, [(1, 32, 1, 128), *[(1, 8, 16384, 128)] * 2]),
    }
    for width in 64, 128:
        shapes = [(4, 16, 2048, width)] * 3
        found[f"causal-{width}"] = (cases.causal_attention, shapes)
        found[f"backward-{width}"] = (cases.causal_attention, shapes, True)
    for rows in 8, 32:
        found[f"rows-{rows}"] = (functional.linear, [(rows, 4096), (11008, 4096)])
    for rows in 128, 2048:
        for inner, columns in (768, 768), (768, 3072), (3072, 768):
            shapes = [(rows, inner), (columns, inner), (columns,)]
            found[f"linear-{rows}x{columns}x{inner}"] = (functional.linear, shapes)
    for batch in 1, 32:
        for side, width in (56, 64), (14, 256):
            for inputs, taps in (4 * width, 1), (width, 3):
                shapes = [(batch, inputs, side, side), (width, inputs, taps, taps)]
                found[f"convolution-{batch}x{side}x{inputs}x{taps}"] = (convolution, shapes)
    return {
        f"{name}-{suffix}": Case(function, shapes, dtype, *rest)
        for name, (function, shapes, *rest) in found.items()
        for suffix, dtype in DTYPES.items()
    }


class Runner:
    def __init__(self, case: Case) -> None:
        # Parameters stay on the GPU, so that no schedule waits for an upload.
        tensors = (torch.randn(shape).to(case.dtype) for shape in case.shapes)
        self.args = [torch.nn.Parameter(each, case.backward) for each in tensors]
        self.compiled = torch.compile(case.function, backend="webgpu", dynamic=False)
        self.backward = case.backward
        self.result = torch.empty(0)

    def call(self) -> None:
        self.result = self.compiled(*self.args)
        if self.backward:
            self.result = torch.autograd.grad(self.result, self.args, self.result.detach())[1]

    def run(self, config: Config, repeats: int, warm_up: float = 0) -> list[DispatchTime]:
        return profile(self.call, repeats=repeats, warm_up=warm_up, config=config)

    def candidates(self, most: int) -> list[Config]:
        found: list[str] = []

        def launch(program: _native.Program, symbols: list[int], *arguments: Any) -> None:
            found.extend(each for kernel in program.plan(symbols)[1] for each in kernel[:most])
            program.run(symbols, *arguments)

        token = launcher.set(launch)
        self.call()
        launcher.reset(token)
        return [json.loads(each) for each in dict.fromkeys(found)]


def sweep(name: str, options: argparse.Namespace, compiled: Barrier, turn: Lock) -> None:
    try:
        case = all_cases()[name]
        runner = Runner(case)
        further = json.loads(options.configs.read_text()).get(name, []) if options.configs else []
        configs = [{}, *runner.candidates(options.most), *further]
        expected, errors = runner.result.float(), []
        for config in configs:
            runner.run(config, 1)
            errors.append(float(torch.dist(runner.result.float(), expected) / expected.norm()))
    finally:
        compiled.wait()
    with turn:
        times = [runner.run(config, 7, 0.005 if config else 0.1) for config in configs]
        print(name)
        order = sorted(range(len(times)), key=lambda n: sum(each.seconds for each in times[n]))
        for place, number in enumerate(order):
            is_wrong = not errors[number] < max(1e-5, 2 * torch.finfo(case.dtype).eps)
            if place < options.best or number == 0 or is_wrong:
                marks = " (default)" * (number == 0) + " WRONG" * is_wrong
                print(describe(times[number], configs[number]) + marks, flush=True)


def describe(times: list[DispatchTime], config: Config) -> str:
    slowest = max(times, key=lambda each: each.seconds)
    parts = " + ".join(f"{each.seconds * 1e6:.0f}" for each in times)
    split = f", split-K {config['split_k']}" if (config.get("split_k") or 1) > 1 else ""
    total = sum(each.seconds for each in times) * 1e6
    return f"{total:9.1f} us  {slowest.schedule}{split}" + f" [{parts}]" * (len(times) > 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("words", nargs="+", help="each picks the cases whose names contain it")
    add("--best", type=int, default=5, help="how many schedules to print")
    add("--most", type=int, default=24, help="how many of a kernel's candidates to try")
    add("--configs", type=Path, help="a JSON file with further configs to try, by case")
    options = parser.parse_args()
    names = [name for name in all_cases() if any(word in name for word in options.words)]
    if not names:
        parser.error(f"no case matches; there are {', '.join(all_cases())}")
    context = multiprocessing.get_context("spawn")
    shared = (options, context.Barrier(len(names)), context.Lock())
    workers = [context.Process(target=sweep, args=(name, *shared)) for name in names]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    main()
