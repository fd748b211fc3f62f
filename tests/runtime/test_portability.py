"""conftest.py translates every kernel to MSL and HLSL; this shows that it sees them."""

import torch

from support.helpers import check_exact, whole
from torch_webgpu import _native


def test_each_new_kernel_is_translated_once():
    # No other test has a kernel of this size, so its shader is new to the process.
    check_exact(lambda x: torch.relu(x * 12_345).sum(1), whole(3, 1237))
    assert _native.translate_new_shaders() > 0
    assert _native.translate_new_shaders() == 0
