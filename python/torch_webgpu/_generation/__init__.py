"""`torch_webgpu.generate`: a decode loop for transformers' models that runs ahead of the host."""

from .api import generate

__all__ = ["generate"]
