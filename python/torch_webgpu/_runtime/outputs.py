"""Fresh CPU tensors for results. `load` uses this too, so it imports nothing of Dynamo."""

from collections.abc import Sequence

import torch


def new_on_host(
    shape: Sequence[int], strides: Sequence[int] | None, dtype: torch.dtype
) -> torch.Tensor:
    """In row-major order if `strides` is `None`."""
    try:
        if strides is None:
            return torch.empty(shape, dtype=dtype, device="cpu")
        return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    except RuntimeError as error:
        message = f"An output of shape {shape} does not fit in host memory."
        raise MemoryError(f"{message} Fix: use a smaller batch.") from error
