"""How an op's lowering declines a form of the op."""

from ..ir.sizes import Size

DEFAULT_FIX = (
    "rewrite that line with other ops, or wrap it in a function marked "
    "@torch.compiler.disable so that PyTorch runs it"
)


class Unsupported(NotImplementedError):
    """Raised while lowering an op, for a form of it that cannot run."""

    def __init__(self, reason: str = "", fix: str = DEFAULT_FIX) -> None:
        super().__init__(reason)
        self.reason, self.fix = reason, fix


def needed_bound(bound: Size | None, fix: str) -> Size:
    """What `frontend/loop_bounds.py` gives an op, except in a graph that runs with no host."""
    if bound is None:
        raise Unsupported("it needs the host to look at a tensor's values", fix)
    return bound
