"""Compiling takes work in proportion to a graph's length, whatever its shape."""

import cProfile
import json
import pstats

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from support.helpers import assert_close, check_exact
from torch_webgpu._compiler import api
from torch_webgpu.compiler.lowering import compile_for_gpu


def chain(x, others):
    for _ in others:
        x = x.sin() + 1
    return [x]


def diamonds(x, others):
    for _ in others:
        x = x.abs() + x
    return [x]


def wide_sum(x, others):
    return [sum(x * each for each in others)]


def fan(x, others):
    product = x @ x
    return [(product + each) @ x for each in others]


def views(x, others):
    for _ in others:
        x = x.t().reshape(2, 8).reshape(4, 4)
    return [x + 1]


def writes(x, others):
    for row, each in enumerate(others):
        x = x.select_scatter(x[row % 4] + each[0], 0, row % 4)
    return [x]


def updates(x, others):
    for each in others:
        each.copy_(each + x)
    return []


def stacked(x, others):
    return [torch.stack([each + 1 for each in others])]


def products_of_weights(x, others):
    product = others[0]
    for each in others:
        product = product @ each
    return [x + product]


def forward_and_backward(x, others):
    kept = [x]
    for each in others:
        kept.append((kept[-1] @ each).relu())
    for each in reversed(kept):
        x = (x * each) @ x
    return [x]


def broadcasts(x, others):
    for each in others:
        x = (x @ each) * (x[0] + x[1]) + x
    return [x]


def lowered(shape, length):
    """The Low IR, and how many function calls it took."""
    tensors = [torch.ones(4, 4) for _ in range(length + 1)]
    module = make_fx(lambda x, *others: shape(x, others), api.decompositions())(*tensors)
    with cProfile.Profile() as profile:
        (program,) = api.compile(api.AtenGraph(module, range(1, length + 1)), api.BASELINE).programs
    return json.loads(program.low_ir), pstats.Stats(profile).total_calls


@pytest.mark.no_gpu
@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    "shape",
    [
        *(chain, diamonds, wide_sum, fan, views, writes, updates, stacked),
        *(products_of_weights, forward_and_backward, broadcasts),
    ],
)
def test_work_is_linear(shape):
    short, long = (lowered(shape, length)[1] for length in (80, 240))
    # Work on a kernel grows with it until it is full, which the short graph does less often.
    assert long < 3.6 * short


@pytest.mark.no_gpu
def test_shaders_do_not_grow_with_a_chain():
    """A driver's time grows faster than a shader's length."""

    def longest(program):
        return max(len(kernel["bodies"][0]["values"]) for kernel in program["kernels"])

    assert longest(lowered(chain, 150)[0]) <= longest(lowered(chain, 60)[0])


def test_a_chain_that_is_cut_into_kernels():
    def counted_up(x):
        for _ in range(300):
            x = x + 1
        return x

    check_exact(counted_up, torch.arange(4.0))


def test_long_arithmetic_on_python_numbers():
    """Each step reads the one before twice."""

    def logistic(x, rate):
        for _ in range(400):
            rate = 2.5 * rate * (1 - rate)
        return x * rate

    module = make_fx(lambda x, rate: [logistic(x, rate)], tracing_mode="fake")(
        torch.ones(2), torch.tensor(0.3, dtype=torch.float64)
    )
    for node in list(module.graph.nodes)[:-2]:
        node.meta.pop("original_aten", None)
    x = torch.ones(2)
    compiled = compile_for_gpu(api.AtenGraph(module))[0]
    assert_close(compiled([x, torch.tensor(0.3, dtype=torch.float64)])[0], logistic(x, 0.3))
