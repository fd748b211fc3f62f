"""Every distribution in terms of `rand`, `randn` and `randint`.

Those are also the ops that AOTAutograd knows to be random. It would merge two equal calls of
`randn_like` or `uniform` in a training graph into one draw.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...._torch.private import check_value
from .registry import aten, decomposes


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def standard_uniform(like: Tensor) -> Tensor:
    return torch.rand(like.shape, dtype=_wide(like.dtype), device=like.device)


def standard_normal(like: Tensor) -> Tensor:
    return torch.randn(like.shape, dtype=_wide(like.dtype), device=like.device)


def standard_exponential(like: Tensor) -> Tensor:
    """Never zero, which a caller may divide by."""
    return -torch.log1p(-standard_uniform(like).clamp_min(torch.finfo(_wide(like.dtype)).eps / 4))


def _filled(like: Tensor, values: Tensor, **options: Any) -> Tensor:
    """`values` with the dtype and strides of `like`."""
    filled: Tensor = aten.copy(torch.empty_like(like, **options), values)
    return filled


def draws(*overloads: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a rule. A call with a generator of its own stays whole, and so is refused."""

    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        @decomposes(*overloads)
        @functools.wraps(rule)
        def checked(*args: Any, generator: Any = None, **kwargs: Any) -> Any:
            return rule(*args, **kwargs) if generator is None else NotImplemented

        return rule

    return register


@draws(aten.randn_like.default)
def randn_like(x: Tensor, **options: Any) -> Tensor:
    like = torch.empty_like(x, **options)
    return _filled(like, standard_normal(like))


@draws(aten.randint_like.default, aten.randint_like.low_dtype)
def randint_like(x: Tensor, *bounds: int, **options: Any) -> Tensor:
    return _filled(x, aten.randint(*bounds, x.shape, device=x.device), **options)


@draws(getattr(aten.random, "from"))
def random_between(x: Tensor, low: int, high: int | None) -> Tensor:
    if high is None and x.is_floating_point():
        high = int(2 / torch.finfo(x.dtype).eps) + 1
    elif high is None:
        high = 2 if x.dtype == torch.bool else min(torch.iinfo(x.dtype).max + 1, 2**63 - 1)
    return _filled(x, torch.randint(low, high, x.shape, device=x.device))


@draws(aten.random.default, aten.random.to)
def random_below(x: Tensor, high: int | None = None) -> Any:
    return random_between(x, 0, high)


@draws(aten.uniform.default)
def uniform(x: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
    drawn = (low + (high - low) * standard_uniform(x)).to(x.dtype)
    # Rounding may reach the open end.
    return _filled(x, torch.where(drawn == high, low, drawn))


@draws(aten.bernoulli.default, aten.bernoulli.p, aten.bernoulli.Tensor)
def bernoulli(x: Tensor, p: Tensor | float | None = None) -> Tensor:
    return _filled(x, standard_uniform(x) < (x if p is None else p))


@decomposes(aten.native_dropout.default)
def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """The draw is wide, since the few digits of a half type would bias `p`."""
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = torch.rand_like(x, dtype=_wide(x.dtype)) >= p
    return x * kept * (0.0 if p == 1 else 1 / (1 - p)), kept


@draws(aten.normal_functional.default)
def normal_like(x: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return _filled(x, mean + std * standard_normal(x))


@draws(aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor)
def normal(mean: Tensor | float, std: Tensor | float = 1.0) -> Tensor:
    like = torch.broadcast_tensors(*(t for t in (mean, std) if isinstance(t, Tensor)))[0]
    return (standard_normal(like) * std + mean).to(like.dtype)


@draws(aten.normal.float_float)
def normal_of_size(mean: float, std: float, size: Any, **options: Any) -> Any:
    return normal_like(torch.empty(size, **options), mean, std)


@draws(aten.log_normal.default)
def log_normal(x: Tensor, mean: float = 1.0, std: float = 2.0) -> Tensor:
    return _filled(x, (mean + std * standard_normal(x)).exp())


@draws(aten.exponential.default)
def exponential(x: Tensor, lambd: float = 1.0) -> Tensor:
    return _filled(x, standard_exponential(x) / lambd)


@draws(aten.geometric.default)
def geometric(x: Tensor, p: float) -> Tensor:
    return _filled(x, (standard_exponential(x) / -math.log1p(-p)).ceil())


@draws(aten.cauchy.default)
def cauchy(x: Tensor, median: float = 0.0, sigma: float = 1.0) -> Tensor:
    return _filled(x, median + sigma * torch.tan(math.pi * (standard_uniform(x) - 0.5)))


@draws(aten.multinomial.default)
def multinomial(weights: Tensor, count: int, replacement: bool = False) -> Tensor:
    wide = weights.to(_wide(weights.dtype))
    is_valid = ((wide >= 0) & (wide < math.inf)).all() & (wide.sum(-1) > 0).all()
    check_value(
        is_valid,
        "probabilities must be finite, not negative and not all zero",
        "look for NaN or infinity in what they come from",
    )
    if count == 1 or not replacement:
        # Each category arrives after an exponential wait at its own rate, and the first ones win.
        speed = wide / standard_exponential(wide)
        return speed.argmax(-1, keepdim=True) if count == 1 else speed.topk(count).indices
    # A parallel sum may wobble by a rounding, which must not give an empty category a share.
    ends = torch.where(wide > 0, wide.cumsum(-1), 0).cummax(-1).values
    drawn = 1 - standard_uniform(wide.new_empty((*wide.shape[:-1], count)))
    return torch.searchsorted(ends, drawn * ends[..., -1:])


@draws(aten.rrelu_with_noise_functional.default)
def rrelu(
    x: Tensor, noise: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> tuple[Tensor, Tensor]:
    if not training:
        return torch.nn.functional.leaky_relu(x, (lower + upper) / 2), noise.clone()
    slope = torch.where(x <= 0, uniform(x, lower, upper), 1)
    return x * slope, slope
