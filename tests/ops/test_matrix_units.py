"""The cooperative-matrix schedules. They need Mesa 26 or a GPU that has matrix units."""

import os

import pytest
import torch
import torch.nn.functional as F

from support.helpers import INF, NAN, compile_whole, mismatch, sample
from torch_webgpu._profiling import profile


@pytest.fixture(scope="module", autouse=True)
def matrix_units():
    square = halves(16, 16)
    (time,) = profile(compile_whole(torch.mm), square, square, repeats=1, warm_up=0)
    if "cooperative" not in time.schedule:
        assert not os.environ.get("_TORCH_WEBGPU_TENSOR_CORES"), "they were meant to be tested"
        pytest.skip("the adapter has no matrix units")


def on_matrix_units(fn, args, overrides, dynamic=False):
    compiled, results = compile_whole(fn, dynamic=dynamic), []
    times = profile(
        lambda: results.extend(compiled(*args)), repeats=1, warm_up=0, overrides=overrides
    )
    tiled = [t.schedule for t in times if "matmul" in t.schedule or "attention" in t.schedule]
    assert tiled and all(schedule.startswith("cooperative") for schedule in tiled)
    return results


def check_on_matrix_units(fn, args, terms, overrides, dynamic=False):
    wanted = fn(*(each.double() if each.is_floating_point() else each for each in args))
    for got, want in zip(on_matrix_units(fn, args, overrides, dynamic), wanted, strict=True):
        problem = mismatch(got, want, ulps=1, terms=terms)
        assert not problem, problem


def halves(*shape):
    return sample(*shape, dtype=torch.float16)


@pytest.mark.parametrize(
    "sizes", [(128, 128, 192), (132, 136, 72), (131, 67, 45), (5, 5, 2)], ids=str
)
@pytest.mark.parametrize(
    ("subgroups", "block", "depth", "doubled", "segment"),
    [
        ((2, 4), (4, 2), 2, False, 999),
        ((2, 2), (2, 2), 4, True, 32),
        ((2, 2), (1, 1), 4, True, 999),
    ],
)
def test_products_in_every_layout(sizes, subgroups, block, depth, doubled, segment):
    def fn(a, b, transposed_a, transposed_b, bias):
        return torch.addmm(bias, a, b).relu(), transposed_a.t() @ transposed_b.t()

    m, n, k = sizes
    args = [halves(m, k), halves(k, n), halves(k, m), halves(n, k), halves(n)]
    fragments = {"subgroups": subgroups, "block": block, "depth": depth, "doubled": doubled}
    check_on_matrix_units(fn, args, k, {"fragments": fragments, "segment": segment})


def test_a_convolution_and_a_batch():
    def fn(images, weight):
        return F.conv2d(images, weight, padding=1), images @ images.mT

    check_on_matrix_units(fn, [halves(2, 5, 9, 11), halves(7, 5, 3, 3)], 45, None)


def test_a_deep_convolution_of_a_small_image():
    def fn(images, weight):
        return (F.conv2d(images, weight, padding=1),)

    check_on_matrix_units(fn, [halves(1, 61, 5, 7), halves(9, 61, 3, 3)], 549, None)


def test_sums_do_not_overflow_or_lose_small_factors():
    big = torch.tensor([300.0] * 16 + [-300.0] * 16).half().expand(8, 32).contiguous()
    tiny = torch.full((32, 8), 2.0**-24).half()
    check_on_matrix_units(lambda a, b: (a @ a.abs().t(), a.abs() @ b), [big, tiny], 0, None)


def check_attention(args, overrides=None, dynamic=False, **options):
    """Rounding the weights to float16 is one more rounding, of the size of the largest value."""

    def fn(*args):
        return (F.scaled_dot_product_attention(*args, enable_gqa=True, **options),)

    (want,) = fn(*(each.double() if each.is_floating_point() else each for each in args))
    (got,) = on_matrix_units(fn, args, overrides, dynamic)
    largest = float(args[2].nan_to_num(0, 0, 0).abs().max())
    problem = mismatch(got, want, ulps=1, absolute=torch.finfo(torch.float16).eps / 2 * largest)
    assert not problem, problem


@pytest.mark.parametrize(
    ("queries", "keys", "width", "subgroups", "segment", "is_causal"),
    [
        (128, 128, 64, 4, 999, True),
        (37, 150, 21, 2, 999, False),
        (70, 100, 72, 2, 32, True),
        (1, 67, 128, 2, 32, False),
        (2, 3, 1, 1, 999, True),
    ],
)
def test_attention(queries, keys, width, subgroups, segment, is_causal):
    args = [halves(2, 2, queries, width), halves(2, 1, keys, width), halves(2, 1, keys, width)]
    overrides = {"bands": {"subgroups": subgroups, "keys": 2}, "segment": segment}
    check_attention(args, overrides, is_causal=is_causal)


def test_attention_whose_logits_keep_growing_or_falling():
    ramp = torch.linspace(-6, 6, 200).view(1, 1, -1, 1)
    queries = torch.linspace(-2, 2, 40).view(1, 1, -1, 1) + halves(1, 1, 40, 16) / 8
    keys = ramp + halves(1, 1, 200, 16) / 8
    check_attention([queries.half(), keys.half(), halves(1, 1, 200, 16)])


def test_attention_with_masked_rows_and_special_values():
    mask = halves(1, 1, 9, 80)
    mask[..., 0, :] = mask[..., 1, :70] = mask[..., 2, 5:] = -INF
    mask[..., 3, :50] = torch.finfo(torch.float16).min
    mask[..., 4, 60], mask[..., 5, 60] = NAN, INF
    args = [halves(1, 2, 9, 16), halves(1, 2, 80, 16), halves(1, 2, 80, 16), mask]
    check_attention(args, {"bands": {"subgroups": 2, "keys": 1}})


def test_attention_with_dynamic_lengths_and_transposed_keys():
    args = [halves(2, 3, 19, 16), halves(2, 3, 45, 16), halves(2, 45, 3, 16).transpose(1, 2)]
    for each in args:
        torch._dynamo.mark_dynamic(each, 2)
    check_attention(args, dynamic=None, is_causal=True)
