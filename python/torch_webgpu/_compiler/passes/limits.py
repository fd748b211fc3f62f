"""What fits in one kernel."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..ir import scalar, sizes
from ..ir.high_ir import Tensor

#: Shader compilers take more than linear time, so a body whose `code_size` exceeds this is cut.
MOST_CODE = 512
#: How much these ops weigh, which each become a function that the driver inlines.
_CODE_SIZES = {
    **dict.fromkeys(("exp", "expm1", "log", "log1p", "tanh", "erf", "erfc"), 6),
    **dict.fromkeys(("rough_exp", "rough_sigmoid", "rough_normal_cdf"), 3),
    **dict.fromkeys(("pow", "atan2", "random"), 16),
    **dict.fromkeys(("sin", "cos"), 40),
    **dict.fromkeys(("div", "rem"), 3),
}


@dataclass(frozen=True)
class Limits:
    bindings: int
    binding_bytes: int
    has_subgroups: bool = False
    #: Horizontal fusion may count on so many more. A GPU that lacks them runs the bodies apart.
    likely_extra_bindings: int = 0

    def cost(self, tensors: Iterable[Tensor]) -> int:
        """Bindings for the tensors. One larger than a binding is read across a seam."""
        return sum(1 + (example_bytes(tensor) > self.binding_bytes) for tensor in tensors)


def code_size(values: Iterable[scalar.Scalar]) -> int:
    return sum(_CODE_SIZES.get(v.op, 1) if isinstance(v, scalar.Apply) else 1 for v in values)


def example_bytes(tensor: Tensor) -> int:
    return sizes.example(tensor.numel) * tensor.dtype.itemsize


def can_fault(value: scalar.Scalar) -> bool:
    """Whether it needs the binding through which a kernel reports a bad index or divisor."""
    if isinstance(value, scalar.Apply) and value.op in ("div", "rem"):
        return not value.dtype.is_floating_point
    return isinstance(value, scalar.Checked)
