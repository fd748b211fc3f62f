"""The keys of random draws. The GPU's generator is counter-based, so a draw needs only a key."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

import torch

#: The state of the webgpu device's random numbers.
device_generator = torch.Generator()
#: The generator that an eager op was given.
chosen_generator: ContextVar[torch.Generator] = ContextVar("generator", default=device_generator)


def draw(on_device: bool, shape: tuple[int, ...] = ()) -> torch.Tensor:
    """Ops on CPU tensors follow the CPU's generator, and those on the device leave it alone."""
    generator = chosen_generator.get() if on_device else None
    return torch.randint(-(2**63), 2**63 - 1, shape, device="cpu", generator=generator)


def draw_many(on_device: Sequence[bool]) -> torch.Tensor:
    """The keys that as many calls of `draw` would give."""
    if len(set(on_device)) == 1:
        return draw(on_device[0], (len(on_device),))
    return torch.stack(list(map(draw, on_device)))


@contextlib.contextmanager
def set_aside() -> Iterator[None]:
    """Spares the device's generator, since PyTorch traces some random ops by running them."""
    token = chosen_generator.set(torch.Generator())
    try:
        yield
    finally:
        chosen_generator.reset(token)


def may_draw(node: torch.fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
