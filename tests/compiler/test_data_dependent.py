"""Graphs that read their own data: sizes that depend on it, assertions and control flow."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support.helpers import (
    BOOKKEEPING_BYTES,
    assert_close,
    check_call,
    compile_whole,
    counted,
    whole,
)


def put(x, mask, values):
    y = x.clone()
    y[mask] = values
    return y


SIZED_BY_DATA = {
    "nonzero": lambda x: (x > 0).nonzero(),
    "nonzero, then work": lambda x: x.relu().nonzero()[1:].t() * 2,
    "where": lambda x: torch.where(x > 0),
    "masked_select": lambda x: x.masked_select(x[0] > 0),
    "a mask": lambda x: (y := x[x > 0], y.sum(), y.cumsum(0), torch.cat([y, x[0]])),
    "a mask of rows": lambda x: (y := x[x[:, 0] > 0], y @ x.t(), y.t() @ y),
    "a mask of columns": lambda x: x[:, x[0] > 0].sum(1),
    "two masks in turn": lambda x: (y := x[x > 0])[y > 1] + 1,
    "writing through a mask": lambda x: put(x, x > 0, x[x > 0] * 2),
    "writing a row through a mask": lambda x: put(x, x[:, 0] > 0, x[1] + 1),
    "repeat_interleave": lambda x: x.repeat_interleave(x[:, 0].relu().long(), dim=0),
    "bincount": lambda x: x.flatten().relu().long().bincount(minlength=2),
    "unique": lambda x: x.unique(return_inverse=True, return_counts=True),
    "unique_consecutive": lambda x: x.unique_consecutive(return_counts=True),
    "item as a size": lambda x: torch.arange((x > 0).sum().item()) * 2,
    "item as a value": lambda x: x * x.sum().item() + (x > 0).sum().item(),
    "a bool item": lambda x: x * (x.max() > 0).item(),
    "tolist": lambda x: [torch.ones(n) for n in (x > 0).sum(1)[:3].tolist()],
}


def patterns(rows, columns):
    """With some hits, with none, with one, and with nothing else."""
    one = -torch.ones(rows, columns)
    one[0, 0] = 2
    return [whole(rows, columns), -torch.ones(rows, columns), one, whole(rows, columns).abs() + 1]


@pytest.mark.parametrize("fn", SIZED_BY_DATA.values(), ids=SIZED_BY_DATA)
def test_sizes_that_depend_on_the_data(fn):
    compiled = compile_whole(fn)
    for x in patterns(5, 7):
        check_call(compiled, fn, x, ulps=0)


@pytest.mark.parametrize("name", ["nonzero", "a mask of rows", "writing through a mask"])
def test_with_dynamic_shapes_too(name):
    fn = SIZED_BY_DATA[name]
    compiled = compile_whole(fn, dynamic=True)
    for x in [*patterns(5, 7)[:2], whole(40, 33)]:
        check_call(compiled, fn, x, ulps=0)


def test_bounds_that_were_read_wrap_and_clamp_as_in_eager():
    def fn(x, bounds):
        start, end, row = (bounds + 0).tolist()
        return x[start:end] * 2, x[:, start::2].sum(1), x.select(0, row) + 1, (x + 1)[start:]

    compiled = compile_whole(fn)
    for bounds in [(1, 4, 2), (-3, -1, -1), (4, 2, 0), (-99, 99, -5), (99, 3, 4)]:
        check_call(compiled, fn, whole(5, 7), torch.tensor(bounds), ulps=0)
    with pytest.raises((IndexError, RuntimeError), match=r"out of range|assertion failed"):
        compiled(whole(5, 7), torch.tensor([0, 1, 5]))


def test_a_mask_among_other_indices():
    def fn(x, mask, ids):
        return x[mask, :, ids], x[:, ids, mask], x[mask, :, 1]

    mask = torch.tensor([True, False, True, True])
    check_call(compile_whole(fn), fn, whole(4, 5, 4), mask, torch.tensor([1]), ulps=0)


def test_only_the_count_and_the_result_come_down():
    def fn(x):
        y = x @ x
        return y[y[:, 0] > 0].sum()

    rise = check_call(compile_whole(fn), fn, whole(64, 64), ulps=0)
    assert rise["bytes_downloaded"] <= BOOKKEEPING_BYTES


def test_values_that_do_not_fit_their_mask_raise():
    compiled, x = compile_whole(put), whole(4)
    check_call(compiled, put, x, torch.tensor([True, False, True, False]), whole(2))
    for mask in ([True, False, False, False], [True, True, True, False]):
        with pytest.raises(RuntimeError, match=r"(?s)where 2 is needed.*Fix:"):
            compiled(x, torch.tensor(mask), whole(2))


def test_one_value_from_a_mask_is_broadcast():
    def fn(x, into, out_of):
        return put(x, into, x[out_of])

    compiled, x, places = compile_whole(fn), torch.arange(10.0).view(5, 2), torch.arange(5)
    for into, out_of in ((3, 1), (3, 3), (0, 1), (1, 1)):
        check_call(compiled, fn, x, places >= 5 - into, places < out_of, ulps=0)
    with pytest.raises(RuntimeError, match="Fix:"):
        compiled(x, places < 3, places < 2)


def test_a_mask_with_one_hit_is_broadcast_to_the_other_indices():
    def fn(x, rows, columns, ids):
        return put(x, (rows, ids), x[0, :3]), put(x, (rows, columns), -1)

    compiled, x, places = compile_whole(fn), torch.arange(25.0).view(5, 5), torch.arange(5)
    for rows, columns in ((1, 3), (3, 1), (3, 3), (1, 1), (1, 0)):
        masks = places >= 5 - rows, places < columns
        check_call(compiled, fn, x, *masks, torch.tensor([4, 0, 2]), ulps=0)


def test_the_counts_of_unique_are_integers_in_the_graph_too():
    def fn(x):
        _, inverse, counts = x.unique(return_inverse=True, return_counts=True)
        return counts * 2, counts[inverse], x.unique_consecutive(dim=-1).flatten()

    check_call(compile_whole(fn), fn, torch.tensor([[0.5, 0.5, 2], [1, 1, 0.5]]), ulps=0)


def test_a_mask_with_no_hits_looks_nothing_up():
    def fn(x, table, labels):
        known = labels >= 0
        return x.index_put((known.nonzero()[:, 0],), table[labels[known]])

    compiled = compile_whole(fn)
    for labels in ([-100, 1, -100], [-100, -100, -100]):
        check_call(compiled, fn, whole(3), whole(2), torch.tensor(labels), ulps=0)


def test_negative_repeats_raise():
    with pytest.raises(RuntimeError, match="negative"):
        compile_whole(torch.repeat_interleave)(torch.tensor([2, -1, 3]))


def test_a_check_on_a_read_value():
    def fn(x):
        count = x.sum().item()
        torch._check(count >= 2)
        return x.new_ones(count)

    compiled = compile_whole(fn)
    check_call(compiled, fn, torch.tensor([1, 2]))
    with pytest.raises(RuntimeError, match=">= 2"):
        compiled(torch.tensor([1, 0]))


def test_an_assertion_on_a_tensor_does_not_cut_the_graph():
    def fn(x):
        torch._assert_async((x >= 0).all(), "no negatives")
        return F.one_hot(x, 4)

    compiled = compile_whole(fn)
    assert check_call(compiled, fn, torch.tensor([0, 3, 1]))["submits"] == 1
    with pytest.raises(RuntimeError, match="no negatives"):
        compiled(torch.tensor([0, -3, 1]))


def test_views_and_updates_across_a_cut():
    def fn(x):
        y = x * 2
        count = (y > 0).sum().item()
        x.add_(count)
        return y, y.t()[1:], x[0]

    x = whole(3, 4)
    check_call(compile_whole(fn), fn, x, ulps=0)
    y, part, row = compile_whole(fn)(x)
    assert part.untyped_storage().data_ptr() == y.untyped_storage().data_ptr()
    assert row.data_ptr() == x.data_ptr()


def test_gradients_through_a_mask():
    def fn(x):
        y = x.sin()
        return y[y[:, 0] > 0].exp().sum() + x.masked_select(x > 1).square().sum()

    compiled = compile_whole(fn)
    for x in patterns(5, 7):
        x.requires_grad_()
        assert_close(*(torch.autograd.grad(f(x), x)[0] for f in (compiled, fn)), terms=8)


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(64, 64)

    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: self.linear(x), lambda x: x * 2, (x + 0,)) + 1


def test_cond():
    model = Branches()
    compiled = compile_whole(model)
    for sign in (1, -1, 1):
        x = sign * torch.rand(2, 64)
        with torch.no_grad(), counted() as rise:
            actual = compiled(x)
        assert_close(actual, (model.linear(x) if sign > 0 else x * 2).detach() + 1, terms=64)
        assert (rise["cpu_fallbacks"], rise["dispatches"] >= 3) == (0, True)
    assert rise["bytes_uploaded"] < model.linear.weight.nbytes


def test_while_loop():
    def fn(x):
        start = (torch.zeros((), dtype=torch.int64), x)
        return torch.while_loop(lambda n, x: x.sum() < 99, lambda n, x: (n + 1, x * 2), start)

    compiled = compile_whole(fn)
    for value, rounds in [(1.0, 5), (50.0, 0)]:
        count, result = compiled(torch.full((4,), value))
        assert (count.item(), result.tolist()) == (rounds, [value * 2**rounds] * 4)
