"""ATen ops that take or give complex numbers. One that has no lowering here is refused."""

from . import arithmetic, elementary, fft, linear, matmul
from .registry import find, is_involved

__all__ = ["arithmetic", "elementary", "fft", "find", "is_involved", "linear", "matmul"]
