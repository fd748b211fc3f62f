"""The entrance: which calls the loop takes, and how the others get to transformers' own."""

from __future__ import annotations

import functools
import inspect
import logging
from typing import Any

import torch
import transformers as hf
from transformers.generation.utils import GENERATION_MODES_MAPPING

from .._torch.layout import is_on_device
from . import loop
from .decoder import CHUNKS, Decoder
from .forward import CACHE_NAMES, is_causal
from .sampling import Sampler
from .snapshot import Snapshot
from .unsupported import Unsupported

#: transformers does not pass these on to a custom loop.
_DROPPED = ("assistant_model", "synced_gpus", "token_healing", "custom_generate")
#: The arguments for the model that the loop provides by itself.
_PROVIDED = ("attention_mask", "position_ids", "cache_position", "logits_to_keep", "use_cache")


def generate(model: Any, *args: Any, **kwargs: Any) -> Any:
    """`model.generate(*args, **kwargs)`, in a loop that samples on the GPU and runs ahead.

    It can also be passed to that method as `custom_generate`. A call with a setting that the loop
    cannot honour goes to transformers' own, and the logger `torch_webgpu` says why.
    """
    if not isinstance(model, hf.GenerationMixin):
        model = getattr(model, "_orig_mod", model)
    if not (hasattr(model, "parameters") and hasattr(model, "generate")):
        raise TypeError(
            f"The model is a {type(model).__name__}, which cannot generate. Fix: pass one from "
            "transformers' AutoModelForCausalLM."
        )
    if not any(map(is_on_device, model.parameters())) and not hasattr(model, "hf_device_map"):
        raise ValueError(
            "The model is not on the GPU. Fix: call torch_webgpu.enable_device(), and then load it "
            'with device_map="webgpu" or move it with .to("webgpu").'
        )
    # Only a config that transformers has prepared for a loop has this.
    is_prepared = hasattr(kwargs.get("generation_config"), "_eos_token_tensor")
    try:
        return (_decode if is_prepared else _prepare_and_decode)(model, *args, **kwargs)
    except Unsupported as reason:
        _report(str(reason))
    if is_prepared:
        return _ordinary_loop(model, *args, **kwargs)
    return type(model).generate(model, *args, **kwargs)


@functools.lru_cache(64)
def _report(reason: str) -> None:
    message = "torch_webgpu.generate uses transformers' slower loop, because %s."
    logging.getLogger("torch_webgpu").warning(message, reason)


def _prepare_and_decode(model: Any, *args: Any, **kwargs: Any) -> Any:
    """Has transformers check the arguments and build its processors and criteria."""
    names = list(inspect.signature(hf.GenerationMixin.generate).parameters)[1:-1]
    if len(args) > len(names) or not kwargs.keys().isdisjoint(names[: len(args)]):
        raise TypeError("generate got an argument twice, or too many. Fix: pass them by name.")
    kwargs |= zip(names, args, strict=False)
    configs = (kwargs.get("generation_config"), getattr(model, "generation_config", None))

    def setting(name: str) -> Any:
        found = (getattr(config, name, None) for config in configs)
        return kwargs.get(name, next((each for each in found if each is not None), None))

    if dropped := [name for name in _DROPPED if setting(name)]:
        raise Unsupported(f"{dropped[0]} is set")
    if model.config.is_encoder_decoder or setting("cache_implementation") == "paged":
        raise Unsupported("the model has an encoder or a paged cache")
    streamer, stop_strings = kwargs.pop("streamer", None), setting("stop_strings")
    if stop_strings is not None and kwargs.get("tokenizer") is not None:
        criterion = hf.StopStringCriteria(kwargs["tokenizer"], stop_strings)
        criteria = hf.StoppingCriteriaList([criterion, *(kwargs.get("stopping_criteria") or ())])
        kwargs |= {"stop_strings": None, "stopping_criteria": criteria}
    kwargs["custom_generate"] = functools.partial(_decode, streamer=streamer)
    return type(model).generate(model, **kwargs)


