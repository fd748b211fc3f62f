"""Our stream is not eager's, so draws are compared as distributions."""

import math

import pytest
import torch
import torch.nn.functional as F

from support.helpers import compile_whole

COUNT = 20_000
# By Kolmogorov and Smirnov, equal distributions differ by more than this once in a million tries.
LARGEST_GAP = math.sqrt(math.log(2e6) / COUNT)


def gap(first, second):
    """The largest difference between the two empirical distribution functions."""
    first, second = (each.double().flatten().sort().values for each in (first, second))
    points = torch.cat([first, second])
    below = [torch.searchsorted(each, points, right=True) / COUNT for each in (first, second)]
    return (below[0] - below[1]).abs().max()


def continuous(x):
    return {
        "uniform": x.clone().uniform_(-2, 5),
        "normal_": x.clone().normal_(3, 2),
        "normal": torch.normal(x, 2 * x),
        "log_normal": x.clone().log_normal_(0, 1),
        "exponential": x.clone().exponential_(3),
        "cauchy": x.clone().cauchy_(1, 2),
        "rrelu": F.rrelu(-x, training=True),
    }


def discrete(x):
    weights = torch.arange(6.0) % 3
    return {
        "bernoulli": torch.bernoulli(0.3 * x),
        "bernoulli_": x.clone().bernoulli_(0.8),
        "geometric": x.clone().geometric_(0.2),
        "randint": torch.randint(-3, 9, x.shape),
        "randint_like": torch.randint_like(x, 5),
        "wide": torch.randint(-(2**63), 2**62, x.shape),
        "random": torch.ops.aten.random(x.to(torch.int8)),
        "dropout": F.dropout(x.bfloat16(), 0.5),
        "replaced": weights.multinomial(COUNT, replacement=True),
        "single": weights.expand(COUNT, 6).multinomial(1),
        "third": weights.expand(COUNT, 6).multinomial(3)[:, 2],
    }


@pytest.mark.parametrize("draw", [continuous, discrete])
def test_distributions(draw):
    x = torch.ones(COUNT)
    drawn, expected = compile_whole(draw)(x), draw(x)
    assert {n: d.dtype for n, d in drawn.items()} == {n: e.dtype for n, e in expected.items()}
    assert [name for name in drawn if gap(drawn[name], expected[name]) > LARGEST_GAP] == []


@pytest.mark.parametrize(
    ("draw", "parameters"),
    [
        (torch.poisson, [0, 0.02, 1, 9.9, 10, 37.5, 1e3, 1e6]),
        (torch._standard_gamma, [0.01, 0.5, 1, 2.5, 100, 1e6]),
        (lambda x: torch._sample_dirichlet(x.t()).t(), [0.1, 1, 4]),
        (lambda x: torch.binomial(torch.full_like(x, 40), x), [0, 0.01, 0.24, 0.25, 0.6, 0.99, 1]),
        (lambda x: torch.binomial(x, torch.full_like(x, 0.3)), [0.0, 1, 33, 34, 1e3, 1e6]),
    ],
    ids=["poisson", "gamma", "dirichlet", "binomial chance", "binomial count"],
)
def test_distributions_drawn_by_rejection(draw, parameters):
    x = torch.tensor(parameters)[:, None].expand(-1, COUNT)
    rows = zip(parameters, compile_whole(lambda x: draw(x))(x), draw(x), strict=True)
    assert [each for each, drawn, expected in rows if gap(drawn, expected) > LARGEST_GAP] == []


def test_poisson_rejects_a_negative_rate():
    with pytest.raises(RuntimeError, match="rate"):
        compile_whole(lambda x: torch.poisson(x))(torch.tensor([1.0, -0.5]))


def test_randperm_follows_the_seed():
    shuffle = compile_whole(lambda: torch.randperm(500))
    shuffle()
    torch.manual_seed(1)
    first, second = shuffle(), shuffle()
    torch.manual_seed(1)
    assert torch.equal(shuffle(), first)
    assert not torch.equal(first, second)
    assert torch.equal(first.sort().values, torch.arange(500))


def test_equal_calls_in_a_training_graph_draw_afresh():
    def fn(x):
        noise = x.detach()
        first, second = (torch.randn_like(noise) for _ in range(2))
        third, fourth = (noise.clone().uniform_() for _ in range(2))
        return x * (first - second), x * (third - fourth)

    x = torch.ones(100, requires_grad=True)
    normal, uniform = compile_whole(fn)(x)
    (normal + uniform).sum().backward()
    assert normal.all()
    assert uniform.all()
    torch.testing.assert_close(x.grad, normal + uniform)


def test_multinomial_rejects_negative_weights():
    with pytest.raises(RuntimeError, match="probabilities"):
        compile_whole(lambda x: x.multinomial(1))(torch.tensor([1.0, -0.5]))
