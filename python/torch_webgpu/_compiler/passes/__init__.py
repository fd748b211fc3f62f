"""From a High IR graph to kernels. `plan_kernels` lists the passes in their order.

Each pass returns new IR: tensors become steps, steps become groups, and groups become kernels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..ir.high_ir import Output, Tensor
from ..ir.sizes import Shape
from .channels_last import choose_orders
from .coarsening import Coarsening, coarsen
from .fuse import fuse
from .group import Group
from .horizontal_fusion import fuse_horizontally
from .inline import inline
from .layouts import gemm_layouts
from .limits import Limits
from .outputs import place_outputs
from .prologues import fuse_prologues
from .reinplacing import Kernels, update_in_place
from .weight_preprocessing import weight_only_groups


@dataclass(frozen=True)
class Plan:
    kernels: Kernels
    #: The groups of each kernel that depends on weights alone, and of each that follows those.
    preprocessing: list[Sequence[Group]]
    rest: list[Sequence[Group]]
    #: The strides of the temporaries that are not contiguous.
    strides: dict[Tensor, Shape]
    coarsenings: dict[Group, Coarsening]


def plan_kernels(outputs: Sequence[Output], limits: Limits) -> Plan:
    layouts = place_outputs(outputs)
    steps = inline(list(layouts), limits)
    steps, orders = choose_orders(steps, layouts)
    steps = fuse_prologues(steps, layouts, limits)
    groups = fuse(steps, layouts, orders, limits)
    kernels = update_in_place(groups, layouts, [output.target for output in outputs])
    constant = weight_only_groups(kernels)
    preprocessing = [group for group in kernels.groups if group in constant]
    rest = [group for group in kernels.groups if group not in constant]
    strides = gemm_layouts(kernels.groups) | orders.strides
    first, later = (fuse_horizontally(each, kernels, limits) for each in (preprocessing, rest))
    return Plan(kernels, first, later, strides, coarsen(later, kernels.updates, limits))
