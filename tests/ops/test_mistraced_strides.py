"""Strides that PyTorch's trace gets wrong: a permuted index, and a broadcast to a higher rank."""

import itertools

import pytest
import torch

from support.helpers import assert_close, check_exact, compile_whole, whole


def permuted(values, order):
    """The same values, laid out in `order`."""
    return torch.empty_permuted(values.shape, order, dtype=values.dtype).copy_(values)


def transposed_ids():
    return torch.randint(4, (3, 2)).t()


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_every_order_of_source_and_index(order, dtype):
    def fn(x, ids, others):
        return [
            result
            for i, j in zip(ids, others, strict=True)
            for result in (x[i], x[:, i], x[1:, ::2, i], x[i, j], x[j, :, i], x[0, i[:, :1]])
        ]

    orders = list(itertools.permutations(range(3)))
    ids = [permuted(torch.randint(4, (2, 3, 2), dtype=dtype), each) for each in orders]
    others = [torch.randint(4, (2, 3)).t() for _ in orders]
    check_exact(fn, permuted(whole(4, 5, 6), order), ids, others)


@pytest.mark.parametrize("dynamic", [False, True])
def test_what_follows_an_index(dynamic):
    def fn(x, ids):
        y, z, copied = x[ids], (x + 1)[ids], (x + 2)[ids]
        z.transpose(0, 1).reshape(-1).add_(1)  # A view in eager.
        copied.reshape(-1).add_(1)  # A copy in eager.
        return y, y[:, 1:], y * 2, y.contiguous(), y.flip(0), y.half(), z, copied, x[y.long().abs()]

    check_exact(fn, whole(4, 5), transposed_ids(), dynamic=dynamic)


def test_an_input_that_takes_the_result_stays_itself():
    target = whole(2, 3, 5)
    result = compile_whole(lambda out, x, ids: out.add_(x[ids]))(
        target, whole(4, 5), transposed_ids()
    )
    assert result is target


def test_gradient():
    def observe(fn):
        y = fn(x, ids)
        return y.detach(), *torch.autograd.grad(y, x, seed)

    x, ids, seed = whole(4, 5).requires_grad_(), transposed_ids(), whole(2, 3, 5)
    pairs = zip(
        observe(compile_whole(lambda x, ids: x[ids])), observe(lambda x, ids: x[ids]), strict=True
    )
    for got, wanted in pairs:
        assert_close(got, wanted, ulps=0)


def test_a_view_that_rests_on_the_traced_strides_still_runs():
    def fn(x, ids):
        y = x[ids]
        return (y if y.is_contiguous() else y.contiguous()).view(-1)

    check_exact(fn, whole(4, 5), transposed_ids())


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_order_of_an_operand_of_higher_rank(dynamic):
    def fn(x, others):
        results = [op(x, y) for y in others for op in (torch.mul, lambda a, b: b - a)]
        return results, [torch.minimum(others[0], each).permute(3, 1, 2, 0) + 1 for each in results]

    column = permuted(whole(1, 1, 1, 4), (1, 2, 0, 3)).as_strided((3, 1, 1, 4), (0, 1, 1, 1))
    orders = list(itertools.permutations(range(4)))
    others = [column, *(permuted(whole(3, 1, 1, 4), order) for order in orders[::3])]
    check_exact(fn, whole(5, 4), others, dynamic=dynamic)


def test_an_index_of_one_dimension_beside_a_dimension_of_one_element():
    def fn(sources, ids):
        return [each for x in sources for each in (x[:, ids], x[:, :, ids])]

    orders = itertools.permutations(range(3))
    sources = [whole(4, 5).t()[None], *(permuted(whole(1, 4, 5), order) for order in orders)]
    check_exact(fn, sources, torch.tensor([3, 0, 1]))
