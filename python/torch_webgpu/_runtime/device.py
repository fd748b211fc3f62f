"""The process's GPU: opening it, listing adapters, its disk cache, and the counters."""

from __future__ import annotations

import functools
import warnings
from collections import Counter

from .. import _native

#: The totals that Python keeps.
counters: Counter[str] = Counter(disk_cache_hits=0, cpu_fallbacks=0)


def stats() -> dict[str, int]:
    """Running totals for the process, and the GPU memory held now as `bytes_allocated`."""
    return {**_native.stats(), **counters}


def adapters() -> list[_native.Adapter]:
    """Every GPU that can be used, best first. The one in use has `selected` set."""
    return _native.adapters()


@functools.cache
def open_device() -> _native.Adapter:
    adapter = _native.open_adapter()
    if adapter["software"]:
        warnings.warn(
            f"torch-webgpu is running on a software adapter, {adapter['name']}: results are right, "
            "but slow. Fix: install your GPU's driver, then check with `python -m torch_webgpu`.",
            stacklevel=2,
        )
    return adapter


class DiskCache:
    """The cache folder, in which the runtime also keeps its tuning results."""

    def read(self, name: str) -> bytes | None:
        contents = _native.read_cache(name)
        counters["disk_cache_hits"] += contents is not None
        return contents

    def write(self, name: str, contents: bytes) -> None:
        _native.write_cache(name, contents)
