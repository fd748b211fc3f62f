"""What the kernels of a training step store, and for how long. None of this needs a GPU."""

import json

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support.without_gpu import compile_without_gpu
from torch_webgpu._compiler.api import Limits

pytestmark = pytest.mark.no_gpu

LIMITS = Limits(16, 2**27)


def program_of(fn, *args, backward=True):
    def under_autocast(*args):
        with torch.autocast("cpu", torch.bfloat16):
            return fn(*args)

    compiled = compile_without_gpu(under_autocast, *args, backward=backward, limits=LIMITS)
    return json.loads(compiled.low_ir)


def temporaries(program, length):
    """The dtype of each one that is so long, by its number."""
    buffers = enumerate(program["buffers"])
    return {n: b["dtype"] for n, b in buffers if b["role"] == "temporary" and b["len"] >= length}


def most_alive(program, length):
    kernels = program["kernels"]
    uses = [
        [n for n, kernel in enumerate(kernels) if buffer in kernel["operands"]]
        for buffer in temporaries(program, length)
    ]
    return max(sum(each[0] <= n <= each[-1] for each in uses) for n in range(len(kernels)))


def bodies(program, family):
    return [b for kernel in program["kernels"] for b in kernel["bodies"] if b["family"] == family]


def test_a_weights_gradient_does_not_keep_its_operand_waiting():
    model = nn.Sequential(*(each for _ in range(5) for each in (nn.Linear(8, 8), nn.ReLU())))
    program = program_of(model, torch.zeros(100, 8))
    assert most_alive(program, 800) == 2
    assert set(temporaries(program, 800).values()) == {"bf16"}


def test_batch_norm_between_convolutions_needs_no_copy_and_no_float32():
    layers = [nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU()]
    model = nn.Sequential(*layers, nn.MaxPool2d(3, 1, 1), nn.Conv2d(8, 8, 3, bias=False))
    x = torch.zeros(2, 8, 24, 24)
    program = program_of(lambda x: model(x).sum(), x)
    assert set(temporaries(program, x.numel()).values()) == {"bf16"}
    # Both of the norm's sums come from one pass.
    assert [each["axes"] for each in bodies(program, "reduce")] == [[8, 2 * 24 * 24]]
    # Those are the gradients of the pooling and of the norm.
    assert sum(each["axes"] == [x.numel()] for each in bodies(program, "map")) == 2


def test_a_gemm_loads_the_gradient_of_a_float32_residual_in_16_bits():
    first, norm = nn.Linear(8, 8), nn.LayerNorm(8)
    program = program_of(lambda x: norm(x + first(x)).sum(1), torch.zeros(100, 8).requires_grad_())
    for kernel in program["kernels"]:
        for body in (each for each in kernel["bodies"] if each["family"] == "gemm"):
            (product,) = (each["contract"] for each in body["values"] if "contract" in each)
            operands = [body["values"][product[side]]["load"][0] for side in "ab"]
            assert {program["buffers"][kernel["operands"][n]]["dtype"] for n in operands} == {
                "bf16"
            }


def test_the_gradient_of_cross_entropy_stores_only_itself():
    logits, labels = torch.zeros(6, 50).requires_grad_(), torch.zeros(6).long()
    assert not temporaries(program_of(F.cross_entropy, logits, labels), logits.numel())


def test_a_mask_that_ignores_the_batch_is_stored_once():
    def fn(q, bias):
        mask = torch.where((torch.arange(12) >= 0).expand(5, 1, 12, 12), bias, -1e9)
        return F.scaled_dot_product_attention(q, q, q, mask)

    inputs = torch.zeros(5, 2, 12, 4).bfloat16(), torch.zeros(2, 12, 12).bfloat16()
    assert not temporaries(program_of(fn, *inputs, backward=False), 2 * 12 * 12 + 1)


def test_backward_finds_the_activations_of_convolutions_with_their_channels_last():
    layers = [nn.Conv2d(8, 8, 3, padding=1, bias=False) for _ in range(2)]
    x = torch.zeros(2, 8, 9, 9)
    program = program_of(nn.Sequential(layers[0], nn.ReLU(), layers[1]), x)
    # Only the gradient that comes in is reordered.
    assert sum(each["axes"] == [x.numel()] for each in bodies(program, "map")) == 1


@pytest.mark.parametrize(("side", "kernels"), [(8, 1), (1024, 2)])
def test_only_a_small_map_takes_a_root_again_at_each_point(side, kernels):
    inputs = torch.empty(4, side, side), torch.zeros(4, 1, 1)
    program = program_of(lambda x, v: x * (v + 1).rsqrt(), *inputs, backward=False)
    assert len(program["kernels"]) == kernels
