"""Compares a file's results with eager's."""

from torch.utils import _pytree as pytree

from support.helpers import assert_close


def assert_matches(actual, expected, name):
    """A file's results are in row-major order. `name` is that of the small model."""
    # The others only move numbers or sum whole ones. These sum up to 300 products a layer.
    is_rounded = name in ("transformer", "cnn", "decoder", "factorizations")
    tolerance = {"terms": 300} if is_rounded else {"ulps": 1}
    pairs = zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True)
    for got, wanted in pairs:
        assert_close(got, wanted.contiguous(), **tolerance)
