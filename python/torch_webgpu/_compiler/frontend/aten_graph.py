"""A functional ATen graph, with what its nodes do not say about how it is called."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from torch.fx import GraphModule


@dataclass(frozen=True)
class AtenGraph:
    module: GraphModule
    #: The positions of the arguments that are parameters or buffers.
    weights: Collection[int] = ()
    #: The names of the arguments that a forward graph left on the GPU.
    inputs_on_gpu: Collection[str] = ()
    #: The results after this many are only saved for a backward graph.
    visible_outputs: int | None = None
    #: Results as they were traced before decomposing, and their positions among the results now.
    eager_results: Sequence[Any] = ()
    eager_positions: range = range(0)
    #: Whether a call may take tensors out of its list of arguments, to free them early.
    owns_arguments: bool = False
