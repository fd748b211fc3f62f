"""From a High IR graph to kernels. `plan_kernels` shows the order of the passes."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..high_ir import Output, Tensor
from ..sizes import Shape
from .budget import Budget
from .bundle import bundle
from .constants import constant_groups
from .fuse import fuse
from .group import Group
from .inline import inline
from .layouts import product_layouts
from .outputs import place_outputs
from .prologues import fold_prologues
from .updates import Kernels, update_in_place


@dataclass(frozen=True)
class Plan:
    kernels: Kernels
    #: The groups of each kernel that depends on weights alone, and of each that follows those.
    setup: list[Sequence[Group]]
    rest: list[Sequence[Group]]
    #: The strides of the temporaries that are not contiguous.
    strides: dict[Tensor, Shape]


def plan_kernels(outputs: Sequence[Output], budget: Budget) -> Plan:
    layouts = place_outputs(outputs)
    steps = inline(list(layouts), budget)
    steps = fold_prologues(steps, layouts, budget)
    groups = fuse(steps, layouts, budget)
    kernels = update_in_place(groups, layouts, [output.target for output in outputs])
    constant = constant_groups(kernels)
    setup = [group for group in kernels.groups if group in constant]
    rest = [group for group in kernels.groups if group not in constant]
    strides = product_layouts(kernels.groups)
    return Plan(kernels, bundle(setup, kernels, budget), bundle(rest, kernels, budget), strides)
