"""The decode loop. The GPU feeds itself its tokens, and the host follows a few steps behind."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
import transformers as hf
from torch import Tensor

from .. import _native
from .decoder import Decoder
from .sampling import NO_TOKEN, Sampler

#: How many steps are queued beyond the one whose tokens the host waits for.
STEPS_AHEAD = 2
#: The most sequences whose tokens one readback holds.
LARGEST_BATCH = 8192

#: These work on any device, and so are given the host's copy of the tokens.
_OWN_CRITERIA = (
    hf.EosTokenCriteria,
    hf.MaxLengthCriteria,
    hf.MaxTimeCriteria,
    hf.StopStringCriteria,
)


def run_ahead(decoder: Decoder, sampler: Sampler, logits: Tensor, count: int) -> Iterator[Tensor]:
    """The next `count` tokens of each sequence, on the CPU. `logits` are those of the first."""
    pending: deque[_native.Readback] = deque()
    for number in range(count):
        tokens = sampler.choose(decoder.decode() if number else logits, decoder.step)
        pending.append(_native.Readback(tokens.data_ptr(), tokens.nbytes))
        del tokens  # The next step then gets the same memory, and so keeps its bind groups.
        if len(pending) > STEPS_AHEAD:
            yield _received(pending.popleft())
    yield from map(_received, pending)


def _received(readback: _native.Readback) -> Tensor:
    return torch.frombuffer(bytearray(readback.receive()), dtype=torch.int64)


def collect(
    sequences: Tensor,
    steps: Iterator[Tensor],
    criteria: Any,
    pad_token: Tensor | None,
    streamer: Any,
    device: torch.device,
) -> Tensor:
    """`sequences` from the CPU with their new tokens, up to where `criteria` stop, on `device`.

    The GPU goes on with a sequence that has ended, and here its tokens become padding.
    """
    pads = any(hasattr(each, "eos_token_id") for each in criteria)
    is_done = torch.zeros(len(sequences), dtype=torch.bool, device="cpu")
    for tokens in steps:
        if pads and pad_token is not None:
            tokens = torch.where(is_done, pad_token, tokens)
        if NO_TOKEN in tokens.tolist():
            raise RuntimeError(
                "The model's logits hold NaN or infinity, or leave no token to sample. Fix: load "
                "it in bfloat16 or float32, and check the settings that forbid tokens."
            )
        sequences = torch.cat([sequences, tokens[:, None]], dim=1)
        if streamer is not None:
            streamer.put(tokens)
        for each in criteria:
            given = sequences if type(each) in _OWN_CRITERIA else sequences.to(device)
            is_done = is_done | torch.as_tensor(each(given, None)).cpu()
        if is_done.all():
            break
    if streamer is not None:
        streamer.end()
    return sequences.to(device)
