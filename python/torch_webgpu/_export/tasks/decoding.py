"""The entry points of a model that writes token by token, and its cache."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim

from ..._generation.layout import Layout, State
from ..._generation.unsupported import Unsupported
from ..._torch.symbolic import tracing_lock
from ..loading import LoadedModel
from ..snapshot import Snapshot
from ..sources import trace_of
from ..writing import EntryPoint
from . import hub
from .sequence import TokenSequence

#: The most tokens of one `prefill`, which bounds a browser's memory and its longest run.
CHUNK = 256
#: transformers' own, for what a model leaves unset.
_SAMPLING = {
    "do_sample": False, "temperature": 1.0, "top_k": 50, "top_p": 1.0, "min_p": 0.0,
    "repetition_penalty": 1.0,
}  # fmt: skip


class Decoder(torch.nn.Module):
    """One sequence in a model. A subclass says how to call that."""

    def __init__(self, model: Any, context: int) -> None:
        super().__init__()
        if model.training:
            raise ValueError("The model is in training mode. Fix: call model.eval() first.")
        self.model, self.context = model, context

    @torch.no_grad()
    def allocate(self) -> None:
        """Runs one token, which shows the shapes of the cache and of the logits."""
        try:
            self._layout = Layout.likely(self.model)
        except Unsupported as reason:
            raise NotImplementedError(
                f"A file cannot keep this model's cache, since {reason}. Fix: use another "
                "architecture, or export a wrapper whose state is in buffers."
            ) from None
        guessed = self._zeros(2)
        logits, self._layout, written = self._run_first_token(guessed)
        if len(guessed) == len(written) and all(map(operator.is_, guessed, written)):
            raise NotImplementedError(
                "The model does not use the KV cache that it is given. "
                "Fix: export it with an example call, which needs no cache."
            )
        self.cache = Tensors(self._zeros(self.context))
        self.sequence = TokenSequence(logits, self.context)
        self.saved = Tensors(list(map(torch.zeros_like, self._recurrent())))
        self.chunk = min(CHUNK, self.context - 1)
        if self._layout.states:
            self._check_start(written)
            self.chunk = self.chunk if self._takes_chunks() else 1

    def last_logits(self, cache: Any, tokens: Tensor, positions: Tensor) -> Tensor:
        """From 1 × count to 1 × vocabulary."""
        raise NotImplementedError

    def allowed(self, logits: Tensor, is_first: bool) -> Tensor:
        """With minus infinity for each token that must not come next."""
        return logits

    def prefill(self, tokens: Tensor, start: Tensor) -> None:
        start, cache = start.long(), list(self.cache.buffers())
        if self._layout.states:
            # A state cannot forget its latest tokens, so any other start is out of range.
            start = torch.where((start == 0) | (start == self.sequence.length), start, self.context)
            cache = [
                each.masked_fill(start == 0, 0) if isinstance(part, State) else each
                for part, each in zip(self._layout.parts, cache, strict=True)
            ]
        self._read(tokens, start, cache, is_prompt=True)

    def decode(self) -> None:
        start, cache = self.sequence.length.clone(), list(self.cache.buffers())
        self._read(self.sequence.token, start, cache, is_prompt=False)

    def checkpoint(self) -> None:
        for saved, current in zip(self.saved.buffers(), self._recurrent(), strict=True):
            saved.copy_(current)

    def rewind(self) -> None:
        for saved, current in zip(self.saved.buffers(), self._recurrent(), strict=True):
            current.copy_(saved)

    def entry_points(self) -> dict[str, EntryPoint]:
        zeros = self.sequence.token.new_zeros
        # The compiler fits a program to the sizes that it is traced with.
        prompt = (zeros(min(64, self.chunk)), zeros(()))
        sizes = ({0: Dim("tokens", min=1, max=self.chunk)}, None) if self.chunk > 1 else None
        points = {
            "prefill": EntryPoint(self.prefill, prompt, sizes),
            "decode": EntryPoint(self.decode, ()),
            **self.sequence.entry_points(),
        }
        if self._layout.states:
            points["checkpoint"] = EntryPoint(self.checkpoint, ())
            points["rewind"] = EntryPoint(self.rewind, ())
        return points

    def config(self, tokenizer: Any) -> dict[str, Any]:
        settings = self.model.generation_config
        own = {name: getattr(settings, name, None) for name in _SAMPLING}
        # Files that were written for other servers turn it off with -1.
        own["top_k"] = own["top_k"] and max(own["top_k"], 0)
        stops = settings.eos_token_id
        stops = [*stops] if isinstance(stops, list | tuple) else [stops]
        return {
            "context": self.context,
            "chunk": self.chunk,
            "recurrent": bool(self._layout.states),
            "stop_tokens": sorted({*stops, tokenizer.eos_token_id} - {None}),
            "sampling": _SAMPLING | {name: each for name, each in own.items() if each is not None},
        }

    def _zeros(self, capacity: int) -> list[Tensor]:
        return [
            torch.zeros(part.shape(1, capacity), dtype=part.dtype, device=self.model.device)
            for part in self._layout.parts
        ]

    def _recurrent(self) -> list[Tensor]:
        """The states, and then the number of tokens that they stand for, if there are any."""
        pairs = zip(self._layout.parts, self.cache.buffers(), strict=True)
        states = [each for part, each in pairs if isinstance(part, State)]
        return states and [*states, self.sequence.length]

    def _check_start(self, expected: Sequence[Tensor]) -> None:
        """A file's states start as zeros, which the model must take for no past at all."""
        if not all(map(self._are_close, self._run_first_token(self._zeros(2))[2], expected)):
            raise NotImplementedError(
                "The model's recurrent layers do not start from zeros, as those in a file do. "
                "Fix: use another architecture, or export a wrapper whose state is in buffers."
            )

    def _takes_chunks(self) -> bool:
        """Whether one trace reads any number of tokens, and goes on from the states."""
        if not all(each.is_window for each in self._layout.states):
            return False  # A scan fixes the number, and is slow to trace.

        def logits(counts: list[int]) -> Tensor:
            cache = self._zeros(4)
            for places in torch.arange(4, device=self.model.device).split(counts):
                found, _, cache = self._run(places + 1, places[0], cache)
            return found

        try:
            with tracing_lock:
                trace_of(*self.entry_points()["prefill"])
            return self._are_close(logits([2, 2]), logits([1] * 4))
        except (IndexError, RuntimeError, ValueError):
            return False

    def _are_close(self, found: Tensor, wanted: Tensor) -> bool:
        """Two ways through a model round differently, and each layer passes that on."""
        rounding = torch.finfo(self.model.dtype).eps ** 0.5 * wanted.is_floating_point()
        return bool((found - wanted).float().norm() <= rounding * wanted.float().norm())

    def _run_first_token(self, tensors: Sequence[Tensor]) -> tuple[Tensor, Layout, list[Tensor]]:
        # Token 0 is often the padding, whose embedding would leave every state at zero.
        token = torch.ones(1, dtype=torch.int64, device=self.model.device)
        cause = "The model cannot run with a KV cache of a fixed size"
        with hub.explaining(cause, "export it with an example call"):
            return self._run(token, token.new_zeros(()), tensors)

    def _read(self, tokens: Tensor, start: Tensor, cache: list[Tensor], is_prompt: bool) -> None:
        logits, _, written = self._run(tokens, start, cache)
        for old, new in zip(self.cache.buffers(), written, strict=True):
            if old is not new:
                old.copy_(new)
        self.sequence.record(tokens, start, self.allowed(logits, is_prompt))

    def _run(
        self, tokens: Tensor, start: Tensor, tensors: Sequence[Tensor]
    ) -> tuple[Tensor, Layout, list[Tensor]]:
        """The logits of the next token, and the cache's new layout and contents."""
        count = tokens.shape[0]
        cache = self._layout.cache(self.model.config, tensors, start, count)
        positions = torch.arange(count, device=start.device) + start
        # A call chooses there how experts are run.
        config = Snapshot(self.model.config)
        try:
            logits = self.last_logits(cache, tokens.long()[None], positions[None])
        finally:
            config.restore()
        return logits[0].float(), *Layout.of(cache)


class Tensors(torch.nn.Module):
    """A list of buffers."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        super().__init__()
        for number, tensor in enumerate(tensors):
            self.register_buffer(str(number), tensor)


def two_steps(file: LoadedModel, prompt: Sequence[int], chunk: int) -> tuple[Tensor, list[int]]:
    """The logits after a prompt and after the token that the file chooses, and all those tokens."""
    ids = torch.tensor(prompt, dtype=torch.int32)
    for start in range(0, len(ids), chunk):
        file["prefill"](ids[start : start + chunk], ids.new_tensor(start))
    first = file["logits"]()["logits"]
    token = file["greedy"](torch.ones((), dtype=torch.float32))["token"]
    file["decode"]()
    return torch.stack([first, file["logits"]()["logits"]]), [*prompt, int(token)]
