"""Solvers and factorizations. The matrices are well conditioned, so errors stay those of a sum."""

import pytest
import torch
from torch import linalg

from support.helpers import sample
from support.on_device import DEVICE, assert_same, check_on_device

SIZE = 4


def dominant(*batch):
    return sample(*batch, SIZE, SIZE) + 2 * SIZE * torch.eye(SIZE)


def with_gradients(function):
    def run(*inputs):
        inputs = [x.detach().requires_grad_() for x in inputs]
        result = function(*inputs)
        return result, torch.autograd.grad(result.square().sum(), inputs)

    return run


def check(function, *inputs):
    assert check_on_device(function, *inputs, terms=SIZE**3)["dispatches"] > 0


@pytest.mark.parametrize(
    ("upper", "left", "unit"), [(False, True, True), (True, True, False), (True, False, False)]
)
def test_solve_triangular(upper, left, unit):
    def solve(a, b):
        return linalg.solve_triangular(a, b, upper=upper, left=left, unitriangular=unit)

    check(with_gradients(solve), dominant(2), sample(SIZE, SIZE))


@pytest.mark.parametrize("upper", [False, True])
def test_cholesky(upper):
    a = dominant(2)
    check(with_gradients(lambda a: linalg.cholesky(a, upper=upper)), a @ a.mT)


@pytest.mark.parametrize(
    ("batch", "shape", "left"),
    [((), (SIZE,), True), ((2,), (2, SIZE), True), ((2,), (3, SIZE), False)],
)
def test_solve_pivots(batch, shape, left):
    a = dominant(*batch).roll(1, -2)
    a[..., 0, 0] = 0
    check(with_gradients(lambda a, b: linalg.solve(a, b, left=left)), a, sample(*shape))


@pytest.mark.parametrize("shape", [(2, 3, SIZE), (2, SIZE, 3)])
def test_lu_factor(shape):
    check(lambda a: tuple(linalg.lu_factor(a)), sample(*shape))


def test_a_lazily_negated_matrix():
    def solve(z, b):
        return linalg.solve_triangular(z.conj().imag, b, upper=True)

    z, b = torch.complex(dominant(), dominant()), sample(SIZE, 2)
    assert_same(solve(z.to(DEVICE), b.to(DEVICE)), solve(z, b), terms=SIZE**3)


@pytest.mark.sweep(1)
@pytest.mark.parametrize("shape", [(2, 6, 3), (2, 3, 6)], ids=str)
@pytest.mark.parametrize("driver", [None, "gels", "gelsd"])
def test_lstsq(driver, shape):
    a = sample(*shape) + 6 * torch.eye(*shape[1:])
    check(lambda a, b: tuple(linalg.lstsq(a, b, driver=driver)), a, sample(*shape[:2], 2))


def test_failures_are_reported_as_on_the_cpu():
    a = torch.stack([torch.eye(SIZE), torch.diag(torch.tensor([1.0, 1, 0, -1]))])
    check(lambda a: (linalg.cholesky_ex(a).info, linalg.lu_factor_ex(a).info), a)
    a = a.to(DEVICE)
    with pytest.raises(linalg.LinAlgError, match="order 3 is not positive-definite"):
        linalg.cholesky(a)
    with pytest.raises(linalg.LinAlgError, match="singular"):
        linalg.solve(a, a)
    with pytest.raises(RuntimeError, match="square"):
        linalg.cholesky(a[:, 1:])
    with pytest.raises(RuntimeError, match="Fix:"):
        linalg.cholesky(a.half())
