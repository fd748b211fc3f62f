"""Fused ops that PyTorch calls only on an accelerator, against the CPU's form of the same layer."""

import pytest
import torch
import torch.nn.functional as F

from support.helpers import FLOATS, assert_close, compile_whole, each_dtype, sample
from torch_webgpu._compiler.ops.decompositions import decompositions

aten = torch.ops.aten
BATCH, HIDDEN = 3, 5


def rule(op):
    """Compiled apart from the op, for which PyTorch 2.11 may lack a shape function."""
    found = decompositions()[op.default]
    return compile_whole(lambda *args: found(*args))


def precise(*tensors):
    return [None if each is None else each.double().requires_grad_() for each in tensors]


def cell_inputs(gates, dtype, has_bias):
    driven = [sample(BATCH, gates * HIDDEN, dtype=dtype) for _ in range(2)]
    biases = [sample(gates * HIDDEN, dtype=dtype) if has_bias else None for _ in range(2)]
    return *driven, sample(HIDDEN, BATCH, dtype=dtype).t(), *biases


def assert_all_close(actual, expected, dtype):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got is None) == (wanted is None)
        if got is not None:
            assert_close(got, wanted.detach().to(dtype).contiguous(), terms=BATCH * HIDDEN)


def gradients(outputs, seeds, inputs):
    sum(
        (y * seed).sum() for y, seed in zip(outputs, seeds, strict=True) if seed is not None
    ).backward()
    return [None if each is None else each.grad for each in inputs]


@each_dtype(FLOATS)
@pytest.mark.parametrize(("has_bias", "unused"), [(True, None), (False, 0), (True, 1)])
def test_lstm_cell(dtype, has_bias, unused):
    inputs = cell_inputs(4, dtype, has_bias)
    seeds = [None if n == unused else sample(BATCH, HIDDEN, dtype=dtype) for n in range(2)]
    from_input, from_hidden, cell, *biases = leaves = precise(*inputs)
    weights = torch.eye(4 * HIDDEN).double(), torch.zeros(4 * HIDDEN, HIDDEN).double()
    expected = torch.lstm_cell(from_input + from_hidden, (cell, cell), *weights, *biases)
    by_input, _, by_cell, by_bias, _ = gradients(expected, seeds, leaves)

    *states, workspace = rule(aten._thnn_fused_lstm_cell)(*inputs)
    backward = rule(aten._thnn_fused_lstm_cell_backward_impl)
    assert_all_close(states, expected, dtype)
    found = backward(*seeds, inputs[2], states[1], workspace, has_bias)
    assert_all_close(found, [by_input, by_cell, by_bias], dtype)


@each_dtype(FLOATS)
@pytest.mark.parametrize("has_bias", [True, False])
def test_gru_cell(dtype, has_bias):
    inputs, seed = cell_inputs(3, dtype, has_bias), sample(BATCH, HIDDEN, dtype=dtype)
    from_input, from_hidden, hidden, *biases = leaves = precise(*inputs)
    # This weight takes the state to `from_hidden`. What flows back through it is taken off below.
    weight = torch.linalg.pinv(hidden.detach()) @ from_hidden
    expected = torch.gru_cell(
        from_input, hidden, torch.eye(3 * HIDDEN).double(), weight.t(), *biases
    )
    wanted = gradients([expected], [seed], leaves)
    wanted[2] = wanted[2] - wanted[1] @ weight.t()

    state, workspace = rule(aten._thnn_fused_gru_cell)(*inputs)
    assert_all_close([state], [expected], dtype)
    found = rule(aten._thnn_fused_gru_cell_backward)(seed, workspace, has_bias)
    assert_all_close(found, wanted, dtype)


@each_dtype(FLOATS)
def test_rms_norm(dtype):
    x, weight, seed = (sample(*shape, dtype=dtype) for shape in [(2, 3, 5), (3, 5), (2, 3, 5)])
    leaves = precise(x, weight)
    expected = F.rms_norm(leaves[0], (3, 5), leaves[1], 1e-3)

    def fn(x, weight, seed):
        y, scale = aten._fused_rms_norm(x, (3, 5), weight, 1e-3)
        return y, *aten._fused_rms_norm_backward(seed, x, (3, 5), scale, weight, (True, True))

    wanted = [expected, *gradients([expected], [seed], leaves)]
    assert_all_close(compile_whole(fn)(x, weight, seed), wanted, dtype)
