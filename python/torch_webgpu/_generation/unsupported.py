"""How the loop declines a call, before it has had any effect."""


class Unsupported(Exception):
    """Its message says why the call must go to transformers' own loop."""
