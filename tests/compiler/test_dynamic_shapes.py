"""One graph and one set of pipelines serve every size and every Python scalar."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support.helpers import DTYPES, check_call, compile_whole, each_dtype, sample, whole
from torch_webgpu import webgpu_backend


class Compiled:
    """`fn` compiled, with a count of the graphs that Dynamo handed to the backend."""

    def __init__(self, fn, dynamic=True):
        def backend(gm, example_inputs):
            self.graphs += 1
            return webgpu_backend(gm, example_inputs)

        self.graphs = 0
        self.fn = fn
        self.compiled = torch.compile(fn, backend=backend, fullgraph=True, dynamic=dynamic)

    def check(self, *args, **options):
        return check_call(self.compiled, self.fn, *args, **options)


FAMILIES = {
    "pointwise": lambda x: (x * x[0] + 1).relu(),
    "transposed copy": lambda x: x.t().contiguous(),
    "reductions": lambda x: (x.sum(0), x.mean(1), x.argmax(1), x.max()),
    "norms": lambda x: (x.softmax(1), F.layer_norm(x, x.shape[1:])),
    "cumsum": lambda x: (x.cumsum(0), x.cumsum(1)),
    "matmul": lambda x: ((x @ x.t()).relu(), x @ x[0]),
    "cat": lambda x: (torch.cat([x, x[1:] * 2]), torch.cat([x[:, :1], x], dim=1)),
    "gather": lambda x: x[x[:, 0].abs().long()],
    "reshape after transpose": lambda x: x.t().reshape(-1)[1::2] + 1,
    "slices": lambda x: x[-2:, x.shape[1] // 2 :] + x[-1, -1],
    "creation": lambda x: torch.arange(x.shape[1]) + torch.full((x.shape[0], 1), x.numel()),
    "sizes as values": lambda x: x / x.shape[0] + x.shape[1] ** 0.5,
    "in place": lambda x: x[1:, ::2].mul_(2).sum(),
}


@pytest.mark.parametrize("fn", FAMILIES.values(), ids=FAMILIES)
def test_one_graph_for_all_sizes(fn):
    compiled = Compiled(fn)
    compiled.check(whole(19, 23), terms=23)
    for shape in [(21, 27), (23, 19), (27, 21)]:
        assert compiled.check(whole(*shape), terms=27)["pipelines_compiled"] == 0
    # These may move to other schedules.
    for shape in [(5, 6), (64, 128), (7, 5001), (301, 9)]:
        compiled.check(whole(*shape), terms=max(shape))
    assert compiled.graphs == 1


@each_dtype(DTYPES)
def test_sizes_that_end_inside_a_word_or_a_vector(dtype):
    compiled = Compiled(lambda x, y: (x * y, x[1:].t().contiguous()))
    for rows, columns in [(4, 8), (3, 5), (5, 2), (7, 1023)]:
        compiled.check(whole(rows, columns, dtype=dtype), whole(columns, dtype=dtype), ulps=0)
    assert compiled.graphs == 1


def test_strides_are_dynamic_too():
    compiled = Compiled(lambda x: (x + 1, x.sum(1)))
    for width, offset in [(12, 4), (16, 8), (13, 3), (31, 2)]:
        compiled.check(whole(5, width)[:, offset : offset + 8], ulps=0)
    assert compiled.graphs <= 2


def test_sizes_of_zero_and_one():
    compiled = Compiled(lambda x: (x[2:] * 2, x.sum(0)))
    for rows in (5, 2, 3, 1, 0):
        compiled.check(whole(rows, 7), ulps=0)


def test_automatic_dynamic_shapes_recompile_once():
    model = nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.LayerNorm(24))
    compiled = Compiled(model, dynamic=None)
    rises = [compiled.check(sample(batch, 16), terms=24) for batch in (17, 19, 21, 23, 19)]
    assert compiled.graphs == 2
    assert [rise["pipelines_compiled"] for rise in rises[2:]] == [0, 0, 0]


def test_mark_dynamic():
    compiled = Compiled(lambda x: x.sum(0) * x, dynamic=None)
    x = whole(5, 7)
    torch._dynamo.mark_dynamic(x, 0)
    compiled.check(x)
    compiled.check(whole(300, 7))
    assert compiled.graphs == 1


def test_attention_over_a_growing_cache():
    def step(q, cache):
        keys = torch.cat([cache, q], dim=2)
        return F.scaled_dot_product_attention(q, keys, keys), keys

    compiled = Compiled(step)
    for length in (5, 6, 7, 64, 300):
        compiled.check(sample(2, 3, 1, 8), sample(2, 3, length, 8), terms=length + 8)
    assert compiled.graphs == 1


def test_causal_attention_over_any_length():
    compiled = Compiled(lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True))
    for length in (5, 33, 130):
        compiled.check(sample(2, 3, length, 8), terms=length + 8)
    assert compiled.graphs == 1


def test_images_of_any_size():
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, stride=2, padding=1), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)
    )
    compiled = Compiled(model)
    # Some versions of PyTorch guard on the parity of what is pooled, so these all share it.
    for shape in [(2, 3, 17, 19), (5, 3, 33, 15), (4, 3, 21, 39)]:
        compiled.check(sample(*shape), terms=100)
    assert compiled.graphs == 1


def test_python_ints():
    compiled = Compiled(lambda x, n: (x * n + n, x.float() * n, x > n))
    rises = [compiled.check(whole(5, dtype=torch.int64), n) for n in (7, 2, -9, 2**40 + 1)]
    assert compiled.graphs == 1
    assert [rise["pipelines_compiled"] for rise in rises[1:]] == [0, 0, 0]


def test_a_python_int_as_a_position():
    def fn(cache, new, position):
        cache[position : position + 2] = new
        return cache[: position + 2].sum(0)

    compiled = Compiled(fn)
    for position in (4, 5, 9):
        compiled.check(whole(13, 7), whole(2, 7), position)
    assert compiled.graphs == 1


@each_dtype([torch.float32, torch.float16, torch.int32])
def test_python_floats(dtype):
    compiled = Compiled(lambda x, scale: (x * scale, x / (scale * 2 + 1)))
    rises = [compiled.check(sample(5, dtype=dtype), scale) for scale in (0.7, 1.5, -3.25, 1e-3)]
    assert compiled.graphs == 1
    assert [rise["pipelines_compiled"] for rise in rises[1:]] == [0, 0, 0]


def test_sizes_can_be_returned():
    compiled = Compiled(lambda x: (x + 1, x.shape[0] * 2 + 1))
    for length in (3, 8):
        compiled.check(whole(length))
    assert compiled.graphs == 1


def test_as_strided_stays_inside_its_tensor_at_every_size():
    compiled = compile_whole(lambda x: x.as_strided((6,), (1,)) + 1, dynamic=True)
    assert compiled(torch.arange(16)[:8]).tolist() == [1, 2, 3, 4, 5, 6]
    with pytest.raises(RuntimeError, match="outside its tensor"):
        compiled(torch.arange(16)[:4])
