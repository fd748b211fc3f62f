"""`flex_attention` against attention that is written out in float64."""

import math

import pytest
import torch
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    create_block_mask,
    create_mask,
    flex_attention,
)

import torch_webgpu
from support.dtypes import skip_unless_computed
from support.helpers import compile_whole, counted, each_dtype, mismatch
from support.on_device import DEVICE

pytestmark = pytest.mark.sweep(0)


def causal(b, h, i, j):
    return i >= j


def written_out(q, k, v, score_mod, mask):
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    places = torch.meshgrid(*map(torch.arange, scores.shape), indexing="ij")
    logits = (score_mod(scores, *places) if score_mod else scores).masked_fill(~mask, -math.inf)
    is_empty = ~mask.any(-1, keepdim=True)
    weights = logits.masked_fill(is_empty, 0).softmax(-1) * ~is_empty
    return weights @ v, logits.masked_fill(is_empty, 0).logsumexp(-1) + (~is_empty[..., 0]).log()


def compare(shapes, dtype=torch.float32, make_mod=None, mask_mod=None, blocks=None, dynamic=False):
    """Results and gradients. The tensors after the first three are those that `make_mod` takes."""
    skip_unless_computed(dtype)
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    sizes = (*shapes[0][:3], shapes[1][2])
    mask = create_mask(mask_mod or (lambda b, h, i, j: i >= 0), *sizes, device="cpu")
    if blocks is not None:
        blocks, mask = blocks[0].to(DEVICE), mask & blocks[1]
    elif mask_mod:
        blocks = create_block_mask(mask_mod, *sizes, device="cpu", BLOCK_SIZE=16).to(DEVICE)

    def ours(q, k, v, *captured):
        score_mod, aux = make_mod and make_mod(*captured), AuxRequest(lse=True)
        result, aux = flex_attention(q, k, v, score_mod, blocks, enable_gqa=True, return_aux=aux)
        return result, aux.lse

    def theirs(q, k, v, *captured):
        return written_out(q, k, v, make_mod and make_mod(*captured), mask)

    def run(function, leaves):
        result, lse = function(*(each.requires_grad_() for each in leaves))
        loss = result.sin().sum() + lse.nan_to_num(neginf=0).sum()
        return [each.detach().cpu() for each in (result, lse, *torch.autograd.grad(loss, leaves))]

    actual = run(compile_whole(ours, dynamic=dynamic), [each.to(DEVICE) for each in inputs])
    expected = run(theirs, [each.double() for each in inputs])
    for got, wanted in zip(actual, expected, strict=True):
        rounding = 2 * torch.finfo(dtype).eps
        problem = mismatch(got, wanted, terms=sizes[2] * sizes[3], absolute=rounding)
        assert not problem, problem


def soft_cap():
    return lambda score, b, h, i, j: 3 * torch.tanh(score / 3) - 0.1 * (h + 1) * (i - j).abs()


@each_dtype([torch.float32, torch.float16, torch.float64])
def test_a_score_mod_under_a_causal_mask(dtype):
    compare([(2, 2, 40, 16)] * 3, dtype, soft_cap, causal)


def test_shared_heads_and_batches_and_another_depth_of_values():
    def window(b, h, i, j):
        return (j < 3) & (i > 5) | ((i - j).abs() < 4 + 9 * h) & (i > 20)

    compare([(2, 4, 37, 8), (1, 2, 70, 8), (1, 2, 70, 12)], mask_mod=window)


def test_dynamic_lengths():
    compare([(2, 4, 21, 8), *[(2, 2, 35, 8)] * 2], make_mod=soft_cap, mask_mod=causal, dynamic=True)


def test_the_gradients_of_captured_tensors():
    def biased(table, gain):
        return lambda score, b, h, i, j: score * gain + table[h, i - j]

    compare([*[(1, 2, 9, 8)] * 3, (2, 20), ()], make_mod=biased)


def test_only_the_listed_blocks_count():
    """There are more blocks than a word has bits."""
    listed = torch.rand(1, 1, 3, 40) < 0.3
    numbers = listed.int().argsort(descending=True, stable=True).int()
    blocks = BlockMask.from_kv_blocks(listed.sum(-1).int(), numbers, BLOCK_SIZE=4)
    dense = listed.repeat_interleave(4, 2).repeat_interleave(4, 3)
    compare([(1, 2, 12, 8), *[(1, 1, 160, 8)] * 2], blocks=(blocks, dense))


