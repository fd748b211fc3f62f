"""What `torch.nn.Module` keeps to itself."""

import torch


def is_compiled_in_place(module: torch.nn.Module) -> bool:
    """Whether its `compile` method has been called."""
    return module._compiled_call_impl is not None
