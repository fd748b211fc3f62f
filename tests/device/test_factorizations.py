"""Factors are judged by their residuals and orthogonality in float64, on hard matrices too.

The sizes cover one lane a column, several, and matrices too large for shared memory.
"""

import functools
import math

import pytest
import torch
from torch import linalg

import torch_webgpu
from support.dtypes import skip_unless_computed
from support.helpers import compile_whole, counted
from support.matrices import (
    assert_orthonormal,
    assert_product,
    assert_small,
    matrices,
    spectral_norm,
    widened,
)
from support.on_device import DEVICE
from torch_webgpu._compiler.ops.decompositions.linalg import spectral

SQUARE = [1, 2, 7, 30, 130]
SHAPES = [(1, 1), (7, 7), (30, 17), (17, 30), (150, 130), (3, 300), (3000, 3)]


def each_size(sizes, in_slice=None):
    """In both dtypes. Tracing takes the time, so the slice has at most one case of a test."""
    cases = [
        pytest.param(
            size,
            dtype,
            id=f"{size}-{dtype}".replace("torch.", ""),
            marks=[pytest.mark.slice] * (size == in_slice and dtype == torch.float32),
        )
        for dtype in (torch.float32, torch.float64)
        for size in sizes
    ]
    parametrize = pytest.mark.parametrize(("size", "dtype"), cases, indirect=["dtype"])
    return lambda test: pytest.mark.sweep(0)(parametrize(test))


@pytest.fixture
def dtype(request):
    skip_unless_computed(request.param)
    return request.param


def on_gpu(function, *inputs, **options):
    with counted() as rise:
        results = function(*(x.to(DEVICE) for x in inputs), **options)
    assert rise["dispatches"] > 0 and rise["cpu_fallbacks"] == 0
    return results.cpu() if torch.is_tensor(results) else [x.cpu() for x in results]


def assert_solves(a, x, b):
    scale = spectral_norm(a) * spectral_norm(x)
    assert_small(widened(a) @ widened(x) - widened(b), scale, a.dtype, math.sqrt(a.shape[-1]))


@each_size(SQUARE, in_slice=130)
def test_cholesky(size, dtype):
    half = widened(matrices(size, size)[:4])
    a = half @ half.mT
    shift = 4 * size * torch.finfo(dtype).eps * spectral_norm(a) + (spectral_norm(a) == 0)
    a = (a + shift[:, None, None] * torch.eye(size)).to(dtype)
    lower = on_gpu(linalg.cholesky, a)
    assert torch.equal(lower, lower.tril())
    assert_product([lower, lower.mT], a)


@each_size(SHAPES, in_slice=(150, 130))
def test_lu(size, dtype):
    a = matrices(*size, dtype)
    lu, pivots, info = on_gpu(linalg.lu_factor_ex, a)
    p, lower, upper = torch.lu_unpack(lu, pivots)
    assert lower.abs().max() <= 1
    assert_product([p, lower, upper], a)
    # The matrices of ones and of zeros are singular in any arithmetic.
    assert torch.equal(info[3:], linalg.lu_factor_ex(a).info[3:])


@each_size([(1, 1), (7, 300), (30, 2), (130, 40)])
def test_solve(size, dtype):
    size, sides = size
    a, b = matrices(size, size, dtype)[[0, 0]], torch.randn(2, size, sides, dtype=dtype)
    a[1] = a[1] * torch.logspace(0, -6, size)
    assert_solves(a, on_gpu(linalg.solve, a, b), b)


@each_size(SQUARE, in_slice=7)
def test_ldl(size, dtype):
    a, b = torch.randn(2, size, size, dtype=dtype), torch.randn(2, size, 3, dtype=dtype)
    a = a + a.mT
    # With a zero diagonal, the first pivot is a 2×2 block.
    a[1].diagonal().mul_(size == 1)
    factors, pivots = on_gpu(linalg.ldl_factor, a)
    assert_solves(a, linalg.ldl_solve(factors, pivots, b), b)
    assert_solves(a, on_gpu(linalg.ldl_solve, *linalg.ldl_factor(a), b), b)


@each_size(SHAPES, in_slice=(3000, 3))
def test_qr(size, dtype):
    a = matrices(*size, dtype)
    q, r = on_gpu(linalg.qr, a)
    assert torch.equal(r, r.triu())
    assert torch.equal(r[0].diagonal().sign(), linalg.qr(a[0]).R.diagonal().sign())
    assert_orthonormal(q)
    assert_product([q, r], a)


