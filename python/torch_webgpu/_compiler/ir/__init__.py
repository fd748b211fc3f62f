"""The IRs: sizes, indices, scalar expressions, the High IR's tensors, and the Low IR."""
