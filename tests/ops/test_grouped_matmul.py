"""The grouped matmul of a mixture of experts, whose groups' sizes stay on the GPU."""

import pytest
import torch

import torch_webgpu
from support.decoders import tiny_decoder
from support.helpers import check, check_call, compile_whole


def whole_numbers(*shape):
    """Their products are exact in bfloat16, which is the one dtype that PyTorch traces."""
    return torch.randint(-2, 3, shape).bfloat16()


def ends(*counts):
    return torch.tensor(counts).cumsum(0).int()


def grouped(left, right, offs):
    return torch._grouped_mm(left, right, offs=offs)


@pytest.mark.parametrize(
    "counts", [(0, 17, 0, 16, 1, 40, 0), (1, 0, 0, 2), (70, 0), (0, 300), (5,)], ids=str
)
def test_each_row_meets_its_own_expert(counts):
    weights = whole_numbers(len(counts), 24, 16).transpose(1, 2)
    weights[torch.tensor(counts) == 0] = torch.nan
    check(grouped, whole_numbers(sum(counts), 16), weights, ends(*counts), ulps=0)


@pytest.mark.slow
def test_one_program_serves_any_groups():
    compiled, weights = compile_whole(grouped, dynamic=True), whole_numbers(3, 16, 8)
    for counts in [(20, 3, 7), (0, 0, 30), (1, 1, 0), (48, 16, 33)]:
        check_call(
            compiled, grouped, whole_numbers(sum(counts), 16), weights, ends(*counts), ulps=0
        )


@pytest.mark.slow
def test_the_other_forms():
    offs = ends(8, 0, 24)
    check(grouped, whole_numbers(3, 8, 16), whole_numbers(32, 16).t(), offs, ulps=0)
    check(grouped, whole_numbers(8, 32), whole_numbers(32, 16), offs, ulps=0)
    check(grouped, whole_numbers(3, 8, 16), whole_numbers(3, 16, 8), None, ulps=0)


@pytest.mark.slow
def test_a_mixture_of_experts_is_exported(tmp_path):
    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = tiny_decoder("mixtral", 1)

        def forward(self, tokens):
            return self.model(tokens, use_cache=False).logits

    model, tokens = Logits().eval(), torch.randint(64, (2, 9))
    torch_webgpu.export(model, (tokens,), tmp_path / "model.safetensors")
    other = torch.randint(64, (2, 9))
    actual = torch_webgpu.load(tmp_path / "model.safetensors")(other)
    torch.testing.assert_close(actual, model(other), rtol=1e-4, atol=1e-4)
