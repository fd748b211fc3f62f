"""Hugging Face's `kernels`, which transformers asks for faster layers whenever it loads a model."""

from .patching import add_to_list

# No kernel is mapped to the device, so each layer keeps its own forward.
add_to_list("kernels._internals.layer.kernelize", "_validate_device_type", beside="cpu cuda")
