"""The CTC loss, unrolled over time.

A state is a place in a target with a blank round each label. A path stays in its state, moves to
the next, or skips the blank between two different labels.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from .indices import in_range
from .registry import aten, decomposes

Lengths = Tensor | Sequence[int]


class Lattice:
    """Its tensors run over time, samples and states, or over the last two."""

    def __init__(
        self, log_probs: Tensor, targets: Tensor, frames: Lengths, lengths: Lengths, blank: int
    ) -> None:
        device = log_probs.device
        longest = targets.shape[-1] if isinstance(lengths, Tensor) else max(lengths)
        frames, lengths = (
            torch.as_tensor(each, dtype=torch.int64, device=device).reshape(-1, 1)
            for each in (frames, lengths)
        )
        frames = in_range(frames, log_probs.shape[0] + 1)
        lengths = in_range(lengths, targets.shape[-1] + 1)
        self.states = torch.arange(2 * longest + 1, device=device)
        self.last_frame, self.last_state = frames - 1, 2 * lengths
        if targets.dim() == 1:
            starts = lengths.cumsum(0) - lengths
        else:
            starts = torch.arange(targets.shape[0], device=device)[:, None] * targets.shape[1]
        is_label = (self.states % 2 == 1) & (self.states < self.last_state)
        places = torch.where(is_label, starts + self.states // 2, -1)
        self.labels = pad(targets.flatten().long(), (0, 1), value=blank)[places]
        self.times = torch.arange(log_probs.shape[0], device=device)[:, None, None]
        is_used = (self.times <= self.last_frame) & (self.states <= self.last_state)
        scores = log_probs.gather(2, self.labels.expand(log_probs.shape[0], -1, -1))
        self.scores = torch.where(is_used, scores, -math.inf)
        self.is_end = (self.times == self.last_frame) & (self.states >= self.last_state - 1)

    def walk(self, is_start: Tensor, direction: int) -> Tensor:
        """The log probability of all paths from a start to each time and state."""

        def shifted(x: Tensor, by: int, fill: float) -> Tensor:
            wider = pad(x, (2, 2), value=fill)
            return wider.narrow(-1, 2 - by * direction, x.shape[-1])

        may_skip = self.labels != shifted(self.labels, 2, -1)
        paths, found = torch.full_like(self.scores[0], -math.inf), []
        steps = list(zip(self.scores.unbind(), is_start.unbind(), strict=True))
        for scores, starts in steps[::direction]:
            skipped = torch.where(may_skip, shifted(paths, 2, -math.inf), -math.inf)
            arrived = paths.logaddexp(shifted(paths, 1, -math.inf)).logaddexp(skipped)
            paths = torch.where(starts, 0, arrived) + scores
            found.append(paths)
        return torch.stack(found[::direction])


@decomposes(aten._ctc_loss.default, aten._ctc_loss.Tensor)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    frames: Lengths,
    lengths: Lengths,
    blank: int = 0,
    zero_infinity: bool = False,
) -> tuple[Tensor, Tensor]:
    lattice = Lattice(log_probs, targets, frames, lengths, blank)
    so_far = lattice.walk((lattice.times == 0) & (lattice.states < 2), 1)
    loss = -torch.where(lattice.is_end, so_far, -math.inf).logsumexp((0, 2))
    is_empty = (lattice.last_frame < 0) & (lattice.last_state == 0)
    return torch.where(is_empty[:, 0], 0, loss), so_far.transpose(0, 1).contiguous()


@decomposes(aten._ctc_loss_backward.default, aten._ctc_loss_backward.Tensor)
def ctc_loss_backward(
    grad: Tensor,
    log_probs: Tensor,
    targets: Tensor,
    frames: Lengths,
    lengths: Lengths,
    loss: Tensor,
    so_far: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Tensor:
    """Like eager's, it is the gradient of the logits that `log_probs` came from."""
    lattice = Lattice(log_probs, targets, frames, lengths, blank)
    loss = loss[:, None]
    # Both walks count the score of the state where they meet.
    through = so_far.transpose(0, 1) + lattice.walk(lattice.is_end, -1)
    visits = torch.where(through == -math.inf, 0, (through + loss - lattice.scores).exp())
    by_label = torch.zeros_like(log_probs).scatter_add(2, lattice.labels.expand_as(visits), visits)
    is_hopeless = loss == math.inf
    slope = torch.where(
        is_hopeless | (log_probs == -math.inf), math.nan, log_probs.exp() - by_label
    )
    is_used = (lattice.times <= lattice.last_frame) & ~(is_hopeless & zero_infinity)
    return torch.where(is_used, slope * grad[:, None], 0).contiguous()
