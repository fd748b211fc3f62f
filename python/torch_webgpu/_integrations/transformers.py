"""transformers: loading, pipelines, `generate` and `Trainer`."""

from contextvars import ContextVar
from typing import Any

import torch

from .._torch.layout import DEVICE_TYPE, is_on_device
from .._torch.modules import is_compiled_in_place
from .common import (
    default_device_map,
    gpu,
    is_ours,
    load_random_state,
    save_random_state,
    the_device,
)
from .patching import add_to_list, around, bound

add_to_list("transformers.utils.type_validators", "device_validator", beside="cpu cuda")

_AUTO_COMPILE = "transformers.generation.utils", "GenerationMixin._valid_auto_compile_criteria"


@around(*_AUTO_COMPILE, expects="generation_config compile_config")
def _compile_once(original: Any, model: Any, model_kwargs: Any, generation_config: Any) -> Any:
    """A forward that the user has replaced, as by compiling it, is run as it is."""
    is_replaced = "forward" in vars(model) or is_compiled_in_place(model)
    if is_replaced and generation_config.compile_config is None and is_ours(model.device):
        return False
    return original(model, model_kwargs, generation_config)


add_to_list(*_AUTO_COMPILE, beside="cuda xpu")


@around("transformers.integrations.moe", "_grouped_mm", expects="input weight offs")
def _multiply_by_experts(
    original: Any, input: torch.Tensor, weight: torch.Tensor, offs: torch.Tensor
) -> Any:
    """Its gradients read the groups' sizes back, which no graph of ours can."""
    is_trained = torch.is_grad_enabled() and (input.requires_grad or weight.requires_grad)
    if is_trained and torch.compiler.is_compiling() and is_on_device(weight):
        return _outside_the_graph(original, input, weight, offs)
    return original(input, weight, offs)


@torch.compiler.disable
def _outside_the_graph(function: Any, *args: Any) -> Any:
    return function(*args)


@around("transformers.modeling_utils", "caching_allocator_warmup", expects="expanded_device_map")
def _skip_warmup(original: Any, *args: Any, **options: Any) -> Any:
    """It takes one buffer of the whole model's size, which our pool could not share out."""
    call = bound(original, args, options)
    places = call.arguments["expanded_device_map"]
    call.arguments["expanded_device_map"] = {
        name: place for name, place in places.items() if not is_ours(place)
    }
    return original(*call.args, **call.kwargs)


for _bits in (4, 8):
    around(
        f"transformers.quantizers.quantizer_bnb_{_bits}bit",
        f"Bnb{_bits}BitHfQuantizer.update_device_map",
        expects="device_map cuda",
        unless="current_accelerator",
    )(default_device_map)


#: Whether the pipeline that is being built loads its model with a device map.
_is_mapped = ContextVar("is mapped", default=False)


@around("transformers.pipelines", "pipeline", expects="model device_map model_kwargs")
def _note_device_map(original: Any, *args: Any, **options: Any) -> Any:
    """A map of one device leaves no mark on the model, which must stay where it was put."""
    call = bound(original, args, options).arguments
    places = (call["device_map"], (call["model_kwargs"] or {}).get("device_map"))
    token = _is_mapped.set(
        places != (None, None) and not isinstance(call["model"], torch.nn.Module)
    )
    try:
        return original(*args, **options)
    finally:
        _is_mapped.reset(token)


@around(
    "transformers.pipelines.base",
    "Pipeline.__init__",
    expects="self model device hf_device_map is_torch_cuda_available",
    unless="current_accelerator",
)
def _place_pipeline(original: Any, *args: Any, **options: Any) -> None:
    call = bound(original, args, options)
    pipeline, model, device = (call.arguments[name] for name in ("self", "model", "device"))
    if places := getattr(model, "hf_device_map", None):
        original(*args, **options)
        if is_ours(next(iter(places.values()))):
            pipeline.device = the_device()
        return
    is_elsewhere = model.device.type not in ("cpu", DEVICE_TYPE)
    if device is None and _is_mapped.get():
        call.arguments["device"] = model.device
    elif isinstance(device, int | None) and gpu().is_available() and not is_elsewhere:
        index = device or 0
        call.arguments["device"] = torch.device(DEVICE_TYPE, index) if index >= 0 else index
    original(*call.args, **call.kwargs)


@around(
    "transformers.cache_utils",
    "Cache.update",
    expects="key_states value_states layer_idx offloading prefetch offload only_non_sliding",
    unless="get_device_module accelerator",
)
def _offload_cache(
    original: Any,
    cache: Any,
    key_states: torch.Tensor,
    value_states: torch.Tensor,
    layer_idx: int,
    *args: Any,
    **options: Any,
) -> Any:
    """An offloading cache waits on CUDA's streams. One queue needs no waiting."""
    if not (cache.offloading and is_on_device(key_states)):
        return original(cache, key_states, value_states, layer_idx, *args, **options)
    cache.offloading = False
    try:
        if layer_idx < len(cache.layers):
            cache.layers[layer_idx].prefetch()
        states = original(cache, key_states, value_states, layer_idx, *args, **options)
    finally:
        cache.offloading = True
    cache.offload(layer_idx, cache.only_non_sliding)
    return states


@around(
    "transformers.utils.import_utils",
    "is_torch_bf16_gpu_available",
    expects="is_bf16_supported",
    unless="current_accelerator",
)
def _has_bfloat16(original: Any) -> Any:
    return gpu().is_available() or original()


@around(
    "transformers.training_args",
    "TrainingArguments._setup_devices",
    expects="distributed_state _n_gpu cuda:0",
)
def _place_trainer(original: Any, arguments: Any) -> Any:
    """The Trainer's batches must go where accelerate puts the model."""
    device, state = original(arguments), arguments.distributed_state
    if arguments.use_cpu or state is None or not is_ours(state.device):
        return device
    arguments._n_gpu = 1
    return the_device()


@around("transformers.trainer", "Trainer._save_rng_state", expects="output_dir process_index cuda")
def _save_random_state(original: Any, trainer: Any, output_dir: Any) -> None:
    original(trainer, output_dir)
    if is_ours(trainer.args.device):
        save_random_state(output_dir, trainer.args.process_index)


@around("transformers.trainer", "Trainer._load_rng_state", expects="checkpoint process_index cuda")
def _load_random_state(original: Any, trainer: Any, checkpoint: Any) -> None:
    original(trainer, checkpoint)
    if checkpoint is not None and is_ours(trainer.args.device):
        load_random_state(checkpoint, trainer.args.process_index)
