"""Maps whose accesses run along different axes, under each tile, on small and odd sizes."""

import functools

import pytest
import torch

from support.helpers import compile_whole, each_dtype, whole
from support.schedules import candidates, check_each, run_with, some

TILES = [{"transpose": {"tile": tile}} for tile in ([32, 32], [32, 64], [64, 32])]


def check_tiles(fn, args, request, dynamic=False):
    exactly = functools.partial(torch.testing.assert_close, expected=fn(*args), rtol=0, atol=0)
    ran = check_each(some(TILES, request), compile_whole(fn, dynamic=dynamic), args, exactly)
    assert all(name.startswith("transpose") for name in ran), ran


@pytest.mark.sweep(1)
@each_dtype([torch.float32, torch.float16, torch.int64, torch.bool])
@pytest.mark.parametrize("shape", [(16, 17), (68, 100), (132, 65)])
def test_a_transposed_copy(shape, dtype, request):
    check_tiles(lambda x: x.t().contiguous(), [whole(*shape, bound=99, dtype=dtype)], request)


@pytest.mark.sweep(1)
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("shape", [(3, 20, 6, 6), (2, 33, 5, 7)])
@pytest.mark.parametrize("to_last", [False, True])
def test_layouts_of_images_meet_in_one_map(to_last, shape, dynamic, request):
    formats = [torch.contiguous_format, torch.channels_last][:: 1 if to_last else -1]

    def fn(x, y, bias):
        result = (x * y + bias[:, None, None]).relu()
        return result, (-result).contiguous(memory_format=formats[1])

    images = [whole(*shape, bound=99).contiguous(memory_format=each) for each in formats]
    check_tiles(fn, [*images, whole(shape[1])], request, dynamic)


@pytest.mark.sweep(0)
def test_a_plan_for_a_range_of_lengths_keeps_its_tiles():
    compiled = compile_whole(lambda x: x.transpose(1, 2).contiguous(), dynamic=True)
    for length in 4101, 4103, 4311, 4104, 4112, 4400:
        x = whole(3, length, 96, bound=999)
        assert torch.equal(compiled(x), x.transpose(1, 2))
        assert run_with(compiled, x)[1][0].startswith("transpose")


@pytest.mark.parametrize(
    ("shape", "order", "is_tiled"),
    [
        ((2048, 1024), (1, 0), True),
        ((8, 64, 56, 56), (0, 2, 3, 1), True),
        ((8, 56, 56, 64), (0, 3, 1, 2), True),
        ((8, 3, 224, 224), (0, 2, 3, 1), False),
        ((8, 512, 12, 64), (0, 2, 1, 3), False),
    ],
)
def test_only_a_real_transpose_is_tiled(shape, order, is_tiled):
    schedules = candidates(lambda x: x.permute(order).contiguous(), [torch.empty(shape)])
    assert any("transpose" in each for each in schedules) == is_tiled
