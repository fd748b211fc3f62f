"""Random ops whose parameters eager checks. Checking a tensor waits for it."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .._torch.private import OpOverload
from .eager import kernel
from .library import aten, implements


def _require(holds: Tensor | bool, cause: str, fix: str) -> None:
    if not (holds.all() if isinstance(holds, Tensor) else holds):
        raise RuntimeError(f"{cause}. Fix: {fix}.")


def _check_chances(p: Tensor) -> None:
    _require((p >= 0) & (p <= 1), "bernoulli expects 0 <= p <= 1", "clamp the probabilities")


@implements(aten.bernoulli.default)
def bernoulli(p: Tensor, **options: Any) -> Any:
    _check_chances(p)
    return kernel(aten.bernoulli.default)(p, **options)


@implements(aten.bernoulli_.Tensor)
def bernoulli_(x: Tensor, p: Tensor, **options: Any) -> Any:
    _check_chances(p)
    return kernel(aten.bernoulli_.Tensor)(x, p.to(x.device), **options)


def _normal(op: OpOverload) -> Callable[..., Any]:
    def draw(mean: Tensor | float, std: Tensor, **options: Any) -> Any:
        _require(std >= 0, "normal expects all elements of std >= 0.0", "clamp the deviations")
        return kernel(op)(mean, std, **options)

    return draw


for _op in (aten.normal.Tensor_Tensor, aten.normal.float_Tensor):
    implements(_op)(_normal(_op))


@implements(aten.multinomial.default)
def multinomial(weights: Tensor, count: int, *rest: bool, **options: Any) -> Any:
    _require(count > 0, f"multinomial cannot draw {count} samples", "ask for one or more")
    return kernel(aten.multinomial.default)(weights, count, *rest, **options)
