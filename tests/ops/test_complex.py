"""Complex tensors in compiled graphs."""

import cmath
import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from support.complex_numbers import assert_near, check_near, doubled, noise
from support.dtypes import skip_unless_computed
from support.helpers import EPS, compile_whole, counted
from support.without_gpu import compile_without_gpu

FUNCTIONS = """
    abs acos acosh angle asin asinh atan atanh cos cosh exp expm1 log log10 log1p log2 reciprocal
    rsqrt sgn sin sinh sqrt tan tanh
"""


def grid(*sizes):
    """Every pair of the sizes with every pair of signs, and so both sides of each branch cut."""
    parts = torch.tensor([sign * size for size in sizes for sign in (1, -1)])
    return torch.complex(*torch.cartesian_prod(parts, parts).unbind(1))


def assert_each_near(actual, expected, roundings):
    """Wherever the exact result is a finite float32. A GPU may flush what is subnormal."""
    fits = expected.to(actual.dtype).isfinite()
    allowed = roundings * EPS * expected.abs() + 4 * torch.finfo(torch.float32).tiny
    wrong = fits & ~((doubled(actual) - expected).abs() <= allowed)
    assert fits.any() and not wrong.any(), (wrong.nonzero()[:4], actual[wrong], expected[wrong])


@pytest.mark.sweep(2)
@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_functions_over_the_whole_range(name):
    fn = getattr(torch, name)
    z = grid(0.0, 1e-30, 1e-4, 0.3, 0.7, 1.0, 1.001, 2.5, 30.0, 88.0, 1e10, 1e25, 3e38)
    # Eager's is π/2 less the inverse sine, which cancels beside 1.
    expected = doubled(z).apply_(cmath.acos) if name == "acos" else fn(doubled(z))
    assert_each_near(compile_whole(lambda z: fn(z))(z), expected, 8)


def test_division_neither_overflows_nor_underflows():
    x, y = grid(0.0, 1e-30, 3.0, 1e25, 3e38)[:, None], grid(0.0, 1e-30, 0.7, 1e25, 3e38)
    actual = compile_whole(torch.div)(x, y)
    assert_each_near(actual, doubled(x) / doubled(y), 4)
    torch.testing.assert_close(actual[:, y == 0], (x / y)[:, y == 0], equal_nan=True)


JOBS = {
    "arithmetic": lambda z, w: (z * w - 2j) / (w.conj() + 9) + torch.add(z, w, alpha=1 - 1j),
    "with reals": lambda z, w: z.real * w + z.abs() - torch.polar(w.abs(), z.imag),
    "powers": lambda z, w: z**2 + w**0.5 + (0.3 * z) ** (0.5 * w) + 2**w,
    "rotary": lambda z, w: torch.view_as_real(torch.view_as_complex(z.imag[:, :2] * 1) * w[:, 0]),
    "views": lambda z, w: torch.cat([z.mH[1:], w.real.T]).flip(0).roll(1, 1).diagonal() * 2,
    "writes": lambda z, w: F.pad(z.index_add(0, torch.tensor([1, 1, 3]), w[:3]), (1, 2), value=2),
    "parts": lambda z, w: (z.conj().imag + 1, torch.complex(w.imag, z.real)),
    "sums": lambda z, w: (z.sum(0), w.mean(), z.cumsum(1), w.var(1), torch.linalg.norm(z)),
    "products": lambda z, w: (z.prod(1), w.cumprod(1)),
    "matmul": lambda z, w: torch.addmm(z[:, :4], z, w.mH, beta=1j, alpha=2) @ w[:, 0],
    "selection": lambda z, w: torch.where(z.real > 0, z, 1j).masked_fill(w.imag > 0, 2 + 1j) + w,
    "convolution": lambda z, w: F.conv1d(z[None], w[None, :, :2]),
}


@pytest.mark.sweep(2)
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", JOBS)
def test_results_and_gradients(name, dynamic):
    check_near(JOBS[name], noise(4, 5), noise(5, 4).T, roundings=8, gradients=True, dynamic=dynamic)


