"""A model's forward pass as programs: one for chunks of a prompt, and one for a single token."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch

from .. import _native
from .._artifact import Boxed
from .._torch.symbolic import Tracer, tracing_lock
from .cache import SkippingHiddenKeys, is_unused_recurrent
from .layout import Layout
from .programs import compile_function, example
from .snapshot import Snapshot
from .unsupported import Unsupported

#: For how many states of a model its programs are kept, such as with an adapter on and off.
KEPT_STATES = 4
#: Up to this many tokens each read their own experts.
FEW_TOKENS = 8
#: The names under which models take their cache.
CACHE_NAMES = ("cache", "past_key_values", "cache_params")

_kept: weakref.WeakKeyDictionary[Any, dict[Hashable, Forward]] = weakref.WeakKeyDictionary()


class Step(NamedTuple):
    """The first arguments of a program. The cache and the weights follow."""

    #: Both are batch × count.
    tokens: torch.Tensor
    positions: torch.Tensor
    #: The places in the cache that are still free after these tokens. The autotuner runs kernels on
    #: zeros, which so stand for a full cache.
    room: torch.Tensor
    #: The one token whose logits are wanted.
    last: torch.Tensor
    #: Batch × capacity, and false at padding. It is empty if there is none.
    mask: torch.Tensor


class _WrongLayout(Exception):
    """The trace has found that the cache needs other tensors."""


class Forward:
    """It holds nothing of the model, whose weights come with each call."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.layout = Layout.likely(snapshot.model)
        self._variants: dict[Hashable, list[tuple[Callable[[Sequence[float]], bool], Boxed]]] = {}
        self._refusals: dict[Hashable, str] = {}

    @staticmethod
    def of(snapshot: Snapshot) -> Forward:
        with tracing_lock:
            kept = _kept.setdefault(snapshot.model, {})
            if (found := kept.get(snapshot.key)) is None:
                found = kept[snapshot.key] = Forward(snapshot)
                if len(kept) > KEPT_STATES:
                    del kept[next(iter(kept))]
            return found

    def program(self, snapshot: Snapshot, shape: Sequence[int], is_padded: bool) -> Boxed:
        """For a `shape` of batch, count and capacity. It returns the logits, batch × vocabulary."""
        batch, count, capacity = shape
        kind = (batch, count == 1, is_padded)
        with tracing_lock:
            for holds, program in self._variants.setdefault(kind, []):
                if holds([count, capacity]):
                    return program
            if kind not in self._refusals:
                try:
                    self._variants[kind].append(self._compile(snapshot, shape, is_padded))
                    return self._variants[kind][-1][1]
                except (MemoryError, torch.OutOfMemoryError, _native.DeviceLost):
                    raise
                except Exception as error:
                    # If the model itself is at fault, the ordinary loop raises that again.
                    summary = str(error).strip().partition("\n")[0]
                    self._refusals[kind] = f"{type(error).__name__}: {summary}"
            raise Unsupported(f"the model cannot be traced as one graph ({self._refusals[kind]})")

    def _compile(
        self, snapshot: Snapshot, shape: Sequence[int], is_padded: bool, may_retry: bool = True
    ) -> tuple[Callable[[Sequence[float]], bool], Boxed]:
        tracer, like = Tracer(takes_constants=True), snapshot.weights[0].new_empty
        batch = shape[0]
        count, capacity = (tracer.next_number(tracer.symbol(n) if n > 1 else n) for n in shape[1:])
        integers = like(0, dtype=torch.int64)
        step = [
            *(example(tracer, integers, each) for each in [(batch, count)] * 2 + [(), (1,)]),
            example(tracer, like(0, dtype=torch.bool), (batch, capacity) if is_padded else (0,)),
        ]
        cache = [
            example(tracer, like(0, dtype=part.dtype), part.shape(batch, capacity))
            for part in self.layout.parts
        ]
        examples = [*step, *cache, *(example(tracer, each) for each in snapshot.weights)]
        first_weight = len(step) + len(cache)

        def forward(*given: Any) -> list[torch.Tensor]:
            model = snapshot.replica(given[first_weight:])
            return [self._logits(model, Step(*given[: len(step)]), given[len(step) : first_weight])]

        try:
            program = compile_function(
                tracer, forward, examples, range(first_weight, len(examples))
            )
        except _WrongLayout:
            if not may_retry:
                raise
            return self._compile(snapshot, shape, is_padded, may_retry=False)
        return tracer.guard(), program

    def _logits(self, model: Any, step: Step, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        count, capacity = step.tokens.shape[1], self.layout.capacity(tensors)
        if capacity is None:
            start = step.positions[0, 0]
        else:
            # As an element of a range, the size is known to the autotuner and needs no upload.
            start = torch.arange(capacity, device=step.room.device)[capacity - count] - step.room
        cache = self.layout.cache(model.config, tensors, start, count)
        # Without attention, a model would apply the whole mask to the new token.
        mask = step.mask if step.mask.dim() == 2 and capacity is not None else None
        logits = last_logits(model, cache, step.tokens, step.positions, step.last, mask)
        layout, written = Layout.of(cache)
        if layout.parts != self.layout.parts:
            self.layout = layout
            raise _WrongLayout
        changed = [pair for pair in zip(tensors, written, strict=True) if pair[0] is not pair[1]]
        if not changed:
            raise NotImplementedError("it does not use its cache")
        for old, new in changed:
            old.copy_(new)
        return logits


def is_causal(model: Any) -> bool:
    config = model.config.get_text_config(decoder=True)
    # What encodes images or sound for it may look ahead.
    decoder = next((each for each in model.modules() if vars(each).get("config") is config), model)
    looks_ahead = getattr(config, "use_bidirectional_attention", None) in (True, "all")
    # BERT's kin look ahead unless told not to. Other models ignore their config's field.
    is_encoder = any(vars(each).get("is_decoder") is False for each in decoder.modules())
    return bool(getattr(config, "is_causal", True)) and not (looks_ahead or is_encoder)


def last_logits(
    model: Any,
    cache: Any,
    tokens: torch.Tensor,
    positions: torch.Tensor,
    last: torch.Tensor,
    mask: torch.Tensor | None = None,
) -> torch.Tensor:
    """Runs a replica of a model on a traced cache. The arguments are as in `Step`."""
    count = tokens.shape[1]
    is_one, layers = isinstance(count, int) and count == 1, list(cache.layers)
    _choose_experts(model.config, is_one and len(tokens) <= FEW_TOKENS)
    takes = inspect.signature(model.forward).parameters
    optional = {
        "position_ids": positions,
        "logits_to_keep": 1 if is_one else last,
        "attention_mask": mask,
    }
    arguments = {name: value for name, value in optional.items() if name in takes}
    arguments[next((name for name in CACHE_NAMES if name in takes), "past_key_values")] = cache
    with SkippingHiddenKeys():
        logits = model(input_ids=tokens, use_cache=True, return_dict=True, **arguments).logits
    if not (is_one or "logits_to_keep" in takes):
        logits = logits[:, last]
    logits = logits[:, 0].clone(memory_format=torch.contiguous_format)

    if cache.layers != layers:
        raise NotImplementedError("it changes the layers of its cache")
    if any(map(is_unused_recurrent, layers)):
        raise NotImplementedError("its recurrent layers keep their state outside its cache")
    return logits  # type: ignore[no-any-return]


def _choose_experts(config: Any, has_few_tokens: bool) -> None:
    """With few tokens, sorting them by expert would take more dispatches than it saves."""
    if getattr(config, "_experts_implementation", None) in ("auto", "eager", "grouped_mm"):
        config._experts_implementation = "batched_mm" if has_few_tokens else "grouped_mm"
