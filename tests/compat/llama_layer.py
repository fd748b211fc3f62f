"""One decode step of a Llama layer, written by hand in the Low IR as six kernels.

1. RMS norm, the Q, K and V projections, the rotary embedding, and both cache writes.
2. Attention scores.
3. Softmax and the weighted sum of values.
4. The output projection and its residual.
5. RMS norm, gate and up, and SiLU.
6. The down projection and its residual.
"""

import torch

from torch_webgpu._compiler.ir import sizes
from torch_webgpu._compiler.ir.enums import Family, Role
from torch_webgpu._compiler.ir.index import as_index, axes
from torch_webgpu._compiler.ir.low_ir import Body, Buffer, Kernel, Program
from torch_webgpu._compiler.ir.scalar import bits_of

HIDDEN, HEADS, KV_HEADS, WIDTH, MIDDLE, CAPACITY = 64, 4, 2, 16, 96, 12
HALF, SHARING, EPS = WIDTH // 2, HEADS // KV_HEADS, 1e-6

SHAPES = {
    "x": (HIDDEN,),
    "cos": (HALF,),
    "sin": (HALF,),
    "norm1": (HIDDEN,),
    # The rows of Q, then K, then V.
    "qkv": ((HEADS + 2 * KV_HEADS) * WIDTH, HIDDEN),
    "o": (HIDDEN, HEADS * WIDTH),
    "norm2": (HIDDEN,),
    "gate": (MIDDLE, HIDDEN),
    "up": (MIDDLE, HIDDEN),
    "down": (HIDDEN, MIDDLE),
    # The keys of every head, then the values.
    "cache": (2 * KV_HEADS, CAPACITY, WIDTH),
    "out": (HIDDEN,),
}
ROLES = {
    "x": Role.INPUT,
    "cos": Role.INPUT,
    "sin": Role.INPUT,
    "cache": Role.STATE,
    "out": Role.OUTPUT,
}


class Writer:
    def __init__(self, program, name, family, shape):
        self.body = Body(program, [], family, shape)
        self.at, self.load, self.store = axes(shape), self.body.load, self.body.store
        program.kernels.append(Kernel(name, self.body.operands, [self.body]))

    def __call__(self, op, *values):
        return self.body.add("apply", op, values)

    def number(self, value):
        return self.body.add("const", "f32", bits_of(value, torch.float32))

    def below(self, index, limit):
        sides = (self.body.add("index", self.body.index(as_index(i))) for i in (index, limit))
        return self("lt", *sides)

    def dot(self, left, right):
        return self.body.add("reduce", "add", self("mul", left, right))

    def contract(self, a, b):
        return self.body.add("contract", {"axis": 3, "a": a, "b": b, "precision": "exact"})

    def rms_norm(self, x, scale):
        mean = self("div", self.dot(x, x), self.number(HIDDEN))
        return self(
            "mul", self("mul", x, self("rsqrt", self("add", mean, self.number(EPS)))), scale
        )


def build():
    """The program's bytes. Its one symbol is the number of tokens already in the cache."""
    past = sizes.of(sizes.Symbol("past", 0, 5))
    keys = past + 1
    b = {
        n: Buffer(n, torch.float32, sizes.product(s), ROLES.get(n, Role.WEIGHT))
        for n, s in SHAPES.items()
    }
    temporaries = {"q": HIDDEN, "scores": HEADS * keys, "mixed": HIDDEN, "h": HIDDEN, "act": MIDDLE}
    b |= {n: Buffer(n, torch.float32, length, Role.TEMPORARY) for n, length in temporaries.items()}
    program = Program(list(b.values()))

    w = Writer(
        program, "norm, qkv, rotary, cache", Family.GEMM, (HEADS + 2 * KV_HEADS, 1, HALF, HIDDEN)
    )
    head, _, pair, k = w.at
    x = w.rms_norm(w.load(b["x"], k), w.load(b["norm1"], k))
    low, high = (
        w.contract(x, w.load(b["qkv"], (head * WIDTH + pair + h) * HIDDEN + k)) for h in (0, HALF)
    )
    cos, sin = w.load(b["cos"], pair), w.load(b["sin"], pair)
    turned = (
        w("sub", w("mul", low, cos), w("mul", high, sin)),
        w("add", w("mul", high, cos), w("mul", low, sin)),
    )
    is_query, is_turned = w.below(head, HEADS), w.below(head, HEADS + KV_HEADS)
    for half, plain, rotated in zip((0, HALF), (low, high), turned, strict=True):
        value = w.body.add("select", is_turned, rotated, plain)
        w.store(b["q"], head.within(HEADS) * WIDTH + pair + half, value, is_query)
        slot = (head - HEADS).within(2 * KV_HEADS) * CAPACITY + past
        w.store(b["cache"], slot * WIDTH + pair + half, value, w("not", is_query))

    w = Writer(program, "scores", Family.REDUCE, (HEADS, keys, WIDTH))
    head, key, d = w.at
    cached = w.load(b["cache"], (head // SHARING * CAPACITY + key) * WIDTH + d)
    score = w("mul", w.dot(w.load(b["q"], head * WIDTH + d), cached), w.number(WIDTH**-0.5))
    w.store(b["scores"], head * keys + key, score)

    w = Writer(program, "softmax, values", Family.REDUCE, (HEADS, WIDTH, keys))
    head, d, key = w.at
    score = w.load(b["scores"], head * keys + key)
    weight = w("exp", w("sub", score, w.body.add("reduce", "max", score)))
    cached = w.load(b["cache"], ((head // SHARING + KV_HEADS) * CAPACITY + key) * WIDTH + d)
    w.store(
        b["mixed"],
        head * WIDTH + d,
        w("div", w.dot(weight, cached), w.body.add("reduce", "add", weight)),
    )

    def project_and_add(source, matrix, residual, target):
        inner = b[source].length
        w = Writer(program, f"{matrix}, residual", Family.GEMM, (1, 1, HIDDEN, inner))
        *_, column, k = w.at
        total = w.contract(w.load(b[source], k), w.load(b[matrix], column * inner + k))
        w.store(b[target], column, w("add", total, w.load(b[residual], column)))

    project_and_add("mixed", "o", "x", "h")

    w = Writer(program, "norm, gate, up, silu", Family.GEMM, (1, 1, MIDDLE, HIDDEN))
    *_, column, k = w.at
    h = w.rms_norm(w.load(b["h"], k), w.load(b["norm2"], k))
    gate, up = (w.contract(h, w.load(b[name], column * HIDDEN + k)) for name in ("gate", "up"))
    silu = w("div", gate, w("add", w.number(1), w("exp", w("neg", gate))))
    w.store(b["act"], column, w("mul", silu, up))

    project_and_add("act", "down", "h", "out")
    return program.serialize()