@each_size([1, 2, 7, 30, 81], in_slice=30)
def test_eigh(size, dtype):
    a = matrices(size, size, dtype)
    a = torch.cat([a + a.mT, a[:3] @ a[:3].mT]).tril()
    values, vectors = on_gpu(linalg.eigh, a)
    assert (values.diff() >= 0).all()
    assert_orthonormal(vectors)
    assert_product([vectors, values.diag_embed(), vectors.mT], a + a.tril(-1).mT)


@pytest.mark.sweep(0)
@pytest.mark.parametrize("dtype", [torch.float64], ids=str, indirect=True)
def test_eigh_needs_no_sweeps_for_eigenvalues_that_are_rounding_errors(dtype, monkeypatch):
    """Fewer sweeps stand in for a larger matrix. These eigenvalues take about 16 to settle."""
    half = matrices(40, 40, dtype)[1]
    a = half @ half.mT

    def within(sweeps):
        monkeypatch.setattr(spectral, "MOST_SWEEPS", sweeps)
        torch.compiler.reset()
        return compile_whole(lambda a: linalg.eigh(a))(a)

    values, vectors = within(12)
    assert_orthonormal(vectors)
    assert_product([vectors * values, vectors.mT], a)
    with pytest.raises(linalg.LinAlgError, match="failed to converge"):
        within(6)


@each_size([*SHAPES[:4], (90, 81), (3000, 3)], in_slice=(17, 30))
def test_svd(size, dtype):
    a, is_full = matrices(*size, dtype), size == (30, 17)
    u, values, vh = on_gpu(linalg.svd, a, full_matrices=is_full)
    assert (values.diff() <= 0).all() and (values >= 0).all()
    assert_orthonormal(u)
    assert_orthonormal(vh.mT)
    assert_product([u[..., : min(size)], values.diag_embed(), vh], a)


@each_size([2, 7, 50])
def test_matrix_exp(size, dtype):
    """A skew-symmetric matrix gives a rotation, whose error grows with the norm."""
    a = torch.randn(4, size, size) * torch.tensor([0, 0.01, 1, 30])[:, None, None]
    a = (a - a.mT).to(dtype)
    error = widened(on_gpu(linalg.matrix_exp, a)) - linalg.matrix_exp(widened(a))
    assert_small(error, 1 + spectral_norm(a), dtype, math.sqrt(size))


@each_size([1, 2, 7, 24], in_slice=7)
def test_eig(size, dtype):
    """Beside the usual matrices: one that stalls plain shifts, and a Jordan block."""
    cycle = torch.eye(size, dtype=dtype).roll(1, 0)
    a = torch.cat(
        [matrices(size, size, dtype), torch.stack([cycle, cycle.tril(-1) + torch.eye(size)])]
    )
    values, vectors = map(widened, on_gpu(linalg.eig, a))
    residual = widened(a).to(vectors.dtype) @ vectors - vectors * values[..., None, :]
    assert_small(residual, spectral_norm(a), dtype, size)
    # `sum` adds in a tree. The rounding errors of `vector_norm` would pile up.
    assert_small(vectors.abs().square().sum(-2, keepdim=True).sqrt() - 1, 1, dtype, 1)
    # No eigenvalue is found twice, and those of a random matrix are real or in exact pairs.
    assert_small(
        (values.sum(-1) - widened(a).diagonal(0, 1, 2).sum(-1))[:, None, None],
        spectral_norm(a),
        dtype,
        size,
    )
    assert set(values[0].tolist()) == set(values[0].conj().tolist())


@each_size([7, 90])
def test_complex_solve(size, dtype):
    a, b = (torch.randn(2, size, n, dtype=dtype.to_complex()) for n in (size, 3))
    assert_solves(a, on_gpu(linalg.solve, a, b), b)


def complex_matrices(rows, columns, dtype):
    """Unitary factors keep the hard matrices' singular values."""
    left, right = (linalg.qr(torch.randn(n, n, dtype=torch.complex128)).Q for n in (rows, columns))
    return (left @ matrices(rows, columns, dtype).to(left.dtype) @ right).to(dtype.to_complex())


@each_size([(1, 1), (7, 7), (17, 30), (90, 60)])
def test_complex_qr(size, dtype):
    a = complex_matrices(*size, dtype)
    q, r = on_gpu(linalg.qr, a)
    assert torch.equal(r, r.triu())
    assert torch.equal(r[0].diagonal().real.sign(), linalg.qr(a[0]).R.diagonal().real.sign())
    assert_orthonormal(q)
    assert_product([q, r], a)


