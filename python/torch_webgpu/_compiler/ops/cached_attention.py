"""Attention over a KV cache, which reads only the keys that its mask can leave.

It is `scaled_dot_product_attention` with a bool mask, except that a NaN in a hidden key need not
show. So a causal mask or a sliding window becomes the kernel's own range of keys.
"""

import functools

import torch

from ..ir import index, scalar
from ..ir.high_ir import Tensor, View
from ..ir.index import Index
from ..ir.scalar import Apply, Scalar, apply
from . import affine
from .attention import Heads, forward
from .common import broadcast, replaced
from .flash import Mask
from .registry import Meta, lowers

_library = torch.library.Library("torch_webgpu", "FRAGMENT")
_library.define(
    "cached_attention(Tensor query, Tensor key, Tensor value, Tensor mask, float scale) -> Tensor"
)
CACHED_ATTENTION = torch.ops.torch_webgpu.cached_attention.default


@torch.library.register_fake(CACHED_ATTENTION, lib=_library)
def _traced(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: object) -> object:
    return query.new_empty((*query.shape[:3], value.shape[3]))


def _on_cpu(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor, scale: float
) -> torch.Tensor:
    """For `export`, which runs a model to check its trace."""
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(query, key, value, mask, scale=scale, enable_gqa=True).contiguous()


_library.impl(CACHED_ATTENTION, _on_cpu, "CPU")


@lowers(CACHED_ATTENTION)
def cached_attention(
    out: Meta, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float
) -> Tensor:
    repeats = _repeats(key, value)
    key, value = (_distinct_heads(each, repeats) for each in (key, value))
    heads = Heads(query, key)
    means, _ = forward(
        heads,
        query,
        key,
        value,
        lambda _, score: score * scale,
        lambda at: _declared(broadcast(mask, at), at[3]),
    ).under_softmax(query.shape[:3], 0.0)
    return heads.for_queries(out, means)


def _distinct_heads(tensor: Tensor, repeats: int) -> Tensor:
    shape = replaced(tensor.shape, 1, tensor.shape[1] // repeats)
    at = index.axes(shape)
    return View(shape, tensor.dtype, tensor[replaced(at, 1, at[1] * repeats)])


def _repeats(*tensors: Tensor) -> int:
    """How many neighbouring heads are views of one, as models make them for grouped queries."""
    heads = tensors[0].shape[1]

    def is_repeated(tensor: Tensor, count: int) -> bool:
        batch, group, repeat, *rest = index.axes(
            (tensor.shape[0], heads // count, count, *tensor.shape[2:])
        )
        return not affine.varies(tensor[(batch, group * count + repeat, *rest)], repeat)

    counts = (n for n in range(heads, 1, -1) if heads % n == 0) if isinstance(heads, int) else ()
    return next((n for n in counts if all(is_repeated(each, n) for each in tensors)), 1)


def _declared(keep: Scalar, key: Index) -> Mask:
    """The mask with the bounds on the key that `keep` implies."""
    firsts, lasts, is_covered = [], [], True
    for test in affine.conjuncts(affine.spelled_out(keep)):
        if isinstance(test, Apply) and test.op in ("lt", "le"):
            (low, high), gap = test.operands, int(test.op == "lt")
            if affine.addends(low, key) == [] and not affine.varies(high, key):
                lasts.append(_clamped(high) - gap if gap else _clamped(high))
                continue
            if affine.addends(high, key) == [] and not affine.varies(low, key):
                firsts.append(_clamped(low) + gap if gap else _clamped(low))
                continue
        is_covered = False
    return Mask(
        functools.reduce(functools.partial(apply, "max"), firsts) if firsts else None,
        functools.reduce(functools.partial(apply, "min"), lasts) if lasts else None,
        scalar.TRUE if is_covered else keep,
    )


def _clamped(bound: Scalar) -> Scalar:
    """As an int32 that compares alike with every key."""
    return apply("min", apply("max", bound, -1), 2**31 - 2).to(torch.int32)