def test_complex128():
    skip_unless_computed(torch.float64)

    def fn(z):
        return torch.fft.fft((z * z.conj().exp()).sqrt() / (z + 3))

    z = noise(3, 20, dtype=torch.complex128)
    assert_near(compile_whole(fn)(z), fn(z), 8, torch.finfo(torch.float64).eps)


@pytest.mark.filterwarnings("ignore:Casting complex values")
def test_conversions_and_comparisons():
    def fn(z):
        casts = z.bool(), z.float(), z.int(), z.real.half().cfloat(), z.view(torch.int32)
        return *casts, z == 1j, z != z.conj(), z.isnan(), z.isinf(), ~z.logical_not(), z.any()

    z = torch.tensor([0, 1j, 2.5 - 3j, complex(1, math.nan), complex(-7, math.inf)])
    torch.testing.assert_close(compile_whole(fn)(z), fn(z), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_views_of_parts_and_conjugates_share_memory(dynamic):
    def fn(z, x):
        y = z * 2
        return z.imag[1:], z.conj().T, torch.view_as_complex(x[1:]), y, y.conj().imag, y.mH

    given = noise(4, 3)[1:], torch.randn(5, 2)
    theirs = [x.clone() for x in given]
    actual, expected = compile_whole(fn, dynamic=dynamic)(*given), fn(*theirs)
    for tensor in (*given, *theirs, actual[3], expected[3]):
        tensor.mul_(3)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_lazy_conjugates_as_inputs_and_as_gradients():
    compiled = compile_whole(lambda z, w: z * w)
    z, w, seed = noise(5).requires_grad_(), noise(5), noise(5)
    for other, gradient in itertools.product((w, w.conj()), (seed, seed.conj())):
        assert_near(result := compiled(z, other), z * other)
        assert_near(torch.autograd.grad(result, z, gradient), [gradient * other.conj()])


def test_a_rotary_embedding_is_one_kernel():
    def rotated(x, turns):
        pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
        return torch.view_as_real(pairs * turns[:, None]).flatten(3).type_as(x)

    x, turns = torch.randn(2, 7, 3, 8), torch.polar(torch.ones(7, 4), torch.randn(7, 4))
    assert check_near(rotated, x, turns)["dispatches"] == 1


@pytest.mark.parametrize("fn", [lambda z: ((z * z + 1j) * z.conj()).abs(), lambda z: z @ z])
def test_it_fuses_as_reals_do(fn):
    assert compile_without_gpu(fn, noise(9, 9)).counts["kernels"] == 1


def test_python_numbers_need_no_float64_in_backward():
    z = noise(5).requires_grad_()
    program = compile_without_gpu(lambda z: z * 1j / (2 - 1j), z, backward=True)
    assert b"f64" not in program.low_ir


@pytest.mark.parametrize("fn", [torch.randn_like, lambda z: (z.normal_(2, 3) - (2 + 2j)) / 3])
def test_noise_is_circular_with_a_variance_of_one(fn):
    z = compile_whole(lambda z: fn(z))(noise(40_000))
    # Each is a mean of terms whose variance is at most 2.
    moments = torch.stack([z.mean(), (z * z).mean(), (z * z.conj()).mean() - 1])
    assert moments.abs().max() < 5 * math.sqrt(2 / z.numel())


def test_an_op_that_has_no_complex_form_is_refused_by_name():
    def fn(z):
        return (z * 2).logcumsumexp(0).conj() * z

    z = noise(5)
    with pytest.raises(Exception, match=r"(?s)logcumsumexp.*complex.*Fix:"):
        compile_whole(fn)(z)
    with pytest.warns(match="logcumsumexp"), counted() as rise:
        torch.testing.assert_close(compile_whole(fn, options={"cpu_fallback": True})(z), fn(z))
    assert (rise["cpu_fallbacks"], rise["dispatches"]) == (1, 2)
