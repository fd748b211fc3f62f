"""How an op's lowering declines a form of the op."""

DEFAULT_FIX = (
    "rewrite that line with other ops, or wrap it in a function marked "
    "@torch.compiler.disable so that PyTorch runs it"
)


class Unsupported(NotImplementedError):
    """Raised while lowering an op, for a form of it that cannot run."""

    def __init__(self, reason: str = "", fix: str = DEFAULT_FIX) -> None:
        super().__init__(reason)
        self.reason, self.fix = reason, fix
