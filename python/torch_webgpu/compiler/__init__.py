"""The `torch.compile` backend, and the names for inspecting and extending the compiler."""

from . import lowering
from .fx_fusion import fuse_pointwise
from .log import last_log

__all__ = ["fuse_pointwise", "last_log", "lowering"]
