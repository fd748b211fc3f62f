"""`torch.autocast("webgpu")`. Ops get the precision that they have under CUDA's autocast."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch.dispatch import AUTOCAST_KEY, arguments_of, is_dispatched, without_autocast
from .._torch.layout import DEVICE_TYPE, is_on_device
from .._torch.private import OpOverload
from .calls import flattened
from .library import aten, implements

_NARROW = """
    _convolution _thnn_fused_gru_cell _thnn_fused_lstm_cell addbmm addmm addmv addr baddbmm bmm
    chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d
    convolution einsum gru_cell linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv prelu
    rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention
"""
_FLOAT32 = """
    acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss cosine_similarity
    cumprod cumsum dist erfinv exp expm1 frobenius_norm group_norm hinge_embedding_loss huber_loss
    kl_div l1_loss layer_norm linalg_matrix_norm linalg_vector_norm log log10 log1p log2 log_softmax
    logsumexp margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss
    native_layer_norm nll_loss nll_loss2d norm pdist poisson_nll_loss pow prod reciprocal renorm
    rsqrt sinh smooth_l1_loss soft_margin_loss softmax softplus sum tan triplet_margin_loss
    upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d
    upsample_nearest3d upsample_trilinear3d
"""
_WIDEST = (
    "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"
)


def _is_eligible(value: Any) -> bool:
    return (
        isinstance(value, Tensor)
        and value.is_floating_point()
        and value.dtype != torch.float64
        and is_on_device(value)
    )


def _narrow(arguments: Sequence[Any]) -> torch.dtype:
    return torch.get_autocast_dtype(DEVICE_TYPE)


def _widest(arguments: Sequence[Any]) -> torch.dtype:
    found = {leaf.dtype for leaf in flattened(arguments) if _is_eligible(leaf)}
    return found.pop() if len(found) == 1 else torch.float32


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, Tensor):
        return value.to(dtype) if value.dtype != dtype and _is_eligible(value) else value
    return [_cast(each, dtype) for each in value] if isinstance(value, list) else value


def casting(op: OpOverload, choose: Callable[[Sequence[Any]], torch.dtype]) -> Any:
    def run(*args: Any, **kwargs: Any) -> Any:
        dtype = choose((*args, *kwargs.values()))
        with without_autocast():
            options = {name: _cast(value, dtype) for name, value in kwargs.items()}
            return op(*[_cast(value, dtype) for value in args], **options)

    return run


for _names, _choose in (
    (_NARROW, _narrow),
    (_FLOAT32, lambda _: torch.float32),
    (_WIDEST, _widest),
):
    for _packet in (getattr(aten, name) for name in _names.split()):
        for _op in (getattr(_packet, name) for name in _packet.overloads()):
            if is_dispatched(_op) and not any(each.is_written for each in arguments_of(_op)):
                implements(_op, keys=(AUTOCAST_KEY,))(casting(_op, _choose))
