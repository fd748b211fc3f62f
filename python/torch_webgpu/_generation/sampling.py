"""Chooses each next token on the GPU, as transformers' logits processors and its sampling would."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
import transformers as hf
from torch import Tensor

from .._artifact import Boxed
from .._torch.symbolic import Tracer
from .forward import Step
from .programs import compile_function, example
from .unsupported import Unsupported

#: What stands for a token where no token has a probability.
NO_TOKEN = -1
#: transformers keeps every token that ties with the k-th, as 16-bit logits often do. So at least
#: this many more are ranked.
SPARE_FOR_TIES = 14

#: The processors that change a token's odds, in the one order that is supported, with the attribute
#: that holds each one's number.
_STAGES = {
    hf.RepetitionPenaltyLogitsProcessor: "penalty",
    hf.TemperatureLogitsWarper: "temperature",
    hf.TopKLogitsWarper: "top_k",
    hf.TopPLogitsWarper: "top_p",
    hf.MinPLogitsWarper: "min_p",
}
#: These reach the program in each call, so a new value compiles nothing.
_NUMBERS = ("penalty", "temperature", "top_p", "min_p")


class Recipe(NamedTuple):
    """All that a program depends on."""

    draws: bool
    stages: frozenset[str]
    top_k: int
    has_bans: bool


class Sampler:
    def __init__(self, processors: Sequence[Any], draws: bool) -> None:
        stages: dict[str, Any] = {}
        #: Tokens, each group with the lengths of a sequence at which it cannot come next.
        self._bans: list[tuple[list[int], range]] = []
        order = list(_STAGES)
        for each in processors:
            if type(each) in order and _is_plain(each):
                order = order[order.index(type(each)) + 1 :]
                stages[_STAGES[type(each)]] = each
            elif stages.keys() <= {"penalty", "temperature"} and (ban := _ban(each)):
                self._bans.append((ban[0].flatten().tolist(), ban[1]))
            elif not (type(each) is hf.LogitNormalization and each is processors[-1]):
                raise Unsupported(f"it uses a {type(each).__name__}")
        self._penalty = stages.get("penalty")
        numbers = {name: getattr(each, name) for name, each in stages.items()}
        self._numbers = [numbers.get(name, 1.0) for name in _NUMBERS]
        self._recipe = Recipe(draws, frozenset(stages), numbers.get("top_k", 0), bool(self._bans))

    def begin(self, prompt: Tensor, logits: Tensor) -> None:
        """`prompt` is on the CPU, and `logits` are like those that will come."""
        self._length, self._banned_now = prompt.shape[1], list[int]()
        self._program = _program(self._recipe, logits.shape, logits.dtype, logits.device)
        seen = torch.empty(0, dtype=torch.bool, device="cpu")
        if self._penalty is not None:
            # The processor knows which of the prompt's tokens count.
            seen = self._penalty(prompt.clamp(min=0), torch.ones(logits.shape, device="cpu")) != 1
        banned = torch.zeros(logits.shape[1] * bool(self._bans), dtype=torch.bool, device="cpu")
        numbers = torch.tensor(self._numbers, dtype=torch.float32, device="cpu")
        self._state = [each.contiguous().to(logits.device) for each in (numbers, seen, banned)]

    def choose(self, logits: Tensor, step: Step) -> Tensor:
        """Moves `step` on to the next tokens, and returns them."""
        banned = [
            each for tokens, lengths in self._bans if self._length in lengths for each in tokens
        ]
        if banned != self._banned_now:
            flags = torch.zeros(logits.shape[1], dtype=torch.bool, device="cpu")
            flags[[each for each in banned if 0 <= each < len(flags)]] = True
            self._state[-1].copy_(flags)
        self._length, self._banned_now = self._length + 1, banned
        (tokens,) = self._program([logits, step.tokens, step.positions, step.room, *self._state])
        return tokens  # type: ignore[no-any-return]


def _is_plain(processor: Any) -> bool:
    kept = getattr(processor, "min_tokens_to_keep", 1)
    return kept == 1 and getattr(processor, "filter_value", -math.inf) == -math.inf


def _ban(processor: Any) -> tuple[Tensor, range] | None:
    kind = type(processor)
    if kind is hf.MinLengthLogitsProcessor:
        return processor.eos_token_id, range(processor.min_length)
    if kind is hf.MinNewTokensLengthLogitsProcessor:
        end = processor.prompt_length_to_skip + processor.min_new_tokens
        return processor.eos_token_id, range(end)
    if kind is hf.SuppressTokensAtBeginLogitsProcessor:
        start = processor.begin_index
        return processor.begin_suppress_tokens, range(start, start + 1)
    if kind is hf.SuppressTokensLogitsProcessor:
        return processor.suppress_tokens, range(sys.maxsize)
    return None


@functools.lru_cache(32)
def _program(recipe: Recipe, shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Boxed:
    tracer, (batch, vocabulary) = Tracer(), shape
    arguments = [
        (shape, dtype),
        *[((batch, 1), torch.int64)] * 2,
        ((), torch.int64),
        ((len(_NUMBERS),), torch.float32),
        (shape if "penalty" in recipe.stages else (0,), torch.bool),
        ((vocabulary * recipe.has_bans,), torch.bool),
    ]
    examples = [
        example(tracer, torch.empty(0, dtype=kind, device=device), size) for size, kind in arguments
    ]
    return compile_function(tracer, functools.partial(_advance, recipe), examples)


def _advance(recipe: Recipe, logits: Tensor, *state: Tensor) -> list[Tensor]:
    tokens, positions, room, numbers, seen, banned = state
    penalty, *filters = numbers.unbind()
    # Ranking takes a pass for each byte, so 16-bit logits are widened only when they must be.
    scores = penalized(logits.float(), seen, penalty) if "penalty" in recipe.stages else logits
    if recipe.has_bans:
        scores = scores.masked_fill(banned, -math.inf)
    if recipe.draws:
        chosen, is_valid = _draw(recipe, scores, *filters)
        reported = torch.where(is_valid, chosen, NO_TOKEN)
    else:
        chosen = reported = scores.argmax(-1, keepdim=True)

    updates = [(tokens, chosen), (positions, positions + 1), (room, room - 1)]
    if "penalty" in recipe.stages:
        updates.append((seen, seen | (torch.arange(seen.shape[1], device=seen.device) == chosen)))
    for old, new in updates:
        old.copy_(new)
    return [reported]


def penalized(scores: Tensor, seen: Tensor, penalty: Tensor) -> Tensor:
    return torch.where(seen, torch.where(scores < 0, scores * penalty, scores / penalty), scores)


def _draw(
    recipe: Recipe, scores: Tensor, temperature: Tensor, top_p: Tensor, min_p: Tensor
) -> tuple[Tensor, Tensor]:
    """A token for each row, and whether its scores were those of a distribution."""
    ranked = None
    if 0 < recipe.top_k < scores.shape[1]:
        count = min(recipe.top_k + max(SPARE_FOR_TIES, recipe.top_k // 4), scores.shape[1])
        scores, ranked = scores.topk(count)
        scores = scores.masked_fill(scores < scores[:, recipe.top_k - 1, None], -math.inf)
    elif "top_p" in recipe.stages:
        scores, ranked = scores.sort(descending=True)
    return draw_ranked(recipe.stages, scores.float() / temperature, ranked, top_p, min_p)


def draw_ranked(
    stages: Collection[str], scores: Tensor, ranked: Tensor | None, top_p: Tensor, min_p: Tensor
) -> tuple[Tensor, Tensor]:
    """As `_draw`. With `ranked`, the scores are those of these tokens, and descend."""
    if "top_p" in stages or "min_p" in stages:
        best = scores.amax(-1, keepdim=True) if ranked is None else scores[:, :1]
        odds = (scores - best).exp()
        if "top_p" in stages:
            sums = odds.cumsum(-1)
            before = torch.nn.functional.pad(sums[:, :-1], (1, 0), value=-1.0)
            scores = scores.masked_fill(before >= top_p * sums[:, -1:], -math.inf)
        if "min_p" in stages:
            scores = scores.masked_fill(odds < min_p, -math.inf)

    # The Gumbel-max trick. A wait of zero would let any token win.
    waits = -torch.log1p(-torch.rand_like(scores).clamp(min=2.0**-25))
    best, place = (scores - waits.log()).max(-1, keepdim=True)
    return place if ranked is None else ranked.gather(1, place), best.isfinite()
