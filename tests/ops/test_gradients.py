"""Ops whose gradient has a lowering or a decomposition of its own, forward and backward."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from support.helpers import assert_close, check, compile_whole, counted

IDS = torch.tensor([4, 1, 1, 0, 6, 4, 4, 2, 3])
OFFSETS = torch.tensor([0, 3, 3, 7])
LABELS = torch.tensor([[3, 0, -1, 2], [1, 1, 2, -1], [-1, 0, 0, 0]])


def check_gradients(fn, inputs, parameters=(), dynamic=False):
    def observe(function):
        outputs = function(*inputs)
        seeds = [torch.arange(y.numel()).cos().view(y.shape) for y in outputs]
        return [*outputs, *torch.autograd.grad(outputs, [*inputs, *parameters], seeds)]

    expected = observe(fn)
    with counted() as rise:
        actual = observe(compile_whole(fn, dynamic=dynamic))
    assert rise["dispatches"] > 0
    for got, wanted in zip(actual, expected, strict=True):
        # No element sums more than a thousand terms.
        assert_close(got.detach().contiguous(), wanted.detach().contiguous(), terms=1000)


def convolutions(x, w, b):
    return (
        F.conv2d(x, w, b, stride=(2, 3), padding=(1, 2), dilation=(2, 1), groups=2),
        F.conv_transpose2d(x, w, None, stride=2, padding=1, output_padding=(1, 0), groups=2),
        F.conv1d(x[:, :2, 0], w[:, :, 0], b),
    )


def pools(x):
    return (
        F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, (3, 4), (2, 3), 1, ceil_mode=True, count_include_pad=False),
        F.avg_pool3d(x, 2, 3, divisor_override=5),
        F.adaptive_avg_pool2d(x, (3, 13)),
        F.adaptive_max_pool3d(x, (2, 3, 4)),
    )


def fractional_pools(x):
    samples = torch.linspace(0.05, 0.95, 12)
    return (
        F.fractional_max_pool2d(x[0], 2, (3, 5), _random_samples=samples[:8].view(2, 2, 2)),
        F.fractional_max_pool3d(x, (1, 2, 3), (1, 4, 3), _random_samples=samples[:6].view(1, 2, 3)),
    )


def resizes(x):
    return (
        F.interpolate(x, (4, 13), mode="bilinear", antialias=True),
        F.interpolate(x, (3, 4), mode="bicubic", antialias=True, align_corners=True),
        F.interpolate(x, scale_factor=0.6, mode="bicubic", antialias=True),
        F.pad(x, (2, -1, 0, 3), mode="replicate"),
    )


def attention(q, k, v):
    mask = torch.ones(q.shape[2], k.shape[2]).tril(-1) > 0  # The first query sees nothing.
    return (
        F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True),
        F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.2, enable_gqa=True),
    )


def bags(table, weights):
    return (
        F.embedding_bag(IDS, table, OFFSETS, mode="sum", per_sample_weights=weights, padding_idx=0),
        # All equally frequent, since PyTorch 2.11 mixes up the counts.
        F.embedding_bag(torch.arange(9) % 3, table, OFFSETS, mode="mean", scale_grad_by_freq=True),
        F.embedding_bag(IDS, table, OFFSETS, mode="max", padding_idx=4),
    )


def distances(x, y):
    return *(torch.cdist(x, y, p) for p in (0.5, 1, 2, 3, torch.inf)), F.pdist(y, 1.5)


def sampler(mode):
    def fn(x, grid):
        choices = itertools.product(["zeros", "border", "reflection"], [False, True])
        return [F.grid_sample(x, grid, mode, *choice) for choice in choices]

    return fn


CASES = {
    "convolutions": (convolutions, [(2, 4, 8, 9), (4, 2, 3, 2), (4,)]),
    "pools": (pools, [(2, 3, 7, 9)]),
    "fractional pools": (fractional_pools, [(1, 2, 2, 7, 9)]),
    "resizes": (resizes, [(2, 3, 7, 9)]),
    "attention": (attention, [(2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8)]),
    "bags": (bags, [(7, 5), (9,)]),
    "distances": (distances, [(2, 3, 4), (5, 4)]),
    "nearest": (sampler("nearest"), [(2, 3, 5, 6), (2, 4, 7, 2)]),
    "bicubic": (sampler("bicubic"), [(2, 3, 5, 6), (2, 4, 7, 2)]),
    "trilinear": (sampler("bilinear"), [(2, 2, 3, 1, 5), (2, 3, 2, 4, 3)]),
}


def leaves(shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("name", CASES)
def test_static(name):
    check_gradients(CASES[name][0], leaves(CASES[name][1]))


@pytest.mark.parametrize(
    "name", [pytest.param("convolutions", marks=pytest.mark.slice), "pools", "attention"]
)
def test_dynamic(name):
    check_gradients(CASES[name][0], leaves(CASES[name][1]), dynamic=True)


@pytest.mark.parametrize(
    ("kind", "bias"), [(torch.nn.LSTM, True), (torch.nn.LSTM, False), (torch.nn.GRU, True)]
)
def test_recurrent(kind, bias):
    """An LSTM stays whole only if its input needs no gradient."""
    model, x = kind(3, 4, bias=bias, bidirectional=True, batch_first=True), torch.randn(2, 3, 3)

    def fn(state):
        output, last = model(x, (state, state.sin()) if kind is torch.nn.LSTM else state)
        return output, *last

    with torch._dynamo.config.patch(allow_rnn=True):
        check_gradients(fn, leaves([(2, 2, 4)]), list(model.parameters()))


def test_margin_loss_gradients():
    """Called directly, since tracing differentiates the forward ops' decompositions instead."""
    aten, x = torch.ops.aten, torch.randn(3, 4)

    def fn(grad, x, is_target):
        return (
            aten.multi_margin_loss_backward(grad[0], x, LABELS[:, 1], 2, 1.0, x[0].abs(), 1),
            aten.multi_margin_loss_backward(grad, x, LABELS[:, 1], 1, 0.5, None, 0),
            aten.multilabel_margin_loss_backward(grad, x, LABELS, 0, is_target),
        )

    check(fn, torch.randn(3), x, aten.multilabel_margin_loss_forward(x, LABELS, 0)[1], terms=4)


