"""Batched linear algebra in single and double precision, in terms of a few routines.

Results lie in memory as LAPACK leaves them, and gradients come from PyTorch's own formulas.
"""

from . import cholesky, eig, exponential, ldl, least_squares, lu, qr, spectral, triangular

__all__ = [
    "cholesky",
    "eig",
    "exponential",
    "ldl",
    "least_squares",
    "lu",
    "qr",
    "spectral",
    "triangular",
]
