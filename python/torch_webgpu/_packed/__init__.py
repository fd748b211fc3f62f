"""Packed weights: their formats, the ops on them, and the layers that hold them."""
