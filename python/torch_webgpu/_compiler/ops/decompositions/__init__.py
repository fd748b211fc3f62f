"""The ops that are rewritten into simpler ATen ops before we see a graph.

PyTorch's own rules come first. The modules here hold rules for ops where it has none that serves.
"""

import functools
from collections.abc import Callable
from typing import Any

from ...._torch import private, tracing_fixes
from ..registry import find
from . import (
    area,
    arguments,
    bags,
    bits,
    complex_rules,
    ctc,
    distances,
    fake_quantization,
    fft_lengths,
    gradients,
    histograms,
    indices,
    linalg,
    lists,
    losses,
    optimizers,
    packed,
    prims,
    random,
    recurrent,
    rejection,
    segments,
    transformer,
    upsampling,
    vision,
    windows,
)
from .registry import RULES, aten

__all__ = [
    "area",
    "bags",
    "bits",
    "ctc",
    "decompositions",
    "distances",
    "fake_quantization",
    "forget_table",
    "gradients",
    "histograms",
    "indices",
    "linalg",
    "lists",
    "losses",
    "optimizers",
    "packed",
    "prims",
    "random",
    "recurrent",
    "rejection",
    "segments",
    "transformer",
    "upsampling",
    "windows",
]

#: Beyond those that lead to core ATen.
_BORROWED = [
    aten._addmm_activation,
    aten._batch_norm_no_update,
    aten._batch_norm_with_update,
    aten._batch_norm_with_update_functional,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten._native_batch_norm_legit_no_training,
    aten.addmv,
    aten.as_strided_copy,
    aten.batch_norm_backward,
    aten.dist,
    aten.elu,
    aten.hardtanh,
    aten.ldexp,
    aten.leaky_relu,
    aten.linalg_vector_norm,
    aten.narrow_copy,
    aten.native_batch_norm,
    aten.native_group_norm,
    aten.permute_copy,
    aten.rrelu_with_noise_backward,
    aten.unbind_copy,
    aten.upsample_bicubic2d,
    aten.upsample_bilinear2d,
    aten.upsample_linear1d,
    aten.upsample_trilinear3d,
]

# Before Dynamo or the exporter traces anything for us.
tracing_fixes.apply()


def decompositions() -> dict[Any, Callable[..., Any]]:
    """An op that we lower ourselves stays whole, since its structure is its speed."""
    return _table(vision.is_loaded())


def forget_table() -> None:
    """It leaves out the ops that have a lowering, so a new one outdates it."""
    _table.cache_clear()


@functools.cache
def _table(has_vision: bool) -> dict[Any, Callable[..., Any]]:
    table = {**private.core_aten_decompositions(), **private.get_decompositions(_BORROWED), **RULES}
    table = {op: rule for op, rule in table.items() if find(op) is None}
    table = complex_rules.amended(table) | indices.CHECKS | fft_lengths.guards(may_fix=True)
    checks = (arguments.CHECKS | (vision.checks() if has_vision else {})).items()
    return table | {op: arguments.checked(check, table.get(op)) for op, check in checks}
