"""Notices when another thread may have finished a write that it began before a weight was marked.

PyTorch clears the mark as a write begins, and nothing tells when it ends. But a thread is at one
bytecode for as long as the write lasts.
"""

import sys
import threading
from types import FrameType

#: A thread that stands in one of these modules or functions is waiting, and runs no op.
_IDLE = {"selectors", "queue", "socket", "ssl", "subprocess", "multiprocessing.connection"}
_IDLE_FUNCTIONS = {
    ("threading", "wait"),
    ("threading", "join"),
    ("threading", "_wait_for_tstate_lock"),
    ("concurrent.futures.thread", "_worker"),
}

#: A thread, its innermost frame and that frame's code by their ids, and the bytecode's offset.
#: The frame itself would keep the thread's tensors alive.
Place = tuple[int, int, int, int]

#: Where the threads stood that may still be in such a write.
suspects: set[Place] = set()


def busy() -> set[Place]:
    """Where the other threads stand that could be inside an op."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return {
        (thread, id(frame), id(frame.f_code), frame.f_lasti)
        for thread, frame in frames.items()
        if not _is_idle(frame)
    }


def _is_idle(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__")
    return module in _IDLE or (module, frame.f_code.co_name) in _IDLE_FUNCTIONS


def release_moved() -> bool:
    """Forgets the suspects that have moved on, and says whether there were any."""
    moved = suspects - busy()
    suspects.difference_update(moved)
    return bool(moved)
