"""Runs autograd's backward pass so that neither a signal nor a hook's error aborts the process."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch.autograd import DeviceType

from .. import _native
from .._torch.dispatch import DeviceGuard

#: The exception of a backward hook, from when the guard takes it until the pass raises it.
_hook_error: ContextVar[BaseException | None] = ContextVar("hook error", default=None)


class Guard(DeviceGuard):
    #: Autograd asks this where any exception would abort the process, and its binding runs signal
    #: handlers between looking the method up and calling it. So the lookup settles both.
    type_ = property(functools.partial(_native.settle, DeviceType.PrivateUse1, _hook_error.set))


def on_this_thread(run_engine: Callable[..., Any]) -> Callable[..., Any]:
    """Autograd has no thread for a device that came after its first pass, and one gains nothing."""

    def run_backward(*args: Any, **kwargs: Any) -> Any:
        _hook_error.set(None)
        try:
            with torch.autograd.set_multithreading_enabled(False):
                # The guard is asked many times a node, and each time holds the signal handlers.
                return _native.with_stand_ins(run_engine, *args, **kwargs)
        except (SystemError, RuntimeError):
            taken = _hook_error.get()
            if taken is None:
                raise
        _hook_error.set(None)
        raise taken

    return run_backward
