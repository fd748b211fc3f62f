"""The functions of `torch.special` that are not elementary."""

from . import bessel, error_function, incomplete_gamma, polynomials

__all__ = ["bessel", "error_function", "incomplete_gamma", "polynomials"]
