"""What only the device must get right: its own forms of ops, their strides and their errors."""

import functools

import pytest
import torch
import torch.nn.functional as F

from support import judging
from support.on_device import DEVICE, assert_same, check_on_device

# `make test` has the slices of the sweeps instead.
pytestmark = pytest.mark.sweep(0)


@pytest.mark.parametrize(("shape", "dim"), [((3, 2, 4), 0), ((3, 2, 4), 2), ((3, 4), 1)])
def test_weight_norm_has_gradients(shape, dim):
    def gradients(*leaves):
        leaves = [each.detach().requires_grad_() for each in leaves]
        return judging.gradients(torch._weight_norm(*leaves, dim), leaves)

    lengths = torch.rand([size if n == dim else 1 for n, size in enumerate(shape)])
    check_on_device(gradients, torch.randn(shape), lengths, terms=16, ulps=16)


@pytest.mark.parametrize("op", [torch.cummax, torch.cummin, torch.mode])
def test_values_and_indices_go_to_out(op):
    check_on_device(
        lambda x: op(x, 1, out=(x.new_empty(0), x.new_empty(0).long())), torch.randn(3, 5)
    )


def test_a_multivariate_normal():
    def facts(mean, factor, x):
        leaves = [each.detach().requires_grad_() for each in (mean, factor)]
        spread = leaves[1] @ leaves[1].T + torch.eye(3, device=x.device)
        normal = torch.distributions.MultivariateNormal(leaves[0], spread)
        results = normal.log_prob(x), normal.entropy(), normal.precision_matrix
        return results, judging.gradients(results, leaves)

    check_on_device(facts, torch.randn(3), torch.randn(3, 3), torch.randn(5, 3), terms=16, ulps=64)


def test_draws_of_a_multivariate_normal_have_its_covariance():
    spread, count = torch.tensor([[2.0, -1], [-1, 1]]), 10_000
    normal = torch.distributions.MultivariateNormal(torch.ones(2).to(DEVICE), spread.to(DEVICE))
    # Five standard errors of the larger variance.
    allowed = 5 * 2 * (2 / count) ** 0.5
    torch.testing.assert_close(normal.sample((count,)).T.cov().cpu(), spread, rtol=0, atol=allowed)


@pytest.mark.parametrize("shape", [(3, 5), (6, 2, 2)])
def test_orthogonal_initial_weights(shape):
    weight = torch.nn.init.orthogonal_(torch.empty(shape, device=DEVICE), gain=2).cpu().flatten(1)
    values = torch.linalg.svdvals(weight)
    torch.testing.assert_close(values, torch.full_like(values, 2))


def gradient_of(function):
    def run(x, y):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(result := function(x, y), x, torch.ones_like(result))[0]

    return run


LAID_OUT = {
    "copysign": lambda x, y: torch.copysign(x, y),
    "floor_divide": lambda x, y: x // 0.3,
    "xlogy": lambda x, y: torch.xlogy(y, x.abs()),
    "power of a number": lambda x, y: 2**x,
    "index_fill": lambda x, y: x.index_fill(2, torch.tensor([-1, 1], device=x.device), 3),
    "unique": lambda x, y: y.unique(dim=2),
    "unique_consecutive": lambda x, y: y.unique_consecutive(dim=-1),
    "pixel_shuffle": lambda x, y: F.pixel_shuffle(x, 2),
    "channel_shuffle": lambda x, y: F.channel_shuffle(x, 2),
    "max_unpool2d": lambda x, y: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
    "batch_norm of a transposed row": lambda x, y: F.batch_norm(x[0].mT, None, None, training=True),
    "nearest of a transposed row": lambda x, y: F.interpolate(x[0], 7),
    "gradient of padding": gradient_of(lambda x, y: F.pad(x, [1] * 4, "reflect")),
    "gradient of mse_loss": gradient_of(F.mse_loss),
    "view_copy": lambda x, y: torch.view_copy(x, (16, 24)),
    "attention": lambda x, y: F.scaled_dot_product_attention(x, y, y),
    "real transform": lambda x, y: torch.view_as_real(torch.fft.rfft(y, dim=1)),
    "gradient of softshrink": gradient_of(lambda x, y: F.softshrink(x)),
    "transform with out": lambda x, y: torch.fft.hfft(y, dim=1, out=y.new_empty(0)),
}


