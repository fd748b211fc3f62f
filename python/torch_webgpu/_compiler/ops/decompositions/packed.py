"""A linear layer with a packed weight is a plain one, whose weight is unpacked as it is read."""

from ...._packed import ops
from .registry import decomposes

decomposes(ops.packed_linear)(ops.linear)
decomposes(ops.scaled_linear)(ops.linear_of_codes)
