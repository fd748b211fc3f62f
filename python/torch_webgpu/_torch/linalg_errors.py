"""Keeps the check of a factorization's `info` in a traced graph, as one plain node.

PyTorch 2.11 drops its own check as dead code, and later versions thread a token through it.
"""

import contextlib
from collections.abc import Iterator

import torch
from torch._higher_order_ops import effects
from torch.fx.node import has_side_effect

PYTORCH_CHECK = torch.ops.aten._linalg_check_errors.default

_library = torch.library.Library("torch_webgpu", "FRAGMENT")
_library.define("check_info(Tensor info, str api_name, *, bool is_matrix) -> ()")
CHECK_INFO = has_side_effect(torch.ops.torch_webgpu.check_info.default)


def check_info(info: torch.Tensor, api_name: str, *, is_matrix: bool) -> None:
    """Raises PyTorch's error for the first matrix that failed."""
    PYTORCH_CHECK(info.cpu().contiguous(), api_name, is_matrix=is_matrix)


_library.impl("check_info", check_info, "CompositeExplicitAutograd")
torch.library.register_fake("torch_webgpu::check_info", lambda *_, **__: None, lib=_library)


@contextlib.contextmanager
def without_tokens() -> Iterator[None]:
    """Lets PyTorch's check reach the decompositions."""
    before = effects._get_effect(PYTORCH_CHECK)
    effects._register_effectful_op(PYTORCH_CHECK, None)
    try:
        yield
    finally:
        effects._register_effectful_op(PYTORCH_CHECK, before)
