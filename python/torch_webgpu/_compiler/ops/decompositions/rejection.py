"""Distributions that are drawn by rejection.

A scalar program has no loops, so each element makes a fixed number of tries: so many that fewer
than one element in a billion has them all rejected.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ...._torch.private import check_value
from .random import draws, standard_exponential, standard_normal, standard_uniform
from .registry import aten, widened

#: At least 95% of the tries are accepted.
_GAMMA_TRIES = 7
#: At least 74% are.
_POISSON_TRIES = 16
#: Below this rate the rejection does not hold, and no count above `_LARGEST_SMALL` is ever seen.
_SMALL_RATE = 10
_LARGEST_SMALL = 36


def _accepted(attempt: Callable[[], tuple[Tensor, Tensor]], tries: int, typical: Tensor) -> Tensor:
    for _ in range(tries):
        candidate, is_accepted = attempt()
        typical = torch.where(is_accepted, candidate, typical)
    return typical


def _log_gamma_draw(shape: Tensor) -> Tensor:
    """By Marsaglia and Tsang's method. A logarithm, since the draws of a small shape underflow."""
    is_small = shape < 1
    centre = shape + is_small - 1 / 3

    def attempt() -> tuple[Tensor, Tensor]:
        normal = standard_normal(shape)
        log_ratio = 3 * (normal * (9 * centre).rsqrt()).log1p()  # NaN, so rejected, below zero.
        log_odds = normal * normal / 2 + centre * (log_ratio - log_ratio.expm1())
        return log_ratio, -standard_exponential(shape) < log_odds

    drawn = centre.log() + _accepted(attempt, _GAMMA_TRIES, torch.zeros_like(shape))
    return torch.where(is_small, drawn - standard_exponential(shape) / shape, drawn)


@draws(aten._standard_gamma.default)
def gamma(shape: Tensor) -> Tensor:
    drawn = _log_gamma_draw(widened(shape)).exp()
    return drawn.clamp_min(torch.finfo(shape.dtype).tiny).to(shape.dtype)


@draws(aten._sample_dirichlet.default)
def dirichlet(shapes: Tensor) -> Tensor:
    drawn, limits = _log_gamma_draw(widened(shapes)).softmax(-1), torch.finfo(shapes.dtype)
    return drawn.clamp(limits.tiny, 1 - limits.eps / 2).to(shapes.dtype)


def _small_poisson(rate: Tensor) -> Tensor:
    """By inversion, summing from the tail so that rounding cannot cut it short."""
    terms = [(-rate).exp()]
    for count in range(1, _LARGEST_SMALL + 1):
        terms.append(terms[-1] * rate / count)
    level = 1 - standard_uniform(rate)
    drawn = tail = torch.zeros_like(rate)
    for term in terms[:0:-1]:
        tail = tail + term
        drawn = drawn + (tail >= level)
    return drawn


def _log_poisson_mass(count: Tensor, rate: Tensor) -> Tensor:
    """With Stirling's series, arranged so that no large terms cancel."""
    excess = count - rate
    rest = (2 * math.pi * count).log() / 2 + (1 / 12 - 1 / (360 * count * count)) / count
    return torch.where(count == 0, -rate, excess - count * (excess / rate).log1p() - rest)


def _large_poisson(rate: Tensor) -> Tensor:
    """By Hörmann's transformed rejection."""
    width = 0.931 + 2.53 * rate.sqrt()
    tails, height = 0.02483 * width - 0.059, 1.1239 + 1.1328 / (width - 3.4)

    def attempt() -> tuple[Tensor, Tensor]:
        place = standard_uniform(rate) - 0.5
        margin = 0.5 - place.abs()
        count = ((2 * tails / margin + width) * place + 0.43 + rate).floor()
        log_hat = (height / (tails / (margin * margin) + width)).log()
        is_under = log_hat - standard_exponential(rate) <= _log_poisson_mass(count, rate)
        return count, (count >= 0) & is_under

    return _accepted(attempt, _POISSON_TRIES, rate.round())


@draws(aten.poisson.default)
def poisson(rate: Tensor) -> Tensor:
    check_value((rate >= 0).all(), "a Poisson rate must not be negative", "clamp it to 0")
    wide = widened(rate)
    drawn = torch.where(wide < _SMALL_RATE, _small_poisson(wide), _large_poisson(wide))
    return drawn.to(rate.dtype)
