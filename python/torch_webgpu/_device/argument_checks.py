"""The arguments that eager PyTorch refuses, and that tracing would let through."""

from __future__ import annotations

import math
import re
import warnings
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._torch.dispatch import Argument, arguments_of, hide_from_dynamo, names_of
from .._torch.dtypes import is_supported
from .._torch.expanded import OVERLAP, expanded_dims
from .._torch.layout import DEVICE_TYPE, is_on_device
from .._torch.private import OpOverload
from .calls import Call, Runner, with_generator
from .device_names import check_device

#: A larger size among the arguments would make the CPU do real work.
_LARGEST_SIZE = 64
_OF_TYPES = re.compile("[Tt]ype|Long|[Bb]ool|(from|to - 1) is out of bounds")
_NOT_FLOATS = re.compile("should be either floating point|to be Half, Float or Double")
_HALVES = (torch.float16, torch.bfloat16)
#: These write a number as it is, so it must fit.
_FILLING = re.compile("clamp|constant_pad|fill|full|hardtanh|scatter|threshold")


def indices_on_cpu(call: Call) -> list[int]:
    """Checks the tensors' devices. As with CUDA, only indices and single numbers may be CPU's."""
    cpu_indices = []
    for number, (argument, leaf) in enumerate(call.leaves()):
        if isinstance(leaf, torch.device):
            check_device(leaf)
        if not isinstance(leaf, Tensor):
            continue
        if argument.is_written:
            check_writable(call.op, argument.name, leaf)
        elif leaf.is_cpu and argument.type == "Tensor?[]":
            cpu_indices.append(number)
        elif not is_on_device(leaf) and (leaf.dim() or not leaf.is_cpu):
            raise mixed_devices(call.op, argument.name, leaf)
    return cpu_indices


def check_writable(op: OpOverload, name: str, x: Tensor) -> None:
    if not is_on_device(x):
        raise mixed_devices(op, name, x)
    if expanded_dims(x.shape, x.stride()):
        raise RuntimeError(f"{OVERLAP} Fix: clone() the tensor first.")


def mixed_devices(op: OpOverload, name: str, tensor: Tensor) -> RuntimeError:
    return RuntimeError(
        "Expected all tensors to be on the same device, but found at least two devices, "
        f"{DEVICE_TYPE}:0 and {tensor.device}! (when checking argument {name} of {op}) "
        f'Fix: move the tensor with .to("{DEVICE_TYPE}").'
    )


def check_dtypes(call: Call) -> None:
    """Each op's rules for dtypes lie in its kernel, so the CPU's is asked, with a few zeros.

    Those have other sizes than the call's, so only a complaint about a type counts.
    """
    error = _native.without_signals(_error_on_cpu, call, 2) if _can_ask_cpu(call) else None
    if error is None:
        return
    cause = str(error).partition("\n")[0]
    if "not implemented for '" in cause:
        # GPUs have more ops for half types than the CPU has, and count integers in histograms.
        is_refused = not any(word in cause for word in ("Half", "BFloat16", "histogram"))
    elif isinstance(error, NotImplementedError):
        is_refused = bool(_NOT_FLOATS.search(cause))
    else:
        is_refused = bool(_OF_TYPES.search(cause))
    if is_refused:
        raise type(error)(
            f"{cause.rstrip('. ')}. Fix: convert the arguments of {call.op} with .to()."
        )


def _can_ask_cpu(call: Call) -> bool:
    return _has_the_rules_of_the_cpu(call) and all(map(_has_stand_in, call.leaves()))


def _error_on_cpu(call: Call, longest: float) -> Exception | None:
    """With zeros for the tensors, none of whose sizes is above `longest`."""
    zeros = call.with_leaves([_stand_in(*each, longest) for each in call.leaves()])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with_generator(zeros, torch.Generator()).run()
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        return error.with_traceback(None)
    return None


def check_as_cpu(call: Call, found: Exception) -> None:
    """A trace has its own checks, whose errors may be of another class than the CPU's kernel gives.

    Code that catches the CPU's must catch the device's, so the CPU's is raised in place of `found`.
    """
    tensors = [leaf for _, leaf in call.leaves() if isinstance(leaf, Tensor)]
    is_small = all(x.numel() <= _LARGEST_SIZE**2 for x in tensors)
    if "Fix:" in str(found) or not (is_small and _can_ask_cpu(call)):
        return
    error = _native.without_signals(_error_on_cpu, call, math.inf)
    # The zeros of the stand-ins are not the call's values.
    if not (error is None or isinstance(error, (type(found), torch.linalg.LinAlgError))):
        raise error from None


def with_range_check(call: Call, floats: list[int], run: Runner) -> Runner:
    """A program serves all values of the leaves `floats`, even one that its dtype cannot hold."""
    if not floats or not _FILLING.search(names_of(call.op)[1]):
        return run
    shell = call.emptied()
    passed: dict[int, float] = {}

    @hide_from_dynamo
    def checked(leaves: list[Any]) -> Any:
        for number in floats:
            if abs(leaves[number]) >= 2**31 and passed.get(number) != leaves[number]:
                check_dtypes(shell.with_leaves(leaves))
                passed[number] = leaves[number]
        return run(leaves)

    return checked


def _has_the_rules_of_the_cpu(call: Call) -> bool:
    namespace, name = names_of(call.op)
    takes_generator = any(each.name == "generator" for each in arguments_of(call.op))
    if namespace != "aten" or (
        torch.Tag.nondeterministic_seeded in call.op.tags and not takes_generator
    ):
        return False
    # Beside halves, a GPU keeps statistics in other dtypes than the CPU does.
    if name in ("native_batch_norm", "native_layer_norm"):
        return not any(getattr(leaf, "dtype", None) in _HALVES for _, leaf in call.leaves())
    is_internal = name.startswith(("_", "native_")) or "backward" in name
    return not is_internal or name in ("_cdist_forward", "_log_softmax", "_softmax")


def _has_stand_in(leaf: tuple[Argument, Any]) -> bool:
    argument, value = leaf
    if isinstance(value, Tensor):
        return is_supported(value)
    if argument.name in ("from", "to", "ignore_index"):
        return True
    is_size = argument.type.startswith(("SymInt", "int")) and type(value) is int
    return not ((is_size and abs(value) > _LARGEST_SIZE) or isinstance(value, torch.device))


def _stand_in(argument: Argument, leaf: Any, longest: Any) -> Any:
    if not isinstance(leaf, Tensor):
        return leaf
    shape = [0] if argument.is_out else [min(size, longest) for size in leaf.shape]
    # LAPACK counts pivots from one, and follows them without a check.
    return torch.full(shape, int("pivots" in argument.name), dtype=leaf.dtype, device="cpu")
