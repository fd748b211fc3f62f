"""Distributions that are drawn by rejection.

A scalar program has no loops, so each element makes a fixed number of tries: so many that fewer
than one element in a billion has them all rejected.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...._torch.private import check_value
from .random import draws, standard_exponential, standard_normal, standard_uniform
from .registry import aten, decomposes, widened

#: At least 95% of the tries are accepted.
_GAMMA_TRIES = 7
#: At least 74% are.
_POISSON_TRIES = 16
#: At least 70% are.
_BINOMIAL_TRIES = 18
#: A try's number goes above these bits of its count.
_COUNT_BITS = 58
#: Below this mean the rejection does not hold, and no count above `_LARGEST_SMALL` is ever seen.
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


def _by_inversion(first: Tensor, ratio: Callable[[int], Tensor]) -> Tensor:
    """From the mass at zero and the ratio of each to the one before it.

    It sums from the tail, so that rounding cannot cut it short.
    """
    terms = [first]
    for count in range(1, _LARGEST_SMALL + 1):
        terms.append(terms[-1] * ratio(count))
    level = 1 - standard_uniform(first)
    drawn = tail = torch.zeros_like(first)
    for term in terms[:0:-1]:
        tail = tail + term
        drawn = drawn + (tail >= level)
    return drawn


def _log_poisson_mass(count: Tensor, rate: Tensor) -> Tensor:
    """With Stirling's series, arranged so that no large terms cancel."""
    excess = count - rate
    rest = (2 * math.pi * count).log() / 2 + (1 / 12 - 1 / (360 * count * count)) / count
    return torch.where(count == 0, -rate, excess - count * (excess / rate).log1p() - rest)


def _under_hat(
    centre: Tensor, tails: Tensor, width: Tensor, height: Tensor
) -> tuple[Tensor, Tensor]:
    """A uniform point under Hörmann's hat function: its count, and the logarithm of its height."""
    place = standard_uniform(centre) - 0.5
    margin = 0.5 - place.abs()
    count = ((2 * tails / margin + width) * place + centre).floor()
    log_hat = (height / (tails / (margin * margin) + width)).log()
    return count, log_hat - standard_exponential(centre)


def _large_poisson(rate: Tensor) -> Tensor:
    """By Hörmann's transformed rejection."""
    width = 0.931 + 2.53 * rate.sqrt()
    tails, height = 0.02483 * width - 0.059, 1.1239 + 1.1328 / (width - 3.4)

    def attempt() -> tuple[Tensor, Tensor]:
        count, log_hat = _under_hat(0.43 + rate, tails, width, height)
        return count, (count >= 0) & (log_hat <= _log_poisson_mass(count, rate))

    return _accepted(attempt, _POISSON_TRIES, rate.round())


@draws(aten.poisson.default)
def poisson(rate: Tensor) -> Tensor:
    check_value((rate >= 0).all(), "a Poisson rate must not be negative", "clamp it to 0")
    wide = widened(rate)
    small = _by_inversion((-wide).exp(), lambda count: wide / count)
    return torch.where(wide < _SMALL_RATE, small, _large_poisson(wide)).to(rate.dtype)


def _large_binomial(trials: Tensor, chance: Tensor) -> Tensor:
    """By Hörmann's transformed rejection, for a chance of at most a half."""
    mean, mode = trials * chance, ((trials + 1) * chance).floor()
    deviation = (mean * (1 - chance)).sqrt()
    width = 1.15 + 2.53 * deviation
    tails, height = 0.0248 * width + 0.01 * chance - 0.0873, (2.83 + 5.1 / width) * deviation

    def log_mass(count: Tensor) -> Tensor:
        """Up to a constant, successes and failures are independent Poisson counts."""
        return _log_poisson_mass(count, mean) + _log_poisson_mass(trials - count, trials - mean)

    # The tries lie along a dimension, so that a kernel loops over them and its code stays short.
    centres = (mean + 0.5).expand(_BINOMIAL_TRIES, *mean.shape)
    count, log_hat = _under_hat(centres, tails, width, height)
    is_accepted = (count >= 0) & (count <= trials) & (log_hat <= log_mass(count) - log_mass(mode))
    ranks = torch.arange(_BINOMIAL_TRIES, device=mean.device).view(-1, *[1] * mean.dim())
    last = torch.where(is_accepted, (ranks << _COUNT_BITS) + count.long(), -1).amax(0)
    return torch.where(last < 0, mode, last & (2**_COUNT_BITS - 1))


@decomposes(aten.binomial.default)
def binomial(count: Tensor, probability: Tensor, generator: Any = None) -> Any:
    if generator is not None:
        return NotImplemented
    trials, given = torch.broadcast_tensors(widened(count), widened(probability))
    chance = torch.minimum(given, 1 - given).clamp(min=0)
    odds, none = chance / (1 - chance), (trials * (-chance).log1p()).exp()
    small = _by_inversion(none, lambda k: (trials - (k - 1)).clamp(min=0) * odds / k)
    drawn = torch.where(trials * chance < _SMALL_RATE, small, _large_binomial(trials, chance))
    drawn = torch.where(given > 0.5, trials - drawn, drawn)
    return torch.where(trials <= 0, 0, torch.where(given.isnan(), given, drawn)).to(count.dtype)
