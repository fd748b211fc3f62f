"""Checks whether attention that is spelled by hand becomes the fused op, and keeps its answer."""

import contextlib
from unittest import mock

import torch

from support.helpers import compile_whole, mismatch
from torch_webgpu.compiler import webgpu_compiler

FORWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
QUERIES, KEYS, WIDTH = 5, 7, 4


@contextlib.contextmanager
def lowered_ops():
    """Yields a list that gathers the target of every ATen node which is compiled."""
    targets, compile_for_gpu = [], webgpu_compiler.compile_for_gpu

    def spy(graph, **options):
        targets.extend(node.target for node in graph.module.graph.nodes)
        return compile_for_gpu(graph, **options)

    with mock.patch.object(webgpu_compiler, "compile_for_gpu", spy):
        yield targets


def qkv(*batch, dtype=torch.float32, learns=False):
    shapes = [(*(batch or (2, 3)), length, WIDTH) for length in (QUERIES, KEYS, KEYS)]
    return [torch.randn(shape, dtype=dtype, requires_grad=learns) for shape in shapes]


def hidden():
    """A mask that hides one key from all queries, and all keys from one query."""
    mask = torch.ones(2, 1, QUERIES, KEYS, dtype=torch.bool).triu(2)
    mask[1, 0, 3] = True
    return mask


def values_and_gradients(fn, args, device):
    copies = [a.detach().to(device, copy=True).requires_grad_(a.requires_grad) for a in args]
    result = fn(*copies)
    if not result.requires_grad:
        return [result.cpu()]
    seed = torch.randn(result.shape, generator=torch.Generator().manual_seed(0))
    learning = [each for each in copies if each.requires_grad]
    gradients = torch.autograd.grad(result, learning, seed.to(device, result.dtype))
    return [each.detach().cpu() for each in (result, *gradients)]


def check_attention(fn, *args, fused=1, device="cpu", **options):
    """`fused` is how many fused ops the graph must hold, forward and again backward."""
    torch.compiler.reset()
    expected = values_and_gradients(fn, args, "cpu")
    with lowered_ops() as targets:
        actual = values_and_gradients(compile_whole(fn, **options), args, device)
    assert targets.count(FORWARD) == fused
    assert targets.count(BACKWARD) == (fused if len(expected) > 1 else 0)
    assert actual[0].stride() == expected[0].stride()
    for got, wanted in zip(actual, expected, strict=True):
        assert got.dtype == wanted.dtype
        # Each value is a sum over keys of weights whose logits are sums over the width.
        problem = mismatch(got, wanted, terms=KEYS * WIDTH)
        assert not problem, problem
