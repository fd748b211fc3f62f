"""Times `load` to its first result, beside the first call of `torch.compile`, on warm caches.

Each runs in a process of its own. Neither clock counts imports, nor building the model.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

import torch_webgpu

sys.path.append(str(Path(__file__).parents[1] / "examples"))

MODELS = ("minilm", "resnet18", "gpt2")
TARGET = 3
TRIALS = 3
Timed = tuple[float, torch.Tensor]


def timed(run: Callable[[], torch.Tensor]) -> Timed:
    start = time.perf_counter()
    with torch.no_grad():
        result = run()
    return time.perf_counter() - start, result


def loading(path: Path, inputs: tuple[torch.Tensor, ...]) -> Timed:
    return timed(lambda: torch_webgpu.load(path)(*inputs))


def build(name: str, is_random: bool) -> tuple[torch.nn.Module, tuple[torch.Tensor, ...], Any]:
    """The model, an example call, and the dynamic sizes."""
    # Imported late, so that the process that loads a file has none of the models' libraries.
    import export_models

    if not is_random:
        return export_models.MODELS[name]()
    from comparison.unpretrained import random_weights

    with random_weights():
        return export_models.MODELS[name]()


def compiling(name: str, is_random: bool) -> Timed:
    model, inputs, _ = build(name, is_random)
    compiled = torch.compile(model, backend=torch_webgpu.webgpu_backend, fullgraph=True)
    return timed(lambda: compiled(*inputs))


def warm_seconds(expected: torch.Tensor, trial: Callable[..., Timed], *args: object) -> float:
    """The median of several processes, after one that fills the caches."""
    times = []
    for _ in range(1 + TRIALS):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, result = pool.submit(trial, *args).result()
        if not (result - expected).norm() < 1e-4 * expected.norm():
            raise ValueError(f"{trial.__name__} gave a wrong result")
        times.append(seconds)
    print(f"  {trial.__name__}:", *(f"{seconds:.2f}" for seconds in times[1:]))
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    args = parser.parse_args()

    print(next(adapter["name"] for adapter in torch_webgpu.adapters() if adapter["selected"]))
    for name in args.only:
        model, inputs, sizes = build(name, args.random_weights)
        with torch.no_grad():
            expected = model(*inputs)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.safetensors")
            torch_webgpu.export(model, inputs, path, sizes)
            load = warm_seconds(expected, loading, path, inputs)
        first_call = warm_seconds(expected, compiling, name, args.random_weights)
        ratio = first_call / load
        verdict = f"{ratio:.1f}× of {TARGET}×, {'met' if ratio >= TARGET else 'MISSED'}"
        print(f"{name:<10} load {load:.2f} s, compile {first_call:.2f} s: {verdict}", flush=True)


if __name__ == "__main__":
    main()
