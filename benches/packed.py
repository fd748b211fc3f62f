"""Times the linear layers of Llama-3-8B with packed weights, beside bfloat16.

Each case runs on enough copies of its weight to overflow the GPU's cache, as a real model does.
"""

import argparse
import statistics
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

import torch_webgpu
from torch_webgpu._packed.formats import format_named
from torch_webgpu._profiling import profile
from torch_webgpu.packed import PackedLinear

#: The inputs, the outputs, and how many such matrices one kernel multiplies.
SHAPES = {
    "attention": (4096, 4096, 1),
    "key": (4096, 1024, 1),
    "gate-up": (4096, 14336, 2),
    "down": (14336, 4096, 1),
    "head": (4096, 128256, 1),
}
CACHE_BYTES = 120 << 20
MOST_COPIES = 14


def layer(format: str, inputs: int, outputs: int) -> nn.Module:
    if format == "bf16":
        plain = nn.Linear(inputs, outputs, bias=False, device="meta")
        rows = torch.randn(64, inputs).bfloat16().to("webgpu")
        plain.weight = nn.Parameter(rows.repeat(outputs // 64, 1), requires_grad=False)
        return plain
    # With the top exponent bit of each half cleared, whatever is read as a scale is finite.
    words = torch.randint(-(2**31), 2**31, (64, format_named(format).row_words(inputs))).int()
    words = (words & ~0x40004000).to("webgpu").repeat(outputs // 64, 1)
    return PackedLinear(words, format, inputs)


def each_layer(layers: list[list[nn.Module]], inputs: list[Tensor]) -> list[Tensor]:
    products = [[each(x) for each in group] for group, x in zip(layers, inputs, strict=True)]
    return [nn.functional.silu(gate) * up[0] if up else gate for gate, *up in products]


class Case:
    def __init__(self, format: str, shape: str, rows: int) -> None:
        inputs, outputs, count = SHAPES[shape]
        self.name, self.flops = f"{format} {shape} x{rows}", 2 * rows * inputs * outputs * count
        self.layers = [[layer(format, inputs, outputs) for _ in range(count)]]
        self.bytes = count * sum(each.nbytes for each in self.layers[0][0].parameters())
        for _ in range(min(CACHE_BYTES // self.bytes, MOST_COPIES) if rows <= 32 else 0):
            self.layers.append([layer(format, inputs, outputs) for _ in range(count)])
        self.inputs = [torch.randn(rows, inputs).bfloat16().to("webgpu") for _ in self.layers]
        torch.compiler.reset()
        self.compiled = torch.compile(each_layer, backend="webgpu", fullgraph=True, dynamic=False)

    def report(self, config: Mapping[str, Any] | None = None, warm_up: float = 0.5) -> str:
        arguments = self.compiled, self.layers, self.inputs
        times = profile(*arguments, repeats=7, warm_up=warm_up, config=config)
        each = len(times) // len(self.layers)
        seconds = sum(statistics.median(t.seconds for t in times[n::each]) for n in range(each))
        speed = f"{self.bytes / seconds / 1e9:6.0f} GB/s {self.flops / seconds / 1e12:6.1f} TFLOP/s"
        return f"{self.name:28} {seconds * 1e6:7.1f} us {speed}  {times[0].schedule}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=["bf16", "Q4_0", "Q4_K", "Q6_K", "Q8_0"])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 8, 512])
    options = parser.parse_args()
    torch_webgpu.enable_device()
    for rows in options.rows:
        for shape in options.shapes:
            for format in options.formats:
                print(Case(format, shape, rows).report(), flush=True)


if __name__ == "__main__":
    main()
