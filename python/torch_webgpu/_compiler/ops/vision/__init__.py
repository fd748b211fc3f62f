"""torchvision's own ops. They are registered by name, since it may be imported later or never."""

from . import deformable, detection

__all__ = ["deformable", "detection"]
