"""Fixes rules by which PyTorch traces an op wrongly before any backend sees it.

Each fix changes only what would have differed from eager.
"""

import functools
from typing import Any

import torch
from torch import Tensor, _meta_registrations
from torch._C import DispatchKey
from torch._decomp import decompositions
from torch._library.fake_impl import FakeImplCtx
from torch._subclasses import fake_impls

from .layout import DEVICE_TYPE
from .private import keep_outcome
from .sparse import SPARSE_ROWS
from .symbolic import clean_thread

_MARGIN_LOSS = torch.ops.aten.multilabel_margin_loss_forward.default
_SPARSE_GRADIENT = torch.ops.aten.embedding_sparse_backward.default
_meta_kernels = torch.library.Library("aten", "IMPL", "Meta")


def apply() -> None:
    _fix_unique()
    _fix_bincount()
    _fix_rnns()
    _fix_rnn_cells()
    _fix_fft()
    _fix_real_fft()
    _fix_bicubic_volumes()
    _fix_small_results()
    _describe_distributions()
    _SPARSE_GRADIENT.py_kernels[DispatchKey.CompositeImplicitAutograd] = _sparse_gradient
    _SPARSE_GRADIENT._dispatch_cache.clear()
    if _margin_loss_is_wrong():
        _MARGIN_LOSS.py_kernels[DispatchKey.Autograd] = _margin_loss
        _MARGIN_LOSS._dispatch_cache.clear()


def _fix_unique() -> None:
    """A negative `dim` gives the wrong shape, and 2.11 gives the counts the input's dtype."""
    describe: Any = fake_impls._unique

    @functools.wraps(describe)
    def fixed(mode: Any, op: Any, x: Tensor, dim: int | None, *args: Any, **kwargs: Any) -> Any:
        if dim is not None and dim < 0:
            dim += x.dim()
        values, *places = describe(mode, op, x, dim, *args, **kwargs)
        return values, *(each.long() for each in places)

    fake_impls._unique = fixed  # type: ignore[assignment]
    # 2.11 would count the distinct values among zeros. The gradient of `index_fill` calls this.
    fake_impls.op_implementations_dict.setdefault(
        torch.ops.aten._unique.default,
        lambda mode, op, x, *args, **kwargs: fixed(mode, op, x, None, *args, **kwargs)[:2],
    )


def _fix_bincount() -> None:
    """2.11 gives the counts the input's dtype, whatever the weights'."""
    op, rules = torch.ops.aten.bincount.default, fake_impls.op_implementations_dict
    describe: Any = rules[op]

    def fixed(mode: Any, op: Any, x: Tensor, weights: Any = None, minlength: Any = 0) -> Any:
        counts = describe(mode, op, x, weights, minlength)
        if weights is None or keep_outcome(x.numel() == 0):
            return counts.long()
        return counts.float() if weights.dtype == torch.float32 else counts.double()

    rules[op] = fixed


def _fix_rnn_cells() -> None:
    """2.11 asks for the device of a bias that is `None`."""
    check: Any = _meta_registrations.rnn_cell_checkSizes

    @functools.wraps(check)
    def fixed(gates: Tensor, hidden_gates: Tensor, bias: Any, hidden_bias: Any, *rest: Any) -> None:
        if bias is None and hidden_bias is None:
            bias = hidden_bias = gates.new_empty(gates.shape[1:])
        check(gates, hidden_gates, bias, hidden_bias, *rest)

    _meta_registrations.rnn_cell_checkSizes = fixed


def _fix_rnns() -> None:
    """The dropout between layers is left out, and 2.11 gives an LSTM's state one more dimension."""
    unroll: Any = decompositions._rnn_helper

    @functools.wraps(unroll)
    def fixed(x: Tensor, states: Any, weights: Any, has_biases: bool, *rest: Any) -> Any:
        layers, dropout, is_training, is_bidirectional, is_batch_first, run_layer = rest
        one_layer = (has_biases, 1, 0.0, is_training, is_bidirectional, False, run_layer)
        x = x.transpose(0, 1) if is_batch_first else x
        directions = 1 + is_bidirectional
        last_states: list[Any] = []
        for layer in range(layers):
            if layer and is_training and dropout:
                x = torch.dropout(x, dropout, train=True)
            own = slice(layer * directions, (layer + 1) * directions)
            x, last = unroll(x, states[own], weights[own], *one_layer)
            last_states += map(_shaped_like, last, states[own])
        return (x.transpose(0, 1) if is_batch_first else x), last_states

    decompositions._rnn_helper = fixed


def _fix_fft() -> None:
    """2.11 lays out a transform's result as if its dimensions were given in ascending order."""
    lay_out: Any = _meta_registrations._exec_fft

    @functools.wraps(lay_out)
    def fixed(out: Tensor, x: Tensor, sizes: Any, dims: Any, **options: Any) -> Any:
        return lay_out(out, x, sizes, sorted(dims), **options)

    with clean_thread():
        x = torch.empty(2, 3, device="meta")
        try:
            result = lay_out(torch.empty_like(x), x, x.shape, [1, 0], forward=True)
            is_wrong = not result.t().is_contiguous()
        except RuntimeError:
            is_wrong = True
    if is_wrong:
        _meta_registrations._exec_fft = fixed  # type: ignore[assignment]


