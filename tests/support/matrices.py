"""Matrices that are hard to factor, and the measures by which factors are judged."""

import math

import torch


def matrices(rows, columns, dtype=torch.float32):
    """A batch of these: random, ill-conditioned, of low rank, ones, zeros, huge and tiny."""
    rank, info = min(rows, columns), torch.finfo(dtype)
    random = torch.randn(rows, columns, dtype=torch.float64)
    u, _, vh = torch.linalg.svd(torch.randn_like(random), full_matrices=False)
    falling = torch.logspace(0, math.log10(info.eps), rank, dtype=torch.float64)
    hard = [u * falling @ vh, u * (torch.arange(rank) < rank // 2) @ vh]
    # Their squares would overflow and underflow.
    extreme = [random * info.max**0.7, random * info.tiny**0.6]
    return torch.stack([random, *hard, torch.ones_like(random), 0 * random, *extreme]).to(dtype)


def widened(x):
    return x.detach().cpu().to(torch.complex128 if x.is_complex() else torch.float64)


def assert_small(error, scale, dtype, terms):
    """Each matrix of `error` is within the rounding of so many terms of the size `scale`.

    The factor also covers the reference's own error, which is as large in float64.
    """
    worst = error.abs().amax((-2, -1))
    allowed = 8 * terms * torch.finfo(dtype).eps * scale
    assert (worst <= allowed).all(), f"errors are {(worst / allowed).tolist()} of what is allowed"


def assert_product(factors, a):
    """The factors multiply to `a`, up to the backward error of a stable method."""
    product = widened(factors[0])
    for factor in factors[1:]:
        product = product @ widened(factor)
    assert_small(product - widened(a), spectral_norm(a), a.dtype, math.sqrt(max(a.shape[-2:])))


def assert_orthonormal(q):
    wide = widened(q)
    assert_small(wide.mH @ wide - torch.eye(q.shape[-1]), 1, q.dtype, math.sqrt(q.shape[-2]))


def spectral_norm(a):
    return torch.linalg.matrix_norm(widened(a), 2)
