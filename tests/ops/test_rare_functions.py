"""Bessel functions, orthogonal polynomials, and the incomplete gamma and zeta functions.

Eager's Bessel functions and its gradients of draws are approximations, so mpmath judges those.
"""

import mpmath
import pytest
import torch
from torch import special

from support.dtypes import skip_unless_computed
from support.helpers import INF, NAN, check, compile_whole, each_dtype, mismatch

pytestmark = pytest.mark.sweep(0)

WIDE = [torch.float32, torch.float64]
EDGES = [NAN, INF, -INF, 0.0, -0.0, -1.0]
BESSEL = {
    "bessel_j0": mpmath.j0,
    "bessel_j1": mpmath.j1,
    "bessel_y0": lambda x: mpmath.bessely(0, x),
    "bessel_y1": lambda x: mpmath.bessely(1, x),
    "modified_bessel_k0": lambda x: mpmath.besselk(0, x),
    "modified_bessel_k1": lambda x: mpmath.besselk(1, x),
    "scaled_modified_bessel_k0": lambda x: mpmath.besselk(0, x) * mpmath.exp(x),
    "scaled_modified_bessel_k1": lambda x: mpmath.besselk(1, x) * mpmath.exp(x),
    "spherical_bessel_j0": mpmath.sinc,
    "airy_ai": mpmath.airyai,
}
POLYNOMIALS = [name for name in dir(special) if "polynomial" in name]


def exact(function, *tensors):
    with mpmath.workdps(30):
        points = zip(*(map(mpmath.mpf, each.tolist()) for each in tensors), strict=True)
        return torch.tensor([float(function(*point)) for point in points], dtype=torch.float64)


def assert_near(actual, expected, **tolerance):
    assert not (problem := mismatch(actual, expected, **tolerance)), problem


@each_dtype(WIDE)
@pytest.mark.parametrize("name", BESSEL)
def test_bessel(name, dtype):
    skip_unless_computed(dtype)
    function, eps = getattr(special, name), torch.finfo(dtype).eps
    x = torch.cat([torch.logspace(-20, 1.5, 20), torch.linspace(0.1, 9, 60)]).to(dtype)
    x = x if "_y" in name or "_k" in name else torch.cat([x, -x])
    edges = x.new_tensor(EDGES[:-1] if name == "airy_ai" or "_j" in name else EDGES)
    actual = compile_whole(lambda x: function(x))(torch.cat([x, edges]))
    # Beside a root only an absolute error can be small. Airy's phase is a rounded power of x.
    growth = 1 + x.abs() ** 1.5 * (name == "airy_ai")
    absolute = 0 if "_k" in name else 4 * eps * growth
    assert_near(actual[: len(x)], exact(BESSEL[name], x), ulps=32, absolute=absolute)
    assert_near(actual[len(x) :], function(edges), absolute=1e-7)


@pytest.mark.parametrize("name", POLYNOMIALS)
def test_polynomials(name):
    function = getattr(special, name)
    x, n = torch.arange(-8, 9)[:, None] / 8, torch.tensor([-1, 0, 1, 2, 3.7, 6, 11])
    actual = compile_whole(lambda x, n: (function(x, n), function(x, 5), function(0.5, n)))(x, n)
    x, n = x.double(), n.double()
    for got, expected in zip(
        actual, (function(x, n), function(x, 5), function(0.5, n)), strict=True
    ):
        scale = expected.abs().amax(0, keepdim=True) + 1
        assert_near((got / scale).float(), expected / scale, terms=11 * 11)


def test_a_polynomial_of_high_degree():
    x = torch.linspace(-1, 1, 300)
    check(lambda x: [special.legendre_polynomial_p(x, n) for n in (0, 200)], x, terms=200**2)
    check(lambda x: special.hermite_polynomial_he(x, 129), x)


@each_dtype(WIDE)
def test_incomplete_gamma(dtype):
    skip_unless_computed(dtype)
    a = torch.tensor([1e-4, 0.03, 0.5, 1, 1.3, 4, 9.9, 10, 37, 900, 2e4])[:, None]
    near = (a + a.sqrt() * torch.tensor([-4, -1, -0.01, 0, 0.3, 2, 5])).abs()
    x = torch.cat([near, torch.tensor([1e-6, 0.2, 0.99, 1, 2.5, 20]).expand(len(a), -1)], 1)
    a, x = (each.flatten().to(dtype) for each in torch.broadcast_tensors(a, x))
    both = compile_whole(lambda a, x: (torch.igamma(a, x), torch.igammac(a, x)))
    upper = exact(lambda a, x: mpmath.gammainc(a, x, regularized=True), a, x)
    lower = exact(lambda a, x: mpmath.gammainc(a, 0, x, regularized=True) if x < a else 0, a, x)
    lower = torch.where(x < a, lower, 1 - upper)
    for actual, expected in zip(both(a, x), (lower, upper), strict=True):
        # A value is the exponential of a rounded sum, whose terms reach 30 even near the mode.
        assert_near(actual, expected, ulps=4 * 30 + 8 * expected.clamp(min=1e-300).log().abs())
    edges = torch.tensor([NAN, INF, 0, -1, 2], dtype=dtype)
    check(lambda a, x: (a.igamma(x), a.igammac(x)), edges[1:, None].clone(), edges[1:], ulps=64)


@each_dtype(WIDE)
def test_zeta(dtype):
    skip_unless_computed(dtype)
    order = torch.tensor([0.5, 1, 1.01, 2, 2.5, 3, 7, 30], dtype=dtype)[:, None]
    x = torch.tensor([-3.25, -2, -0.25, 0, 0.1, 1, 3.5, 400], dtype=dtype)
    check(special.zeta, order, x, in_float64=True, ulps=32)


def test_the_gradients_of_draws():
    def gamma(a, x):
        slope = mpmath.diff(lambda a: mpmath.gammainc(a, x, regularized=True), a)
        return slope / (x ** (a - 1) * mpmath.exp(-x) / mpmath.gamma(a))

    def beta(x, a, total):
        b = total - a
        slope = mpmath.diff(lambda a: mpmath.betainc(a, b, 0, x, regularized=True), a)
        return -slope * mpmath.beta(a, b) / (x ** (a - 1) * (1 - x) ** b)

    a = torch.tensor([0.05, 0.7, 1, 3, 20, 300]).repeat(6)
    b = a.sort().values
    x, y = torch._standard_gamma(a), torch.distributions.Beta(a, b).sample().clamp(1e-9, 1 - 1e-4)
    gradients = compile_whole(
        lambda a, x, y, total: (
            torch._standard_gamma_grad(a, x),
            torch._dirichlet_grad(y, a, total),
        )
    )(a, x, y, a + b)
    assert_near(gradients[0], exact(gamma, a, x), ulps=64)
    assert_near(gradients[1], exact(beta, y, a, a + b), ulps=1024)
    torch.testing.assert_close(gradients[0], torch._standard_gamma_grad(a, x), rtol=5e-3, atol=1e-9)
