"""The float dtypes at full precision, of which an adapter may lack one."""

import functools

import pytest
import torch

from support.helpers import compile_whole


@functools.cache
def _has_float64():
    try:
        compile_whole(lambda x: x * x)(torch.ones(2, dtype=torch.float64))
    except Exception as error:
        if "Fix:" not in str(error):
            raise
        return False
    return True


def skip_unless_computed(dtype):
    if dtype == torch.float64 and not _has_float64():
        pytest.skip("the adapter has no float64")
