"""The tokens that a model has read, and the entry points that choose the next one."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ..._generation.sampling import NO_TOKEN, draw_ranked, penalized
from ..writing import EntryPoint


class TokenSequence(torch.nn.Module):
    #: The logits of the next token, and the token that was chosen from them.
    scores: Tensor
    token: Tensor
    #: The tokens that have been read, and how many those are.
    history: Tensor
    length: Tensor

    def __init__(self, logits: Tensor, context: int) -> None:
        """`logits` are like those that will come."""
        super().__init__()
        self.register_buffer("scores", torch.zeros_like(logits))
        self.register_buffer("token", logits.new_zeros(1, dtype=torch.int32))
        self.register_buffer("history", logits.new_zeros(context, dtype=torch.int32))
        self.register_buffer("length", logits.new_zeros((), dtype=torch.int64))

    def record(self, tokens: Tensor, start: Tensor, logits: Tensor) -> None:
        count = tokens.shape[0]
        self.scores.copy_(logits)
        self.history.index_copy_(0, torch.arange(count, device=start.device) + start, tokens)
        self.length.copy_(start + count)

    def greedy(self, repetition_penalty: Tensor) -> dict[str, Tensor]:
        chosen = self._penalized(repetition_penalty).argmax(-1).int()
        self.token.copy_(chosen)
        return {"token": chosen}

    def sample(
        self,
        temperature: Tensor,
        top_k: Tensor,
        top_p: Tensor,
        min_p: Tensor,
        repetition_penalty: Tensor,
    ) -> dict[str, Tensor]:
        scores, ranked = self._penalized(repetition_penalty).sort(descending=True)
        count = torch.where(top_k > 0, top_k.clamp(max=len(self.scores)), len(self.scores))
        # As in transformers, a token that ties with the last one stays.
        least = scores.gather(1, count.long().view(1, 1) - 1)
        scores = scores.masked_fill(scores < least, -math.inf) / temperature
        chosen, is_valid = draw_ranked(("top_p", "min_p"), scores, ranked, top_p, min_p)
        self.token.copy_(chosen[0])
        return {"token": torch.where(is_valid & (temperature > 0), chosen, NO_TOKEN)[0].int()}

    def logits(self) -> dict[str, Tensor]:
        return {"logits": self.scores.clone()}

    def entry_points(self) -> dict[str, EntryPoint]:
        one = self.scores.new_ones(())
        settings = (one.clone(), one.int(), one.clone(), one * 0, one.clone())
        return {
            "greedy": EntryPoint(self.greedy, (one,)),
            "sample": EntryPoint(self.sample, settings),
            "logits": EntryPoint(self.logits, ()),
        }

    def _penalized(self, penalty: Tensor) -> Tensor:
        """The logits as one row."""
        size = len(self.scores)
        is_read = torch.arange(len(self.history), device=penalty.device) < self.length
        # What lies past the sequence's end marks a place past the vocabulary's.
        places = torch.where(is_read, self.history.long(), size)
        seen = self.history.new_zeros(size + 1).index_fill(0, places, 1)[:size] > 0
        return penalized(self.scores, seen, penalty)[None]
