"""Lets a signal handler use real tensors although it interrupts one of Dynamo's traces."""

import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

#: As `signal.signal`.
SetHandler = Callable[[int, Any], object]


def freeing_handlers(set_handler: SetHandler, compiling: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo enters `compiling` for each compile. Its list of callbacks is cleared by a reset."""

    @contextlib.contextmanager
    def install_callbacks(*args: Any, **kwargs: Any) -> Iterator[None]:
        with _untraced_handlers(set_handler), compiling(*args, **kwargs):
            yield

    return install_callbacks


@contextlib.contextmanager
def _untraced_handlers(set_handler: SetHandler) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    keys = torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()
    wrapped = {
        number: functools.partial(_untraced, handler, keys)
        for number in (signal.valid_signals() if is_main else ())
        if callable(handler := signal.getsignal(number))
        and handler is not signal.default_int_handler
    }
    try:
        for number, wrapper in wrapped.items():
            set_handler(number, wrapper)
        yield
    finally:
        for number, wrapper in wrapped.items():
            handler = wrapper.args[0]
            if signal.getsignal(number) is wrapper:
                set_handler(number, handler)


def _untraced(handler: Callable[..., object], keys: tuple[Any, Any], *args: Any) -> None:
    """`keys` are those that the dispatcher included and excluded before the trace."""
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch._C._ForceDispatchKeyGuard(*keys),
    ):
        handler(*args)