def _decode(
    model: Any,
    input_ids: torch.Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    streamer: Any = None,
    **model_kwargs: Any,
) -> torch.Tensor:
    """It takes what transformers passes to a loop."""
    config = generation_config
    _check_settings(model, config, model_kwargs)
    sampler = Sampler(logits_processor, bool(config.do_sample))
    prompt = input_ids.cpu()
    mask, positions = _layout(prompt, model_kwargs)
    pad_token = config._pad_token_tensor
    if pad_token is not None:
        pad_token = pad_token.cpu()
    max_length = stopping_criteria.max_length or config.max_length
    decoder = Decoder(Snapshot(model), mask, max_length)
    if decoder.is_recurrent and (config.prefill_chunk_size or max_length) < prompt.shape[1]:
        raise Unsupported("prefill_chunk_size is set, and the model has recurrent layers")

    if streamer is not None:
        streamer.put(prompt)
    logits = decoder.prefill(prompt, positions)
    sampler.begin(prompt, logits)
    steps = loop.run_ahead(decoder, sampler, logits, max(max_length - prompt.shape[1], 1))
    return loop.collect(prompt, steps, stopping_criteria, pad_token, streamer, input_ids.device)


def _check_settings(model: Any, config: Any, model_kwargs: dict[str, Any]) -> None:
    mode, text = config.get_generation_mode(), model.config.get_text_config(decoder=True)
    caches = [model_kwargs.get(name) for name in CACHE_NAMES]
    others = model_kwargs.keys() - {*_PROVIDED, *CACHE_NAMES}
    reasons = {
        f"the mode is {mode.value}": mode.value not in ("greedy_search", "sample"),
        "the model has an encoder": model.config.is_encoder_decoder,
        "the model has a loop of its own": type(model)._sample is not hf.GenerationMixin._sample,
        "the model is not causal": not is_causal(model),
        f"its attention is {text._attn_implementation}": text._attn_implementation
        not in ("sdpa", "eager"),
        "its inputs are prepared from outside": _has_own_inputs(model),
        # It picks its frequencies by the whole length, which a chunk does not know.
        "the model has LongRoPE": "longrope" in str(getattr(text, "rope_parameters", "")),
        "return_dict_in_generate is set": config.return_dict_in_generate,
        "use_cache is off": not config.use_cache,
        "disable_compile is set": config.disable_compile,
        "prefill_chunk_size is small": (config.prefill_chunk_size or CHUNKS[-1]) < CHUNKS[-1],
        "it was given a cache": any(getattr(each, "_is_user_defined", False) for each in caches),
        f"the cache is {config.cache_implementation}": (
            config.cache_implementation not in (None, "static", "dynamic")
        ),
        **{f"it was given {name}": _is_given(model_kwargs[name]) for name in sorted(others)},
    }
    for reason, holds in reasons.items():
        if holds:
            raise Unsupported(reason)


def _is_given(value: Any) -> bool:
    """For a text alone, transformers passes a model that also sees images no features of any."""
    return not (value is None or (isinstance(value, dict) and not value))


def _has_own_inputs(model: Any) -> bool:
    """peft replaces this method for every adapter, but adds tokens only in prompt learning."""
    owner = getattr(model.prepare_inputs_for_generation, "__self__", None)
    adapter = getattr(owner, "active_peft_config", None)
    return owner is not model and getattr(adapter, "is_prompt_learning", True)


def _layout(
    prompt: torch.Tensor, model_kwargs: dict[str, Any]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Which of the prompt's tokens are real, and their positions. Both are on the CPU."""
    if not (prompt.dim() == 2 and prompt.numel() and len(prompt) <= loop.LARGEST_BATCH):
        raise Unsupported(f"the prompt has the shape {list(prompt.shape)}")
    if prompt.dtype not in (torch.int32, torch.int64):
        raise Unsupported(f"the prompt is {prompt.dtype}")
    mask, positions = map(model_kwargs.get, ("attention_mask", "position_ids"))
    mask = torch.ones_like(prompt, dtype=torch.bool) if mask is None else mask.cpu().bool()
    positions = (mask.cumsum(1) - 1).clamp(min=0) if positions is None else positions.cpu()
    # A model that sees images has a position along each of several axes. In a text they agree.
    if positions.shape[1:] == mask.shape and (positions == positions[0])[:, mask].all():
        positions = positions[0]
    if mask.shape != prompt.shape or positions.shape not in (prompt.shape, prompt[:1].shape):
        raise Unsupported("attention_mask or position_ids has another shape than the prompt")
    return mask, positions.expand_as(prompt)


def _ordinary_loop(model: Any, input_ids: torch.Tensor, **kwargs: Any) -> Any:
    """The loop that transformers would have called in place of ours."""
    mode = kwargs["generation_config"].get_generation_mode()
    method = getattr(type(model), GENERATION_MODES_MAPPING[mode], None)
    if method is None:
        raise ValueError(
            f"transformers has no loop of its own for {mode.value}. Fix: leave out custom_generate."
        )
    if "inputs_tensor" in inspect.signature(method).parameters:
        kwargs["inputs_tensor"] = input_ids
    return method(model, input_ids, **kwargs)