def test_cpu_tensors_with_a_mask_that_reads_a_tensor():
    documents = torch.arange(50) // 20

    def same_document(b, h, i, j):
        return documents[i] == documents[j]

    q, k, v = torch.randn(3, 1, 2, 50, 8)
    blocks = create_block_mask(same_document, None, None, 50, 50, device="cpu", BLOCK_SIZE=16)
    attend = compile_whole(lambda *each: flex_attention(*each, soft_cap(), blocks))
    with counted() as rise:
        result = attend(q, k, v)
    mask = documents[:, None] == documents
    expected = written_out(q.double(), k.double(), v.double(), soft_cap(), mask)[0]
    assert not mismatch(result, expected, terms=50 * 8) and rise["dispatches"] > 0


def attend(q, k, v, aux=None):
    return flex_attention(q, k, v, soft_cap(), return_aux=aux)


@pytest.mark.slice
def test_it_is_one_kernel():
    q, k, v = (torch.randn(1, 2, 20, 8) for _ in range(3))
    expected = written_out(q, k, v, soft_cap(), torch.ones(20, 20) > 0)[0]
    assert not mismatch(compile_whole(attend)(q, k, v), expected, terms=20 * 8)
    assert torch_webgpu.compiler.log.last_log["kernels"] == 1


def test_the_largest_scores():
    q, k, v = (torch.randn(1, 2, 20, 8) for _ in range(3))
    request = AuxRequest(max_scores=True)
    _, aux = compile_whole(attend)(*(each.to(DEVICE) for each in (q, k, v)), request)
    places = torch.meshgrid(*map(torch.arange, (1, 2, 20, 20)), indexing="ij")
    largest = soft_cap()(q.double() @ k.double().mT / math.sqrt(8), *places).amax(-1)
    assert not mismatch(aux.max_scores.cpu(), largest, terms=8)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_without_compiling():
    q, k, v = (torch.randn(1, 2, 20, 8) for _ in range(3))
    blocks = create_block_mask(causal, None, None, 20, 20, device=DEVICE)
    result = flex_attention(*(each.to(DEVICE) for each in (q, k, v)), soft_cap(), blocks)
    expected = written_out(q, k, v, soft_cap(), torch.ones(20, 20).tril() > 0)[0]
    assert not mismatch(result.cpu(), expected, terms=20 * 8)


def test_a_score_mod_that_reduces_is_refused():
    q, table = torch.randn(1, 1, 4, 8), torch.randn(4, 3)

    def similar(score, b, h, i, j):
        return score + (table[i] * table[j]).sum()

    with pytest.raises(Exception, match=r"reduces or scatters(.|\n)*Fix:"):
        compile_whole(lambda q: flex_attention(q, q, q, similar))(q)


class Windowed(torch.nn.Module):
    """Its `score_mod` reads a weight, and its mask is made for each length or only once."""

    def __init__(self, blocks):
        super().__init__()
        self.slopes, self.blocks = torch.nn.Parameter(torch.randn(4) / 8), blocks

    def biased(self, score, b, h, i, j):
        return score + self.slopes[h] * (i - j)

    def forward(self, q, k):
        length = q.shape[2]
        blocks = self.blocks or create_block_mask(causal, None, None, length, length, q.device)
        return flex_attention(q, k, k, lambda *at: self.biased(*at), blocks, enable_gqa=True)


@pytest.mark.parametrize("place", ["cpu", DEVICE])
@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_it_is_exported(place, is_dynamic, tmp_path):
    def inputs(length, device):
        return tuple(torch.randn(2, heads, length, 8).to(device) for heads in (4, 2))

    blocks = None if is_dynamic else create_block_mask(causal, None, None, 20, 20, place, 16)
    model, path = Windowed(blocks).to(place), tmp_path / "model.webgpu"
    shapes = [{2: torch.export.Dim("length", min=2, max=100)}] * 2 if is_dynamic else None
    torch_webgpu.export(model, inputs(20, place), path, shapes)
    length = 27 if is_dynamic else 20
    q, k = inputs(length, "cpu")
    mask = torch.ones(length, length).tril() > 0
    expected = written_out(q.double(), k.double(), k.double(), model.cpu().biased, mask)[0]
    assert not mismatch(torch_webgpu.load(path)(q, k), expected.detach(), terms=length * 8)
