"""The work that is timed. It is built in float32 on the CPU, and each peer converts it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial

import torch
from torch.nn import functional

from . import models
from .models import Workload

FLOAT = torch.float32.itemsize


class Kind(Enum):
    """How a case is timed."""

    KERNEL = "GPU time"
    HOST_MODEL = "by the clock, CPU tensors in and out"
    MODEL = "by the clock, device tensors, ending in a synchronize"
    GENERATION = "greedy generate by the clock, device tensors, ending in a synchronize"
    TRAINING = "forward, backward and eager AdamW by the clock, ending in a synchronize"
    FIRST_CALL = "compiling and one call, in a new process with empty caches"
    EAGER_OP = "the host's time to queue one warm eager op"


@dataclass(frozen=True)
class Case:
    name: str
    #: Cases that are run together.
    group: str
    shape: str
    build: Callable[[], Workload]
    kind: Kind = Kind.KERNEL
    dtype: torch.dtype = torch.float32
    bytes_moved: int | None = None
    flops: int | None = None
    new_tokens: int = 0
    layers: int = 0

    @property
    def tolerance(self) -> float:
        """For the norm of the error over that of the result."""
        if self.dtype == torch.float32:
            return 1e-4  # Tight enough that TF32 arithmetic in a matmul fails.
        # A kernel rounds its inputs and its result. A model's few hundred roundings add as noise.
        return (2 if self.kind is Kind.KERNEL else 16) * torch.finfo(self.dtype).eps


def copy(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


def gated_residual(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return functional.silu(x) * y + x


def sin_plus_cos(x: torch.Tensor) -> torch.Tensor:
    return x.sin() + x.cos()


def softmax(x: torch.Tensor) -> torch.Tensor:
    return x.softmax(-1)


def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias)


def row_sum(x: torch.Tensor) -> torch.Tensor:
    return x.sum(-1)


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b


def causal_attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    return functional.scaled_dot_product_attention(query, key, value, is_causal=True)


def linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return functional.linear(x, weight)


def depthwise(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return functional.conv2d(x, weight, padding=weight.shape[-1] // 2, groups=len(weight))


def build_kernel(function: Callable[..., torch.Tensor], *shapes: tuple[int, ...]) -> Workload:
    return function, tuple(torch.randn(shape) for shape in shapes)


def build_matvec(rows: int, columns: int) -> Workload:
    return torch.nn.Linear(columns, rows, bias=False).eval(), (torch.randn(1, columns),)


def spelled(*sizes: int) -> str:
    return "×".join(map(str, sizes))


def streaming_cases(small: bool) -> list[Case]:
    """Kernels bound by memory. Their bytes count each input and output once."""
    count = 1 << (16 if small else 26)
    flat = (count,)

    def case(
        name: str, moved: int, function: Callable[..., torch.Tensor], *shapes: tuple[int, ...]
    ) -> Case:
        build = partial(build_kernel, function, *shapes)
        return Case(name, "streaming", spelled(*shapes[0]), build, bytes_moved=moved * FLOAT)

    cases = [
        case("copy", 2 * count, copy, flat),
        case("pointwise-gated", 3 * count, gated_residual, flat, flat),
        case("pointwise-sincos", 2 * count, sin_plus_cos, flat),
    ]
    for width in 1024, 4096:
        matrix, row = (count // width, width), (width,)
        cases += [
            case(f"softmax-{width}", 2 * count, softmax, matrix),
            case(f"layer_norm-{width}", 2 * count + 2 * width, layer_norm, matrix, row, row),
            case(f"sum-{width}", count + count // width, row_sum, matrix),
        ]
    rows, columns = 1187 if small else 151_936, 896
    moved = (rows * columns + rows + columns) * FLOAT
    build = partial(build_matvec, rows, columns)
    return [*cases, Case("matvec", "streaming", spelled(rows, columns), build, bytes_moved=moved)]


def product(name: str, group: str, m: int, n: int, k: int, *, is_linear: bool = False) -> Case:
    """A linear layer keeps its right factor transposed."""
    function, right = (linear, (n, k)) if is_linear else (matmul, (k, n))
    build = partial(build_kernel, function, (m, k), right)
    return Case(name, group, spelled(m, n, k), build, flops=2 * m * n * k)


def product_cases(small: bool) -> list[Case]:
    side = 128 if small else 4096
    square = product("matmul-square", "matmul", side, side, side)
    shape = (1, 2, 48, 16) if small else (4, 16, 2048, 64)
    batch, heads, length, width = shape
    attention = Case(
        "attention-causal-f16",
        "attention",
        spelled(*shape),
        partial(build_kernel, causal_attention, shape, shape, shape),
        dtype=torch.float16,
        # Two products, of which the mask leaves half.
        flops=2 * batch * heads * length * length * width,
    )
    return [
        square,
        product("matmul-odd", "matmul", side - 3, side - 1, side - 5),
        replace(square, name="matmul-square-f16", dtype=torch.float16),
        attention,
    ]


def shape_cases(small: bool) -> list[Case]:
    """The linear layers of BERT-base and Llama-7B for few and many tokens, and odd products."""
    families = {"bert": (768, 3072, (128, 2048)), "llama": (4096, 11008, (1, 512))}
    sizes = {
        f"{family}-{layer}-{rows}": (rows, *features)
        for family, (width, inner, counts) in families.items()
        for rows in counts
        for layer, features in [
            ("qkv", (width, width)),
            ("up", (inner, width)),
            ("down", (width, inner)),
        ]
    }
    odd = {"odd-small": (333, 777, 555), "odd-flat": (49, 2049, 1025), "odd-deep": (257, 255, 8191)}
    return [
        product(
            f"mm-{name}",
            "shapes",
            *(-(-size // 64) if small else size for size in each),
            is_linear=name in sizes,
        )
        for name, each in (sizes | odd).items()
    ]


def thin_cases(small: bool) -> list[Case]:
    """Products with too few rows for tiles."""
    features, (batch, side) = (172, 64) if small else (11008, 4096), (1, 8) if small else (16, 56)
    cases = [product(f"rows-{rows}", "thin", rows, *features, is_linear=True) for rows in (2, 8)]
    for taps in 3, 7:
        shape = (batch, 96, side, side)
        build = partial(build_kernel, depthwise, shape, (96, 1, taps, taps))
        moved = 2 * math.prod(shape) * FLOAT
        cases.append(Case(f"depthwise-{taps}", "thin", spelled(*shape), build, bytes_moved=moved))
    return cases


def inference_cases(small: bool) -> list[Case]:
    length, side = (16, 32) if small else (128, 224)
    families = [
        ("bert", models.build_bert, length, (length,)),
        ("resnet50", models.build_resnet, side, (3, side, side)),
        ("vit", models.build_vit, side, (3, side, side)),
    ]
    cases = []
    for family, build, size, sample in families:
        for batch in 1, 16:
            name, shape = f"{family}-b{batch}", spelled(batch, *sample)
            case = Case(name, family, shape, partial(build, batch, size, small), Kind.MODEL)
            cases.append(case)
            if batch == 1:
                cases.append(replace(case, name=f"{name}-f16", dtype=torch.float16))
            cases.append(
                replace(case, name=f"{name}-host", group=f"{family}-host", kind=Kind.HOST_MODEL)
            )
    return cases


def language_model_cases(small: bool) -> list[Case]:
    prompt, new_tokens = (4, 4) if small else (32, 128)
    batch, length = (2, 8) if small else (8, 256)
    qwen = partial(models.build_qwen, prompt, small)
    gpt2 = partial(models.build_gpt2, batch, length, small)
    tokens = f"{prompt}+{new_tokens}"
    return [
        Case(
            "qwen-f16",
            "generate",
            tokens,
            qwen,
            Kind.GENERATION,
            torch.float16,
            new_tokens=new_tokens,
        ),
        Case("gpt2-step", "train", spelled(batch, length), gpt2, Kind.TRAINING),
    ]


def first_call_cases(small: bool) -> list[Case]:
    length = 16 if small else 128
    shape, bert = spelled(1, length), partial(models.build_bert, 1, length, small)
    cases = [Case("first-call", "first-call", shape, bert, Kind.FIRST_CALL)]
    for name, layers in ("shallow", 1 if small else 12), ("deep", 3 if small else 120):
        build = partial(models.build_deep_bert, layers, length, small)
        shape = f"{layers} layers"
        cases.append(
            Case(f"compile-{name}", "scaling", shape, build, Kind.FIRST_CALL, layers=layers)
        )
    return cases


def eager_cases() -> list[Case]:
    """So small that the GPU keeps up with the host."""
    matrix = (16, 64)
    ops = {
        "add": (torch.add, matrix, matrix),
        "softmax": (softmax, matrix),
        "linear": (functional.linear, matrix, (64, 64), (64,)),
    }
    return [
        Case(f"eager-{name}", "eager", spelled(*matrix), partial(build_kernel, *op), Kind.EAGER_OP)
        for name, op in ops.items()
    ]


def all_cases(small: bool) -> list[Case]:
    return [
        *streaming_cases(small),
        *product_cases(small),
        *shape_cases(small),
        *thin_cases(small),
        *inference_cases(small),
        *language_model_cases(small),
        *first_call_cases(small),
        *eager_cases(),
    ]
