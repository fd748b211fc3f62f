"""What Dynamo does with a Python frame before a backend hears of it, or instead."""

import enum
import functools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from types import CodeType
from typing import Any

from torch._C import _len_torch_dispatch_stack
from torch._dynamo import config
from torch._dynamo.convert_frame import CatchErrorsWrapper
from torch._dynamo.types import FrameAction
from torch._dynamo.utils import counters


class Skip(enum.Enum):
    """Why a frame runs eagerly."""

    RECOMPILE_LIMIT = enum.auto()
    #: It has a graph break that Dynamo cannot resume from, or an error that was suppressed.
    FAILED = enum.auto()
    DISPATCH_MODE = enum.auto()
    #: It has no tensor work, or is PyTorch's own code, which is traced only from its callers.
    BY_RULE = enum.auto()


def watch_frames(
    backend: Callable[..., Any],
    while_tracing: Callable[[], AbstractContextManager[None]],
    on_skip: Callable[[Skip, CodeType, Mapping[str, Any]], None],
) -> None:
    """For `backend` alone: lets Dynamo trace RNNs, and reports each skipped frame's arguments."""
    convert = CatchErrorsWrapper.__call__

    @functools.wraps(convert)
    def watched(self: Any, frame: Any, *args: Any, **kwargs: Any) -> Any:
        if config.disable or not _leads_to(self, backend):
            return convert(self, frame, *args, **kwargs)
        failures = _failures()
        with config.patch(allow_rnn=True), while_tracing():
            result = convert(self, frame, *args, **kwargs)
        if result.guarded_code is None:
            if result.frame_exec_strategy.cur_action == FrameAction.RUN_ONLY:
                why = Skip.RECOMPILE_LIMIT
            elif _failures() > failures:
                why = Skip.FAILED
            else:
                why = Skip.DISPATCH_MODE if _len_torch_dispatch_stack() else Skip.BY_RULE
            on_skip(why, frame.f_code, frame.f_locals)
        return result

    CatchErrorsWrapper.__call__ = watched  # type: ignore[method-assign]


def _failures() -> int:
    frames: Mapping[str, int] = counters.get("frames", {})
    return frames.get("total", 0) - frames.get("ok", 0)


def _leads_to(wrapper: Any, backend: Callable[..., Any]) -> bool:
    while wrapper is not None and wrapper is not backend:
        inner = getattr(wrapper, "_torchdynamo_orig_backend", None)
        wrapper = inner or getattr(wrapper, "compiler_fn", None)
    return wrapper is backend