@pytest.mark.sweep(1)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("shape", [(5,), (4, 5), (2, 5, 3), (2, 5, 1, 3)], ids=str)
def test_the_likelihood_loss(shape, reduction):
    x, weight = torch.randn(shape, requires_grad=True), torch.rand(5) + 0.5
    labels = (torch.arange(x.numel() // 5) % 3).view(shape[:1] + shape[2:] if shape[1:] else ())

    def fn(x):
        return (
            F.nll_loss(x, labels, weight, ignore_index=1, reduction=reduction),
            F.cross_entropy(x, torch.where(labels == 2, -100, labels), reduction=reduction),
        )

    check_gradients(fn, [x])


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_max_pools_with_ties_gaps_and_overlaps(dynamic):
    def fn(x):
        return (
            F.max_pool2d(x, 2, 3),
            F.max_pool2d(x, (3, 2), (1, 2), (1, 0), ceil_mode=True),
            F.max_pool2d(x[0], 2),
            F.max_pool2d(x, 2, 1, dilation=2),
            F.max_pool3d(x, (2, 3, 2), 2, (1, 1, 0)),
        )

    check_gradients(fn, [torch.randint(3, (2, 3, 7, 8)).float().requires_grad_()], dynamic=dynamic)


@pytest.mark.sweep(0)
@pytest.mark.skipif(not hasattr(torch.nn, "LinearCrossEntropyOptions"), reason="not in this torch")
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_chunked_linear_cross_entropy(reduction):
    options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=4, allow_retain_graph=True)
    target, weight = torch.tensor([0, 3, -100, 4, 1, 1, 2]), torch.rand(5)

    def loss(x, matrix):
        return torch.nn.functional.linear_cross_entropy(
            x, matrix, target, weight=weight, reduction=reduction, options=options
        )

    leaves = torch.randn(7, 6, requires_grad=True), torch.randn(5, 6, requires_grad=True)
    ours, theirs = (each(*leaves) for each in (compile_whole(loss), loss))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(e.sum(), leaves) for e in (ours, theirs)))
