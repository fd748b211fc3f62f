"""The rows of the wide benchmark, each with its target for CUDA eager's time over ours."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from comparison import models
from comparison.cases import (
    Case,
    Kind,
    build_kernel,
    causal_attention,
    layer_norm,
    linear,
    matmul,
    spelled,
)
from comparison.models import Workload

from . import matrices, zoo

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
SUFFIXES = {F32: "f32", F16: "f16", BF16: "bf16"}
KERNEL_GROUPS = ("matmul", "attention", "convolution", "ops", "linalg")
MODEL_GROUPS = ("inference", "training", "latency")
#: The targets for the geometric mean of a group: compiled, and on the eager device.
MEAN_TARGETS = {"inference": (1.1, 0.7), "training": (1.1, 0.7)}

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Row(Case):
    """In training, `dtype` is that of autocast, and the weights stay in float32."""

    target: float = 0
    #: Whether a kernel's time includes the gradients of all its inputs.
    has_backward: bool = False


def kernel(
    group: str,
    name: str,
    function: Callable[..., Any],
    shapes: list[Shape],
    targets: dict[torch.dtype, float],
    build: Callable[..., Workload] = build_kernel,
) -> list[Row]:
    return [
        Row(
            f"{name}-{SUFFIXES[dtype]}",
            group,
            spelled(*shapes[0]),
            partial(build, function, *shapes),
            dtype=dtype,
            target=target,
            has_backward=name.endswith("backward"),
        )
        for dtype, target in targets.items()
    ]


def halves(target: float) -> dict[torch.dtype, float]:
    return {F16: target, BF16: target}


def matmul_rows(small: bool) -> list[Row]:
    side, features = (64, 96) if small else (4096, 14336)
    rows = partial(kernel, "matmul")
    return [
        *rows("matmul", matmul, [(side, side)] * 2, halves(0.5)),
        *rows("linear-32-rows", linear, [(32, side), (features, side)], halves(0.85)),
    ]


def attention_rows(small: bool) -> list[Row]:
    def heads(batch: int, count: int, length: int, width: int) -> Shape:
        return (1, 2, min(length, 24), width // 8) if small else (batch, count, length, width)

    rows, plain = partial(kernel, "attention"), functional.scaled_dot_product_attention
    cache = heads(8, 32, 8192, 128)
    return [
        *rows("attention-causal", causal_attention, [heads(2, 32, 2048, 128)] * 3, halves(0.45)),
        # Its target is 0.8 of the row above.
        *rows("attention-flex", matrices.flex_causal, [heads(2, 32, 2048, 128)] * 3, {F16: 0.36}),
        *rows("attention-backward", causal_attention, [heads(8, 16, 1024, 64)] * 3, halves(0.35)),
        *rows(
            "attention-decode",
            plain,
            [(*cache[:2], 1, cache[3]), cache, cache],
            {F16: 0.85},
            build=build_quickly,
        ),
        *rows("attention-head-512", plain, [heads(4, 1, 4096, 512)] * 3, {F16: 0.25}),
    ]


def convolution_rows(small: bool) -> list[Row]:
    def layer(batch: int, channels: int, side: int, taps: int, rank: int = 2) -> list[Shape]:
        if small:
            batch, channels, side = 2, 8, 6
        return [(batch, channels, *[side] * rank), (channels, channels, *[taps] * rank)]

    rows, same = partial(kernel, "convolution"), partial(functional.conv2d, padding=1)
    transposed = partial(functional.conv_transpose2d, stride=2, padding=1)
    strided, volume = partial(same, stride=2), partial(functional.conv3d, padding=1)
    return [
        *rows("conv", same, layer(32, 256, 56, 3), {F16: 0.5}),
        *rows("conv-backward", same, layer(32, 128, 56, 3), {F16: 0.6}),
        *rows("conv-transposed", transposed, layer(16, 256, 32, 4), {F16: 0.25, F32: 0.25}),
        *rows("conv-strided-backward", strided, layer(32, 128, 56, 3), {F16: 0.25, F32: 0.25}),
        *rows("conv-3d", volume, layer(4, 64, 32, 3, rank=3), {F16: 0.25}),
    ]


def sort(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return tuple(x.sort(stable=True))


def top_k(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return tuple(x.topk(50))


def median(x: torch.Tensor) -> torch.Tensor:
    return x.median(-1).values


def argmax(x: torch.Tensor) -> torch.Tensor:
    return x.argmax(-1)


def transpose(x: torch.Tensor) -> torch.Tensor:
    return x.t().contiguous()


def cumsum(x: torch.Tensor) -> torch.Tensor:
    return x.cumsum(0)


def fft(pairs: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(torch.fft.fft(torch.view_as_complex(pairs)))


def rfft(x: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(torch.fft.rfft(x))


def log_mel(audio: torch.Tensor, window: torch.Tensor, filters: torch.Tensor) -> torch.Tensor:
    """Whisper's features."""
    frames = torch.stft(audio, len(window), 160, window=window, return_complex=True)
    levels = (filters.abs() @ frames[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
    return (torch.maximum(levels, levels.max() - 8) + 4) / 4


def build_distinct(function: Callable[..., Any], shape: Shape) -> Workload:
    """PyTorch does not say which of two equal values comes first."""
    return function, (torch.randperm(torch.Size(shape).numel()).view(shape).float(),)


def build_quickly(function: Callable[..., Any], *shapes: Shape) -> Workload:
    with zoo.QuickDraws():
        return function, tuple(torch.empty(shape).normal_() for shape in shapes)


def op_rows(small: bool) -> list[Row]:
    def rows(name: str, function: Callable[..., Any], *shapes: Shape, **more: Any) -> list[Row]:
        sizes = [tuple(min(size, 70) for size in shape) if small else shape for shape in shapes]
        return kernel("ops", name, function, sizes, {F32: 0.6}, **more)

    audio = (2, 1600) if small else (32, 480_000)
    return [
        *rows("sort-long", sort, (1 << 24,)),
        *rows("sort-rows", sort, (4096, 4096)),
        *rows("top-k", top_k, (64, 128_256), build=build_distinct),
        *rows("median", median, (4096, 4096)),
        *rows("argmax", argmax, (8, 151_936)),
        *rows("transpose", transpose, (8192, 8192)),
        *rows("cumsum", cumsum, (1 << 26,)),
        *rows("layer-norm-backward", layer_norm, (32768, 1024), (1024,), (1024,)),
        *(row for n in (400, 4096, 65_536) for row in rows(f"fft-{n}", fft, (2**24 // n, n, 2))),
        *(row for n in (400, 4096) for row in rows(f"rfft-{n}", rfft, (2**25 // n, n))),
        *kernel("ops", "log-mel", log_mel, [audio, (400,), (80, 201)], {F32: 1.5}),
    ]


def linalg_rows(small: bool) -> list[Row]:
    def rows(function: Callable[..., Any], shape: Shape, target: float) -> list[Row]:
        name = f"{function.__name__}-{shape[-1]}"
        shape = tuple(min(size, 12) for size in shape) if small else shape
        return kernel("linalg", name, function, [shape], {F32: target}, matrices.build_regular)

    batched = matrices.solve, matrices.inverse, matrices.svd
    large = matrices.cholesky, matrices.lu, matrices.qr
    return [
        *(row for each in batched for row in rows(each, (10_000, 16, 16), 1.0)),
        *(row for each in large for row in rows(each, (2048, 2048), 0.3)),
    ]


def model_rows(small: bool) -> list[Row]:
    """Those that take longest to compile come first."""

    def row(group: str, name: str, dtype: torch.dtype, build: Any, *sizes: int) -> Row:
        is_training = group == "training"
        return Row(
            f"{name}{'-step' * is_training}-{SUFFIXES[dtype]}",
            group,
            spelled(*sizes),
            partial(zoo.build, build, is_training, small, *sizes),
            Kind.TRAINING if is_training else Kind.MODEL,
            dtype,
            target=0.75 if is_training else 0.7,
        )

    def latency(name: str, build: Callable[..., Workload], size: int) -> Row:
        workload = partial(build, 1, 32 if small else size, small)
        return Row(f"{name}-b1-f32", "latency", spelled(1, size), workload, Kind.MODEL, target=4.5)

    inference, training = partial(row, "inference"), partial(row, "training")
    return [
        inference("unet", F16, zoo.unet, 8, 64),
        training("resnet50", F16, zoo.resnet, 64, 224),
        training("convnext", BF16, zoo.convnext, 32, 224),
        training("resnet50", F32, zoo.resnet, 32, 224),
        training("llama", BF16, zoo.llama, 4, 1024),
        training("vit", BF16, zoo.vit, 32, 224),
        training("gpt2", F32, zoo.gpt2, 4, 512),
        inference("swin", F16, zoo.swin, 64, 224),
        inference("t5", BF16, zoo.t5, 16, 512),
        inference("whisper", F16, zoo.whisper, 8, 128),
        inference("vae", F16, zoo.vae, 2, 64),
        inference("llama-prefill", BF16, zoo.llama, 4, 2048),
        inference("efficientnet", F16, zoo.efficientnet, 128, 224),
        inference("convnext", BF16, zoo.convnext, 64, 224),
        inference("vit", F16, zoo.vit, 64, 224),
        inference("resnet50", F16, zoo.resnet, 128, 224),
        latency("bert", models.build_bert, 128),
        latency("resnet50", models.build_resnet, 224),
    ]


def all_rows(small: bool) -> list[Row]:
    families = matmul_rows, attention_rows, convolution_rows, op_rows, linalg_rows, model_rows
    return [row for family in families for row in family(small)]