@each_size([1, 2, 7, 50])
def test_complex_eigh(size, dtype):
    a = complex_matrices(size, size, dtype)
    a = a + a.mH
    values, vectors = on_gpu(linalg.eigh, a.triu() + 1j * torch.eye(size), UPLO="U")
    assert (values.diff() >= 0).all()
    assert_orthonormal(vectors)
    assert_product([vectors * values[..., None, :], vectors.mH], a)


@each_size([(1, 1), (7, 7), (17, 30), (60, 50)])
def test_complex_svd(size, dtype):
    a = complex_matrices(*size, dtype)
    u, values, vh = on_gpu(linalg.svd, a, full_matrices=False)
    assert (values.diff() <= 0).all() and (values >= 0).all()
    assert_orthonormal(u)
    assert_orthonormal(vh.mH)
    assert_product([u * values[..., None, :], vh], a)


@pytest.mark.sweep(0)
@pytest.mark.parametrize("size", [(300, 200), (197, 230)], ids=str)
@pytest.mark.parametrize("test", [test_lu, test_qr])
def test_in_blocks(test, size):
    test(size, torch.float32)


@pytest.mark.sweep(0)
@pytest.mark.parametrize("size", [128, 129, 300])
def test_cholesky_in_several_tiles(size):
    test_cholesky(size, torch.float32)


def many(a):
    """Enough for the routines that work in registers, and no whole number of their workgroups."""
    return a.repeat(-(-515 // len(a)), 1, 1)[:515]


@each_size([(1, 1), (3, 3), (16, 16), (5, 9), (32, 7)], in_slice=(3, 3))
def test_many_small_lu(size, dtype):
    a = many(matrices(*size, dtype))
    lu, pivots, info = on_gpu(linalg.lu_factor_ex, a)
    p, lower, upper = torch.lu_unpack(lu, pivots)
    assert lower.abs().max() <= 1
    assert_product([p, lower, upper], a)
    assert torch.equal(info[3:7], linalg.lu_factor_ex(a).info[3:7])


@each_size([(1, 1), (2, 1), (5, 3), (16, 1), (31, 2), (9, 4), (32, 32)])
def test_many_small_systems(size, dtype):
    size, sides = size
    a, b = torch.randn(515, size, size, dtype=dtype), torch.randn(515, size, sides, dtype=dtype)
    a[1::2] *= torch.logspace(0, -6, size)
    definite = a @ a.mT + torch.eye(size)

    def solved(a, b, definite):
        return linalg.solve(a, b), linalg.inv(a), linalg.solve(a[0], b), linalg.cholesky(definite)

    # The device's sizes are dynamic, and those of a compiled call are fixed.
    for run in (compile_whole(solved), functools.partial(on_gpu, solved)):
        x, inverse, shared, lower = run(a, b, definite)
        assert_solves(a, x, b)
        assert_solves(a, inverse, torch.eye(size))
        assert_solves(a[0], shared, b)
        assert_product([lower, lower.mT], definite)


@pytest.mark.sweep(0)
def test_many_small_matrices_stay_in_registers():
    kernels = torch_webgpu.explain(lambda a: linalg.inv(a), torch.randn(515, 3, 3)).kernels
    routines = [each.schedule for each in kernels if "groups of" in each.schedule]
    assert len(routines) == 2 and all(each.endswith("in registers") for each in routines)


@pytest.mark.sweep(0)
def test_a_large_batch_of_triangular_systems():
    a, b = (torch.randn(20_000, 8, 8) + 8 * torch.eye(8)).triu(), torch.randn(20_000, 8, 1)
    assert_solves(a, compile_whole(lambda a, b: linalg.solve_triangular(a, b, upper=True))(a, b), b)


def test_more_matrices_than_a_grid_has_workgroups():
    a = torch.randn(70_000, 2, 2)
    assert_product(torch.lu_unpack(*on_gpu(linalg.lu_factor, a)), a)


@pytest.mark.sweep(0)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str, indirect=True)
@pytest.mark.parametrize(
    ("test", "size"),
    [
        (test_cholesky, 1000),
        (test_lu, (1000, 900)),
        (test_solve, (1000, 100)),
        (test_qr, (1000, 900)),
        (test_eigh, 500),
        (test_svd, (600, 500)),
        (test_eig, 150),
    ],
)
def test_large(test, size, dtype):
    if any(each["selected"] and each["software"] for each in torch_webgpu.adapters()):
        pytest.skip("a software adapter would take minutes")
    test(size, dtype)
