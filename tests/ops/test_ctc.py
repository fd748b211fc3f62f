"""The CTC loss. Its rules are compiled directly, since Dynamo never hands the op over."""

import pytest
import torch

from support.helpers import INF, assert_close, compile_whole
from torch_webgpu._compiler.ops.decompositions import ctc

aten = torch.ops.aten
# With a repeated label, an empty target, one too long for its input, and an empty input.
TARGETS = torch.tensor([[1, 1, 3], [2, 4, 1], [3, 3, 3], [4, 4, 4], [1, 2, 3]])
FRAMES, LENGTHS = [7, 5, 6, 4, 0], [3, 2, 0, 3, 0]


@pytest.mark.parametrize(
    ("is_padded", "lengths_as", "blank", "zero_infinity"),
    [(True, torch.tensor, 0, True), (False, list, 5, False), (False, torch.tensor, 0, True)],
)
def test_loss_and_gradient(is_padded, lengths_as, blank, zero_infinity):
    def both(forward, backward, grad, *inputs):
        loss, paths = forward(*inputs, blank, zero_infinity)
        return loss, backward(grad, *inputs, loss, paths, blank, zero_infinity)

    joined = torch.cat([row[:length] for row, length in zip(TARGETS, LENGTHS, strict=True)])
    log_probs = torch.randn(7, 5, 6).log_softmax(2)
    log_probs[2, 1, 3] = -INF
    targets = TARGETS if is_padded else joined
    inputs = torch.randn(5), log_probs, targets, lengths_as(FRAMES), lengths_as(LENGTHS)
    actual = compile_whole(both)(ctc.ctc_loss, ctc.ctc_loss_backward, *inputs)
    expected = both(aten._ctc_loss, aten._ctc_loss_backward, *inputs)
    for got, wanted in zip(actual, expected, strict=True):
        # Each probability is the exponential of a sum near 20, whose rounding it inherits.
        assert_close(got, wanted, ulps=20, terms=1)
