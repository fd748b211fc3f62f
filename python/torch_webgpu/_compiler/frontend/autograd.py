"""From Dynamo's graph to functional ATen graphs, forward and backward, through AOTAutograd."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from ..._artifact import Boxed
from ..._torch import private
from ..._torch.layout import is_on_device
from ..._torch.linalg_errors import without_tokens
from ..._torch.partitioning import keeping_unused_draws
from ..ops import determinism, precision
from ..ops.decompositions import decompositions
from . import quantized
from .aten_graph import AtenGraph
from .eager_layout import fresh_results
from .expanded_writes import follow_expanded_writes
from .inplace_casts import check_inplace_casts
from .one_hot import check_classes
from .random_keys import RandomKeys
from .rewrites import rewrite
from .saved_layouts import save_channels_last

#: Gives what runs a graph, and the names of the results that it leaves on the GPU.
Backend = Callable[[AtenGraph], tuple[Boxed, Collection[str]]]


def trace_with_autograd(
    graph_module: GraphModule, example_inputs: Sequence[Any], backend: Backend
) -> Callable[..., Any]:
    """What runs Dynamo's graph. `backend` gets a backward graph only when that first runs."""
    backend = precision.exact_unless(precision.is_lowered())(backend)
    compile_ = determinism.as_traced(graph_module, backend)
    for part in graph_module.modules():
        if isinstance(part, GraphModule):
            check_classes(part)
            check_inplace_casts(part)
            follow_expanded_writes(part)
    fresh = fresh_results(graph_module)
    rewrite(graph_module)
    int4_owners = quantized.int4_owners(example_inputs)
    saved_on_gpu: set[str] = set()
    keys = RandomKeys()

    def compile_forward(module: GraphModule, visible: int | None) -> Boxed:
        with_keys = keys.feed_forward(module)
        graph = AtenGraph(
            module,
            private.static_input_positions(),
            visible_outputs=visible,
            eager_results=fresh,
            eager_positions=private.user_output_positions(),
        )
        compiled, saved = compile_(graph)
        saved_on_gpu.update(saved)
        return with_keys(compiled)

    def inference(module: GraphModule, _: Sequence[Any]) -> Boxed:
        quantized.mark_packed(module, int4_owners)
        keys.number(module)
        return compile_forward(module, None)

    def partition(joint: GraphModule, inputs: Any, **settings: Any) -> Any:
        quantized.mark_packed(joint, int4_owners)
        quantized.dequantize_again_in_backward(joint)
        keys.number(joint)
        halves = keys.partition(joint, inputs, **settings)
        save_channels_last(*halves, visible=settings["num_fwd_outputs"])
        return halves

    def forward(module: GraphModule, _: Sequence[Any]) -> Boxed:
        private.donate_no_buffers()
        return compile_forward(module, private.visible_output_count())

    def backward(module: GraphModule, _: Sequence[Any]) -> Boxed:
        names = {node.name for node in module.graph.find_nodes(op="placeholder")}
        assert saved_on_gpu <= names, "backward would take a stand-in for the real tensor"
        with_keys = keys.feed_backward(module)
        graph = AtenGraph(module, inputs_on_gpu=saved_on_gpu, owns_arguments=True)
        return with_keys(compile_(graph)[0])

    trace = private.aot_autograd(
        inference_compiler=inference,
        fw_compiler=forward,
        bw_compiler=backward,
        partition_fn=partition,
        decompositions=decompositions(),
        # On the device a graph updates its inputs in place. On the CPU PyTorch does that for it.
        keep_inference_input_mutations=any(
            isinstance(each, torch.Tensor) and is_on_device(each) for each in example_inputs
        ),
    )
    with keeping_unused_draws(True), without_tokens(), private.allowing_unknown_sizes():
        compiled: Callable[..., Any] = trace(graph_module, example_inputs)
    return compiled