def _fix_real_fft() -> None:
    """2.11 takes the transform of a real signal to be contiguous, which MKL's is not."""
    op = torch.ops.aten._fft_r2c.default
    describe: Any = op.py_kernels[DispatchKey.Meta]

    def fixed(x: Tensor, dims: Any, *rest: Any) -> Any:
        out = describe(x, dims, *rest)
        if _meta_registrations.device_hint(x) not in ("cpu", DEVICE_TYPE):
            return out
        order = _meta_registrations._sort_dims(x, dims, exclude_last=True)
        return _meta_registrations._exec_fft(out, x, out.shape, order, forward=True)

    if torch.__version__ < "2.16" and torch.backends.mkl.is_available():
        op.py_kernels[DispatchKey.Meta] = fixed
        op._dispatch_cache.clear()


def _fix_small_results() -> None:
    """A deprecated method, which torchvision's `nms` calls, assumes a size of at least two."""
    if hasattr(FakeImplCtx, "create_unbacked_symint"):
        FakeImplCtx.create_unbacked_symint = FakeImplCtx.new_dynamic_size  # type: ignore[method-assign]


def _fix_bicubic_volumes() -> None:
    """The check lists the devices that can sample a volume so, and knows nothing of this one."""
    check: Any = _meta_registrations.check_grid_sampler_3d

    @functools.wraps(check)
    def fixed(x: Tensor, grid: Tensor, mode: int) -> None:
        check(x, grid, 0 if _meta_registrations.device_hint(x) == DEVICE_TYPE else mode)

    _meta_registrations.check_grid_sampler_3d = fixed  # type: ignore[assignment]


def _describe_distributions() -> None:
    """These have no meta kernel, so they could be traced only on the CPU and at fixed sizes."""

    def like_first(*args: Any) -> Tensor:
        first: Tensor = torch.broadcast_tensors(*filter(torch.is_tensor, args))[0]
        return first.new_empty(first.shape)

    for name in ("_dirichlet_grad", "_standard_gamma_grad", "binomial"):
        op = getattr(torch.ops.aten, name).default
        if not op.has_kernel_for_dispatch_key(DispatchKey.Meta):
            _meta_kernels.impl(op, like_first)


def _shaped_like(state: Any, first: Any) -> Any:
    """An LSTM's state is a pair."""
    if isinstance(state, Tensor):
        return state.reshape(first.shape)
    return tuple(map(_shaped_like, state, first))


def _sparse_gradient(
    grad: Tensor, ids: Tensor, rows: int, padding_idx: int, scales_by_frequency: bool
) -> Any:
    """An embedding's. PyTorch's own asks whether any index is not padding, which no trace knows."""
    if scales_by_frequency:
        raise RuntimeError(
            "scale_grad_by_freq is not supported with sparse gradients. Fix: turn one of them off."
        )
    ids, values = ids.reshape(-1).long(), grad.reshape(ids.numel(), grad.shape[-1])
    if padding_idx != -1:
        kept = (ids != padding_idx).nonzero()[:, 0]
        ids, values = ids.index_select(0, kept), values.index_select(0, kept)
    return SPARSE_ROWS(ids, values, rows)


def _margin_loss_is_wrong() -> bool:
    """In 2.11 it takes padding for a label. In 2.16 the loss of a vector still has a dimension."""
    rule: Any = _MARGIN_LOSS.py_kernels.get(DispatchKey.Autograd)
    with clean_thread():
        arguments = torch.zeros(2, device="cpu"), torch.tensor([0, -1], device="cpu"), 0
        return rule is not None and rule(*arguments)[0].tolist() != 0.5


def _margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    if x.dim() > 2 or x.shape != target.shape or x.shape[-1:] == (0,):
        raise RuntimeError(
            f"multilabel_margin_loss got an input of shape {tuple(x.shape)} and a target of shape "
            f"{tuple(target.shape)}. Fix: pass two vectors or matrices of one shape, with classes."
        )
    scores, labels = torch.atleast_1d(x), torch.atleast_1d(target)
    is_label = (labels == -1).cumsum(-1) == 0
    classes = torch.arange(scores.shape[-1], device=x.device)
    is_target = ((labels[..., None] == classes) & is_label[..., None]).any(-2)
    margins = 1 - scores.gather(-1, labels * is_label)[..., None] + scores[..., None, :]
    pairs = is_label[..., None] & ~is_target[..., None, :]
    losses = torch.where(pairs, margins.clamp_min(0), 0).sum((-2, -1)) / scores.shape[-1]
    reduced = (losses, losses.mean(), losses.sum())[reduction]
    return reduced, is_target.to(x.dtype).reshape(target.shape)
