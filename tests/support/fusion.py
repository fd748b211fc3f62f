"""Functions that each become one kernel. Each takes x (16, 32), w (32, 32) and b (32,)."""

import torch
import torch.nn.functional as F

from support.helpers import sample


def arguments():
    return sample(16, 32), sample(32, 32), sample(32)


def _long_chain(x, w, b):
    for _ in range(40):
        x = (x * 0.5 + b).abs() - x * 0.25
    return x


ONE_KERNEL = {
    "sin + cos": lambda x, w, b: torch.sin(x) + torch.cos(x),
    "a chain with a broadcast": lambda x, w, b: torch.sigmoid(x * b + 1).neg().exp() / 2,
    "a diamond": lambda x, w, b: (y := x.tanh()) * 2 + y.abs(),
    "several outputs": lambda x, w, b: (y := x + b, y.relu(), y * y),
    "casts and masks": lambda x, w, b: torch.where(x > b, x, 0.5) + (x < 0).float(),
    "through views": lambda x, w, b: ((x + 1).t().unsqueeze(0) * 2)[:, 1:].relu(),
    "a producer of a reduction": lambda x, w, b: (x * b).abs().sum(1),
    "a consumer of a reduction": lambda x, w, b: x.amax(1).tanh() + 1,
    "softmax": lambda x, w, b: x.softmax(-1),
    "scaled and masked softmax": lambda x, w, b: (x * 0.5 + b).softmax(-1) * 2,
    "layer_norm": lambda x, w, b: F.layer_norm(x, (32,), b, b),
    "layer_norm of a sum": lambda x, w, b: F.layer_norm(x + w[:16], (32,), b, b),
    "rms_norm": lambda x, w, b: F.rms_norm(x, (32,), b),
    "linear": lambda x, w, b: F.linear(x, w, b),
    "relu(linear)": lambda x, w, b: F.linear(x, w, b).relu(),
    "gelu(linear) + residual": lambda x, w, b: F.gelu(F.linear(x, w, b)) + x,
    "silu(matrix-vector)": lambda x, w, b: F.silu(F.linear(x[:1], w, b)),
    "softmax down columns": lambda x, w, b: (x * 2 + b).softmax(0) * 3,
    "batched linear": lambda x, w, b: F.linear(x.view(2, 8, 32), w, b).relu(),
    "unused work": lambda x, w, b: ((x @ w).softmax(0), x + 1)[1],
    "a long chain": _long_chain,
}
#: The same holds for these with dynamic shapes.
DYNAMIC = ["sin + cos", "softmax", "layer_norm", "relu(linear)"]
