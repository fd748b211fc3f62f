"""Warns when Dynamo leaves a function or a layer to the CPU, which it does not tell a backend."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from types import CodeType
from typing import Any

import torch

from .._torch.frames import Skip
from .._torch.layout import is_on_device

_PYTORCH = Path(torch.__file__).parent
_FIND_THE_BREAK = "pass fullgraph=True to see the break, and move it out of the compiled code"
_CAUSES = {
    Skip.RECOMPILE_LIMIT: (
        "Dynamo has reached its recompile limit",
        "pass dynamic=True, or raise torch._dynamo.config.recompile_limit",
    ),
    Skip.FAILED: ("Dynamo could not resume it after a graph break", _FIND_THE_BREAK),
    Skip.DISPATCH_MODE: (
        "Dynamo compiles nothing under a TorchDispatchMode",
        "call it outside that mode, and put a selective checkpoint inside the compiled code",
    ),
    Skip.BY_RULE: ("Dynamo did not compile the call to it", _FIND_THE_BREAK),
}


def warn_if_on_cpu(why: Skip, code: CodeType, arguments: Mapping[str, Any]) -> None:
    """On the device, eager code runs on the GPU too."""
    values, owner = list(arguments.values()), arguments.get("self")
    is_own = _PYTORCH in Path(code.co_filename).parents
    what = f"{code.co_name} ({code.co_filename}:{code.co_firstlineno})"
    if why is Skip.RECOMPILE_LIMIT:
        # All that it calls runs eagerly too, so it may be a mere wrapper.
        values = [item for value in values for item in _items(value)]
        what = "new kinds of call to " + ("a torch.nn module" if is_own else what)
    elif is_own and code.co_name == "forward" and isinstance(owner, torch.nn.Module):
        values, what = list(owner.parameters(recurse=False)), f"the {type(owner).__name__} layer"
    elif is_own or why is Skip.BY_RULE:
        return
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    if any(tensor.is_cpu for tensor in tensors) and not any(map(is_on_device, tensors)):
        cause, fix = _CAUSES[why]
        if isinstance(owner, torch.nn.RNNBase) and isinstance(arguments.get("input"), tuple):
            cause, fix = "Dynamo cannot trace a packed sequence", "pass a padded tensor"
        if why is Skip.DISPATCH_MODE:
            what = "compiled code"
        warnings.warn(
            f"torch-webgpu leaves {what} on the CPU, since {cause}. Fix: {fix}. Or move the model "
            'to device="webgpu", where eager code runs on the GPU too.',
            stacklevel=1,
        )


def _items(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else [value]