@pytest.mark.parametrize("name", LAID_OUT)
def test_results_have_the_strides_of_the_cpu(name):
    y = torch.randn(2, 8, 4, 6)
    # The program of one layout must not serve the other.
    for memory_format in (torch.channels_last, torch.contiguous_format):
        x = torch.randn_like(y, memory_format=memory_format)
        ours, theirs = LAID_OUT[name](x.to(DEVICE), y.to(DEVICE)), LAID_OUT[name](x, y)
        assert ours.stride() == theirs.stride()
        assert_same(ours, theirs, terms=32, ulps=16)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: x[:0].amax(0),
        lambda x: torch.cat([x.sum(), x.sum()]),
        lambda x: F.embedding(x.long(), x.sum()),
        lambda x: torch.complex(x, x.int()),
        lambda x: x.long().logcumsumexp(0),
        lambda x: F.avg_pool3d(x[None, None, None], 1, divisor_override=0),
        lambda x: torch.histogramdd(x[None], [1, 1]),
    ],
)
def test_an_error_has_the_class_of_the_cpus(misuse):
    with pytest.raises((RuntimeError, IndexError)) as theirs:
        misuse(torch.ones(3))
    with pytest.raises(theirs.type):
        misuse(torch.ones(3, device=DEVICE))


def test_bilinear_has_gradients():
    def both(*leaves):
        leaves = [each.detach().requires_grad_() for each in leaves]
        return (result := F.bilinear(*leaves)), judging.gradients(result, leaves)

    shapes = (2, 3, 4), (2, 3, 5), (6, 4, 5), (6,)
    check_on_device(both, *map(torch.randn, shapes), terms=30, ulps=16)


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
@torch.no_grad()
def test_a_recurrent_layer_without_biases(kind):
    layer, x = kind(3, 4, bias=False), torch.randn(2, 5, 3)
    expected = layer(x)
    assert_same(layer.to(DEVICE)(x.to(DEVICE)), expected, terms=16, ulps=16)


@pytest.mark.skipif(not hasattr(torch.ops.aten, "cholesky"), reason="PyTorch has removed it")
@pytest.mark.filterwarnings("ignore:torch.cholesky is deprecated")
def test_the_old_cholesky_makes_its_out_contiguous():
    a = torch.eye(3) + 1
    ours, theirs = (torch.cholesky(x, out=x.new_empty(0)) for x in (a.to(DEVICE), a))
    assert ours.stride() == theirs.stride()


def test_fractional_pooling_of_volumes_has_a_gradient():
    def pooled(x, samples):
        return F.fractional_max_pool3d(x, 2, output_size=3, _random_samples=samples)

    check_on_device(gradient_of(pooled), torch.randn(1, 2, 5, 5, 6), torch.rand(1, 2, 3))


def test_a_volume_is_sampled_bicubically():
    sampled = functools.partial(F.grid_sample, mode="bicubic", align_corners=False)
    x, grid = torch.randn(1, 2, 4, 5, 6), torch.rand(1, 2, 2, 3, 3) * 2 - 1
    try:
        sampled(x, grid)
    except (RuntimeError, NotImplementedError):
        pytest.skip("this PyTorch has no such kernel")
    check_on_device(sampled, x, grid, terms=64, ulps=16)


def test_the_value_of_index_fill_has_a_gradient():
    filled = gradient_of(lambda value, x: x.index_fill(0, x.new_ones(2).long(), value))
    check_on_device(filled, torch.tensor(2.0), torch.randn(3, 4))
