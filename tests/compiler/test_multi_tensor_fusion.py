"""What a compiled optimizer does to each of its weights shares a few kernels."""

import torch

from support.helpers import check_exact, whole
from support.without_gpu import compile_without_gpu
from torch_webgpu._compiler.api import Limits


def descend(weights, gradients):
    total = torch.stack(torch._foreach_norm(gradients, 1)).sum()
    torch._foreach_sub_(weights, torch._foreach_mul(gradients, total))


def test_large_weights_share_kernels_up_to_the_binding_limit():
    weights, gradients = ([torch.empty(70_000 + n) for n in range(24)] for _ in range(2))
    counts = compile_without_gpu(descend, weights, gradients, limits=Limits(27, 1 << 27)).counts
    # A norm takes three bindings, as a step does. One kernel stacks the norms, and one adds them.
    assert counts["kernels"] == 3 + 1 + 1 + 3


def test_the_shared_kernels_give_eagers_results():
    weights, gradients = ([whole(size) for size in (1, 300, 70_001, 5, 66_000)] for _ in range(2))
    check_exact(descend, weights, gradients)


def test_parts_that_share_words_are_concatenated_in_one_dispatch():
    parts = [whole(size, dtype=torch.int8) for size in (8, 3, 1, 4, 6, 2)]
    assert check_exact(torch.cat, parts)["dispatches"] == 1
