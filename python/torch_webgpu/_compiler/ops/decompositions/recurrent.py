"""What PyTorch keeps whole of an RNN: an LSTM's layer on the CPU, and a cell on an accelerator.

Other RNNs arrive unrolled.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from .registry import aten, decomposes, widened


class Gates(NamedTuple):
    """Those of an LSTM, after their activations."""

    admit: Tensor
    keep: Tensor
    candidate: Tensor
    emit: Tensor


class Step(NamedTuple):
    hidden_before: Tensor
    cell_before: Tensor
    gates: Gates
    cell: Tensor
    hidden: Tensor


def _advance(driven: Tensor, cell: Tensor) -> tuple[Gates, Tensor, Tensor]:
    """One step of an LSTM: its gates, and the next cell and hidden state."""
    admit, keep, candidate, emit = driven.chunk(4, 1)
    gates = Gates(admit.sigmoid(), keep.sigmoid(), candidate.tanh(), emit.sigmoid())
    cell = gates.keep * cell + gates.admit * gates.candidate
    return gates, cell, gates.emit * cell.tanh()


def _retreat(
    by_hidden: Tensor, by_cell: Tensor, gates: Gates, cell_before: Tensor, cell: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `_advance`'s two arguments."""
    squashed = cell.tanh()
    by_cell = by_cell + aten.tanh_backward(by_hidden * gates.emit, squashed)
    parts = [
        aten.sigmoid_backward(by_cell * gates.candidate, gates.admit),
        aten.sigmoid_backward(by_cell * cell_before, gates.keep),
        aten.tanh_backward(by_cell * gates.admit, gates.candidate),
        aten.sigmoid_backward(by_hidden * squashed, gates.emit),
    ]
    return torch.cat(parts, 1), by_cell * gates.keep


def _unrolled(
    x: Tensor, tensors: tuple[Tensor, ...], has_biases: bool, reverse: bool
) -> list[Step]:
    """The steps in the order in which they run. One product serves the inputs of all."""
    from_input, from_hidden, bias, hidden_bias, hidden, cell = tensors
    inputs = linear(x, from_input, bias + hidden_bias if has_biases else None).unbind()
    hidden, cell = hidden.reshape(hidden.shape[-2:]), cell.reshape(cell.shape[-2:])
    steps = []
    for driven in inputs[::-1] if reverse else inputs:
        steps.append(Step(hidden, cell, *_advance(driven + linear(hidden, from_hidden), cell)))
        hidden, cell = steps[-1].hidden, steps[-1].cell
    return steps


def _by_time(values: list[Tensor], reverse: bool) -> Tensor:
    return torch.stack(values[::-1] if reverse else values)


@decomposes(aten.mkldnn_rnn_layer.default)
def lstm_layer(x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """The workspace is left empty, and backward runs the steps again."""
    tensors, (reverse, _, _, _, _, has_biases, *_) = args[:6], args[6:]
    steps = _unrolled(x, tensors, has_biases, reverse)
    return (
        _by_time([step.hidden for step in steps], reverse),
        steps[-1].hidden.reshape(tensors[4].shape),
        steps[-1].cell.reshape(tensors[5].shape),
        x.new_zeros(0, dtype=torch.uint8),
    )


@decomposes(aten.mkldnn_rnn_layer_backward.default)
def lstm_layer_backward(x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    tensors, (by_output, by_hidden, by_cell, reverse, _, _, _, has_biases, *_) = args[:6], args[9:]
    from_input, from_hidden = tensors[:2]
    steps = _unrolled(x, tensors, has_biases, reverse)
    zero = torch.zeros_like(steps[0].hidden)
    by_hidden, by_cell = (
        zero if g is None else g.reshape(zero.shape) for g in (by_hidden, by_cell)
    )
    by_gates: list[Tensor] = []
    for number, step in reversed(list(enumerate(steps))):
        if by_output is not None:
            by_hidden = by_hidden + by_output[-1 - number if reverse else number]
        by_driven, by_cell = _retreat(by_hidden, by_cell, step.gates, step.cell_before, step.cell)
        by_gates.insert(0, by_driven)
        by_hidden = by_driven @ from_hidden
    gates = _by_time(by_gates, reverse).flatten(0, 1)
    hiddens = _by_time([step.hidden_before for step in steps], reverse).flatten(0, 1)
    return (
        (gates @ from_input).reshape(x.shape),
        gates.t() @ x.flatten(0, 1),
        gates.t() @ hiddens,
        gates.sum(0),
        gates.sum(0),
        by_hidden.reshape(tensors[4].shape),
        by_cell.reshape(tensors[5].shape),
    )


def _biased(driven: Tensor, bias: Tensor | None) -> Tensor:
    return widened(driven) if bias is None else widened(driven) + bias


def _narrowed(dtype: torch.dtype, *results: Tensor | None) -> tuple[Tensor | None, ...]:
    return tuple(None if each is None else each.to(dtype).contiguous() for each in results)


@decomposes(aten._thnn_fused_lstm_cell.default)
def lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor | None, ...]:
    """The workspace holds the gates."""
    driven = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    gates, cell, hidden = _advance(driven, widened(cell))
    return _narrowed(from_input.dtype, hidden, cell, torch.cat(gates, 1))


@decomposes(aten._thnn_fused_lstm_cell_backward_impl.default)
def lstm_cell_backward(
    by_hidden: Tensor | None,
    by_cell: Tensor | None,
    cell_before: Tensor,
    cell: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor | None, ...]:
    if by_hidden is None and by_cell is None:
        return None, None, None
    by_hidden, by_cell = (
        widened(torch.zeros_like(cell) if g is None else g) for g in (by_hidden, by_cell)
    )
    gates = Gates(*widened(workspace).chunk(4, 1))
    by_driven, by_cell = _retreat(by_hidden, by_cell, gates, widened(cell_before), widened(cell))
    return _narrowed(workspace.dtype, by_driven, by_cell, by_driven.sum(0) if has_bias else None)


@decomposes(aten._thnn_fused_gru_cell.default)
def gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor | None, ...]:
    """The workspace holds the gates, the state before, and that state's share of the candidate."""
    reset, keep, candidate = _biased(from_input, input_bias).chunk(3, 1)
    more_reset, more_keep, recalled = _biased(from_hidden, hidden_bias).chunk(3, 1)
    reset, keep = (reset + more_reset).sigmoid(), (keep + more_keep).sigmoid()
    candidate, hidden = (candidate + reset * recalled).tanh(), widened(hidden)
    workspace = torch.cat([reset, keep, candidate, hidden, recalled], 1)
    return _narrowed(from_input.dtype, candidate + keep * (hidden - candidate), workspace)


@decomposes(aten._thnn_fused_gru_cell_backward.default)
def gru_cell_backward(grad: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, keep, candidate, hidden, recalled = widened(workspace).chunk(5, 1)
    grad = widened(grad)
    by_candidate = aten.tanh_backward(grad * (1 - keep), candidate)
    by_reset = aten.sigmoid_backward(by_candidate * recalled, reset)
    by_keep = aten.sigmoid_backward(grad * (hidden - candidate), keep)
    by_driven = [
        torch.cat([by_reset, by_keep, last], 1) for last in (by_candidate, by_candidate * reset)
    ]
    by_biases = (each.sum(0) if has_bias else None for each in by_driven)
    return _narrowed(workspace.dtype, *by_driven, grad * keep, *by_biases)
