"""Ops that PyTorch's own rules trace wrongly, or into primitives, in some release."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from support.helpers import check, compile_whole
from torch_webgpu._torch import tracing_fixes

LABELS = torch.tensor([[3, 1, -1, 2], [-1, 0, 0, 0], [0, 1, 2, -1]])


def margin_losses(x, labels):
    losses = [F.multilabel_margin_loss(x, labels, reduction=r) for r in ("none", "mean", "sum")]
    return *losses, F.multilabel_margin_loss(x[0], labels[0], reduction="none")


def test_padding_is_no_label():
    x = torch.randn(3, 4, requires_grad=True)
    found = []
    for fn in (compile_whole(margin_losses), margin_losses):
        losses = fn(x, LABELS)
        found.append((losses, torch.autograd.grad(sum(each.sum() for each in losses), x)))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("reduction", range(3))
def test_the_mended_margin_loss_is_eagers(reduction):
    x = torch.randn(3, 4)
    for arguments in ((x, LABELS, reduction), (x[0], LABELS[0], reduction)):
        expected = torch.ops.aten.multilabel_margin_loss_forward(*arguments)
        torch.testing.assert_close(tracing_fixes._margin_loss(*arguments), expected)


def test_a_number_in_xlogy_and_mixed_layouts_in_lerp():
    def fn(x, y):
        return torch.xlogy(x, 2.5), torch.xlogy(2.5, x), x.clone().lerp_(y, 0.25)

    x, y = torch.rand(2, 2, 3, 4, 5) + 1
    check(fn, x.contiguous(memory_format=torch.channels_last), y, terms=1)


@pytest.mark.parametrize(
    "use",
    [lambda y: (y > 0).nonzero().sum(), lambda y: checkpoint(torch.neg, y, use_reentrant=False)],
    ids=["data-dependent", "checkpoint"],
)
def test_a_result_of_a_transposed_index_has_eagers_strides_whatever_it_feeds(use):
    def fn(x, ids):
        y = x[ids]
        return y, use(y)

    check(fn, torch.randn(4, 5), torch.randint(4, (3, 2)).t())


def test_a_wider_out_does_not_pass_through_the_narrow_dtype():
    def fn(halves, counts):
        return (
            torch.prod(halves, 0, out=torch.empty(())),
            torch.nanmean(input=halves, dim=0, out=torch.empty(())),
            torch.stack((halves, counts), out=torch.empty(2, 2)),
            torch.hstack([halves, counts], out=torch.empty(4)),
        )

    args = torch.full((2,), 2.0**15).half(), torch.tensor([4097, 70001])
    torch.testing.assert_close(compile_whole(fn)(*args), fn(*args), rtol=0, atol=0)
