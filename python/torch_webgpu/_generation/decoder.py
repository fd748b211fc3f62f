"""One batch of sequences in a model: its KV cache, and the calls that feed it."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._artifact import Boxed
from .._torch.symbolic import tracing_lock
from .forward import Forward, Step, last_logits
from .layout import Layout, Slab
from .snapshot import Snapshot

#: A prompt goes in by chunks of the last size, and its end is padded to the least that holds it.
#: So all prompts together need only these few plans.
CHUNKS = (64, 128, 256, 512)
#: A cache's capacity is this times 1, 2, 3, 4, 6, 8, 12 and so on. It starts with room for at most
#: this many new tokens, and grows when it is full.
PAGE = 1024
#: A call that ends within this many tokens gets just as many, which attention need not split.
SHORT = 256


def capacity_for(length: int) -> int:
    pages = -(-length // PAGE)
    unit = 1 << max(pages.bit_length() - 2, 0)
    return -(-pages // unit) * unit * PAGE


class Decoder:
    def __init__(self, snapshot: Snapshot, mask: Tensor, max_length: int) -> None:
        """`mask` is false at the prompt's padding. This compiles, but runs nothing of the model."""
        self._snapshot, self._forward = snapshot, Forward.of(snapshot)
        self._device = snapshot.weights[0].device
        self._padding = None if mask.all() else mask
        self._batch, self._length = mask.shape
        wanted = max(min(max_length, self._length + PAGE), self._length)
        self._capacity = (
            capacity_for(wanted) if wanted > SHORT else min(SHORT, capacity_for(wanted))
        )
        # The compiler fits a program to the sizes that it is traced with.
        self._program(1, capacity_for(wanted))
        self._decode = self._program(1)
        self.is_recurrent = bool(self._forward.layout.states)
        if not self.is_recurrent:
            self._program(CHUNKS[-1], capacity_for(wanted))
            self._prefill = {size: self._program(size) for _, size in self._chunks()}

    def prefill(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Takes the prompt from the CPU, and returns the logits of the token after it."""
        mask, room = self._mask(), self._capacity - self._length
        first = torch.zeros(1, dtype=torch.int64, device="cpu")
        #: As if the prompt's last token had just been decoded. The sampler moves it on.
        self.step = self._step(tokens[:, -1:], positions[:, -1:], room, first, mask)
        read = self._read_at_once if self.is_recurrent else self._read_in_chunks
        return read(tokens, positions, mask)

    def decode(self) -> Tensor:
        """Takes the token in `step`, and returns the logits of the next."""
        self._length += 1
        if self._length > self._capacity:
            self._grow()
        (logits,) = self._decode([*self.step, *self._cache, *self._snapshot.weights])
        return logits  # type: ignore[no-any-return]

    def _chunks(self) -> list[tuple[int, int]]:
        """The start and the size of each."""
        return [
            (start, next((size for size in CHUNKS if size >= self._length - start), CHUNKS[-1]))
            for start in range(0, self._length, CHUNKS[-1])
        ]

    def _read_in_chunks(self, tokens: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        self._cache = self._forward.layout.zeros(self._batch, self._capacity, self._device)
        for start, size in self._chunks():
            # The end repeats the last token. No real one sees those, and decoding overwrites them.
            places = torch.arange(start, start + size, device="cpu").clamp(max=self._length - 1)
            room = self._capacity - start - size
            step = self._step(
                tokens[:, places], positions[:, places], room, places[-1:] - start, mask
            )
            (logits,) = self._prefill[size]([*step, *self._cache, *self._snapshot.weights])
        return logits  # type: ignore[no-any-return]

    def _read_at_once(self, tokens: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        """Op by op, since a padded chunk would enter a state, and a scan fixes a trace's length."""
        model = self._snapshot.replica(self._snapshot.weights)
        layout, places = Layout.likely(model), torch.arange(self._length, device=self._device)
        empty = layout.zeros(self._batch, self._length, self._device)
        cache = layout.cache(model.config, empty, places[0], self._length)
        tokens, positions = tokens.to(self._device), positions.to(self._device)
        padding = None if self._padding is None else mask[:, : self._length]
        # During another thread's trace, the model would act as if it were traced too.
        with tracing_lock:
            logits = last_logits(model, cache, tokens, positions, places[-1:], padding)
        self._cache = Layout.of(cache)[1]
        self._add_room(self._capacity - self._length)
        return logits

    def _add_room(self, count: int) -> None:
        for number, part in enumerate(self._forward.layout.parts):
            if isinstance(part, Slab):
                self._cache[number] = pad(self._cache[number], (0, 0, 0, count))

    def _grow(self) -> None:
        added = capacity_for(self._length) - self._capacity
        self._capacity += added
        self._add_room(added)
        self.step = self.step._replace(room=self.step.room + added, mask=self._mask())
        self._decode = self._program(1)

    def _program(self, count: int, capacity: int | None = None) -> Boxed:
        shape = (self._batch, count, capacity or self._capacity)
        return self._forward.program(self._snapshot, shape, self._padding is not None)

    def _mask(self) -> Tensor:
        if self._padding is None:
            return torch.empty(0, dtype=torch.bool, device=self._device)
        widths = (0, self._capacity - self._padding.shape[1])
        return pad(self._padding, widths, value=True).to(self._device)

    def _step(
        self, tokens: Tensor, positions: Tensor, room: int, last: Tensor, mask: Tensor
    ) -> Step:
        parts = (tokens, positions, torch.tensor(room, device="cpu"), last)
        uploaded = (
            torch.empty(each.shape, dtype=torch.int64, device=self._device).copy_(each)
            for each in parts
        )
        return Step._make([*uploaded, mask])
