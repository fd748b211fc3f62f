"""Ops that the device composes of other ops, since tracing them as they are would not do."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._compiler.api import attention
from .._torch.dispatch import AUTOGRAD_KEY, BACKEND_KEY
from .._torch.layout import unexpanded
from .._torch.linalg_errors import PYTORCH_CHECK, check_info
from .._torch.private import VALUE_CHECKS, OpOverload, decompose
from .calls import Call
from .eager import kernel
from .fallback import refuse
from .library import aten, implements

implements(aten.scaled_dot_product_attention.default, keys=(AUTOGRAD_KEY, BACKEND_KEY))(attention)


@implements(aten.native_batch_norm.default, aten._native_batch_norm_legit.default)
def batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Tensor | None, variance: Tensor | None, *rest: Any
) -> Any:
    """One schema does not say that it updates the statistics, and the other that it always does."""
    training, momentum, eps = rest
    if mean is None or variance is None:
        return aten._native_batch_norm_legit.no_stats(x, weight, bias, *rest)
    inputs = (x, weight, bias, mean, variance)
    if training:
        return kernel(aten._native_batch_norm_legit.default)(*inputs, *rest)
    result, *saved = aten._native_batch_norm_legit_no_training(*inputs, momentum, eps)
    return result, *(each[:0] for each in saved)


@implements(aten._fused_moving_avg_obs_fq_helper.default)
def observe_and_fake_quantize(x: Tensor, *args: Any) -> Any:
    """The first call gives a per-channel observer's buffers their size."""
    state, (axis, *flags) = args[2:6], args[9:]
    if any(flags[:1]) and not state[0].numel():
        for buffer, start in zip(state, (math.inf, -math.inf, 1, 0), strict=True):
            buffer.resize_(x.shape[axis]).fill_(start)
    return kernel(aten._fused_moving_avg_obs_fq_helper.default)(x, *args)


@implements(aten._index_put_impl_.default)
def index_put_(
    x: Tensor, indices: Any, values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> Any:
    return kernel(aten.index_put_.default)(x, indices, values, accumulate)


def _refused(op: OpOverload) -> Callable[..., Any]:
    return lambda *args, **kwargs: refuse(Call(op, args, kwargs))


# PyTorch's own kernels for these read a tensor's memory from the host, on any device.
for _op in (aten._reshape_from_tensor.default, aten.choose_qparams_optimized.default):
    implements(_op, keys=(AUTOGRAD_KEY, BACKEND_KEY))(_refused(_op))


@implements(aten.tensor_split.tensor_indices_or_sections, keys=(AUTOGRAD_KEY, BACKEND_KEY))
def tensor_split(x: Tensor, places: Tensor, dim: int = 0) -> Any:
    """The host needs the places, so this waits for them."""
    return decompose(aten.tensor_split.tensor_indices_or_sections, x, places.cpu(), dim)


# PyTorch's way for these calls a helper that cannot be traced, or lists the devices that have one.
for _op in (aten.cummax.out, aten.cummin.out, aten.logcumsumexp.out, aten.mode.values):
    implements(_op)(kernel(_op))


@implements(aten.fractional_max_pool3d_backward.default)
def fractional_max_pool3d_backward(
    grad: Tensor, x: Tensor, window: Any, shape: Any, places: Tensor
) -> Any:
    """PyTorch cannot trace it. Any pooling that recorded its places has this gradient."""
    return aten.adaptive_max_pool3d_backward(grad, x, places)


def _as_list_of_slices(op: OpOverload, place: int) -> Callable[..., Any]:
    """The CPU's unique slices lie one after the other. `place` is that of `dim`."""
    run = kernel(op)

    def unique(*args: Any) -> Any:
        found, *others = run(*args)
        dim = args[place] if place < len(args) else None
        if dim is not None and found.dim() > 1:
            found = found.movedim(dim, 0).contiguous().movedim(0, dim)
        return found, *others

    return unique


for _op, _place in {aten.unique_dim.default: 1, aten.unique_consecutive.default: 3}.items():
    implements(_op)(_as_list_of_slices(_op, _place))


@implements(aten.equal.default)
def equal(x: Tensor, y: Tensor) -> bool:
    return x.size() == y.size() and bool((x == y).all())


@implements(*VALUE_CHECKS)
def check(condition: Tensor, message: str = "Expected a nonzero value") -> None:
    if not condition:
        raise RuntimeError(message)


implements(PYTORCH_CHECK)(check_info)


def _negating_first(op: OpOverload) -> Callable[..., Any]:
    """PyTorch leaves a lazy negation to these ops, since LAPACK's callers copy anyway."""
    run = kernel(op)
    return lambda *args, **kwargs: run(
        *(each.resolve_neg() if isinstance(each, Tensor) else each for each in args), **kwargs
    )


for _op in (aten.linalg_solve_triangular.default, aten._linalg_svd.default):
    implements(_op)(_negating_first(_op))


@implements(aten.zero_.default)
def zero_(x: Tensor) -> Any:
    return fill_(x, 0)


_fill_with_number, _fill_with_tensor = kernel(aten.fill_.Scalar), kernel(aten.fill_.Tensor)


@implements(aten.fill_.Scalar, aten.fill_.Tensor)
def fill_(x: Tensor, value: Any) -> Tensor:
    """PyTorch allows this on an expanded tensor."""
    strides = x.stride()
    target = unexpanded(x, strides) if 0 in strides else x
    (_fill_with_tensor if isinstance(value, Tensor) else _fill_with_number)(target, value)
    return x


@implements(aten._amp_update_scale_.default)
def update_scale_(
    scale: Tensor, streak: Tensor, found: Tensor, growth: float, backoff: float, interval: int
) -> Tensor:
    failed, grown = found.reshape(()) != 0, scale * growth
    is_due = streak + 1 == interval
    kept = torch.where(is_due & grown.isfinite(), grown, scale)
    streak.copy_(torch.where(failed | is_due, 0, streak + 1))
    return scale.copy_(torch.where(failed, scale * backoff, kept))
