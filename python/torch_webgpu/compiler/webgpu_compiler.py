"""The `torch.compile` backend."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from .._compiler.frontend import quantized
from .._compiler.frontend.attention_patterns import fuse_attention
from .._compiler.frontend.eager_layout import fresh_results, restore_layouts
from .._compiler.frontend.one_hot import check_classes
from .._compiler.frontend.out_promotion import widen_inputs
from .._compiler.frontend.random_keys import Draws
from .._compiler.ops import determinism
from .._compiler.ops.decompositions import decompositions
from .._runtime.layout import is_on_device
from .._torch import private, seeds
from .._torch.frames import watch_frames
from .._torch.partitioning import keeping_unused_draws
from .._torch.settings import allows_fallback, tunes_thoroughly
from .lowering import compile_graph
from .skipped_frames import warn_if_on_cpu


def webgpu_backend(
    graph_module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compiles a graph from `torch.compile` to run on the GPU."""
    with_options = functools.partial(
        compile_graph,
        cpu_fallback=allows_fallback(options or {}),
        tune_thoroughly=tunes_thoroughly(mode),
    )
    compile_ = determinism.as_traced(graph_module, with_options)
    parts = [part for part in graph_module.modules() if isinstance(part, GraphModule)]
    for part in parts:
        check_classes(part)
    fresh = fresh_results(graph_module)
    fuse_attention(graph_module)
    for part in parts:
        widen_inputs(part)
    int4_owners = quantized.int4_owners(example_inputs)
    saved_on_gpu: set[str] = set()
    draws = Draws()

    def inference(module: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        restore_layouts(module, fresh, private.user_output_positions())
        quantized.mark_packed(module, int4_owners)
        draws.number(module)
        with_keys = draws.feed_forward(module)
        return with_keys(compile_(module, private.static_input_positions())[0])

    def partition(joint: GraphModule, inputs: Any, **settings: Any) -> Any:
        quantized.mark_packed(joint, int4_owners)
        quantized.dequantize_again_in_backward(joint)
        draws.number(joint)
        return draws.partition(joint, inputs, **settings)

    def forward(module: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        weights, visible = private.static_input_positions(), private.visible_output_count()
        restore_layouts(module, fresh, private.user_output_positions())
        with_keys = draws.feed_forward(module)
        compiled, saved = compile_(module, weights, visible_outputs=visible)
        saved_on_gpu.update(saved)
        private.donate_no_buffers()
        return with_keys(compiled)

    def backward(module: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        names = {node.name for node in module.graph.find_nodes(op="placeholder")}
        assert saved_on_gpu <= names, "backward would take a stand-in for the real tensor"
        with_keys = draws.feed_backward(module)
        return with_keys(compile_(module, inputs_on_gpu=saved_on_gpu)[0])

    backend = private.aot_autograd(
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
    with keeping_unused_draws(True):
        compiled: Callable[..., Any] = backend(graph_module, example_inputs)
    return compiled


watch_frames(webgpu_backend, seeds.set_aside, warn_if_on_cpu)
