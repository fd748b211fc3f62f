"""Reads and writes at positions that the data decides, and slice assignment."""

import pytest
import torch
import torch.nn.functional as F

from support.helpers import (
    DTYPES,
    INTEGERS,
    check_call,
    check_exact,
    compile_whole,
    each_dtype,
    layouts,
    sample,
    whole,
    wide_integers,
)


@each_dtype(DTYPES)
def test_advanced_indexing(dtype):
    def fn(x, i, j):
        return {
            "first": x[i],
            "last": x[..., j],
            "adjacent": x[:, i, j],
            "separated": x[i, :, j],
            "with a slice": x[1:, i, ::2],
            "with an integer": x[2, j],
            "list": x[[0, 4, 4]],
            "no elements": x[j[:0]],
        }

    check_exact(
        fn, sample(5, 6, 7, dtype=dtype), torch.randint(-5, 5, (2, 1)), torch.tensor([5, -6, 0])
    )


@each_dtype(DTYPES)
def test_index_select_and_gather(dtype):
    def fn(x, index, grid):
        return {
            "rows": x.index_select(0, index),
            "columns": x.index_select(-1, index),
            "0-d index": x.index_select(1, index[0]),
            "int32 index": x.index_select(1, index.int()),
            "gather rows": x.gather(0, grid),
            "gather columns": x.gather(1, grid),
        }

    check_exact(fn, sample(5, 7, dtype=dtype), torch.randint(5, (9,)), torch.randint(5, (4, 3)))


@each_dtype(DTYPES)
def test_strided_tables_and_indices(dtype):
    def fn(tables, index):
        # Eager orders this result like the index, but PyTorch traces it as contiguous.
        return {name: table[index].flatten() for name, table in tables.items()}

    check_exact(fn, layouts(6, 5, dtype), torch.randint(6, (7, 5))[1::2].t())


@each_dtype(INTEGERS, "index_dtype")
@each_dtype(DTYPES)
def test_embedding(dtype, index_dtype):
    def fn(ids, table):
        return {
            "batch": F.embedding(ids, table),
            "padding_idx": F.embedding(ids[0], table, padding_idx=0),
            "0-d": F.embedding(ids[0, 0], table),
            "no elements": F.embedding(ids[:0], table),
        }

    check_exact(fn, torch.randint(11, (3, 9), dtype=index_dtype), sample(11, 13, dtype=dtype))


def test_computed_indices_and_tables():
    def fn(x, ids, positions):
        return {
            "sum of embeddings": F.embedding(ids, x) + F.embedding(torch.arange(4), positions),
            "computed table": (x * 2)[ids + 1],
            "index of an index": x[ids[0][ids[1] // 3]],
            "by argmax": x[torch.arange(10), x.argmax(1)],
            "reduced": x[ids].sum(1),
        }

    check_exact(fn, whole(10, 6), torch.randint(9, (2, 4)), whole(4, 6))


def test_gathered_int64_keeps_every_bit():
    check_exact(lambda x, index: x[index], wide_integers(60), torch.randperm(100))


@each_dtype(DTYPES)
def test_slice_assignment(dtype):
    def fn(x, row):
        y = x.clone()
        y[1] = row
        y[2:, 1::2] = row[:3]
        y[0, -1] = 1
        x[:, 3] = row[:5]
        x.t()[5:, 1:4] = 0
        return y

    check_exact(fn, sample(5, 7, dtype=dtype), sample(7, dtype=dtype))


@each_dtype(DTYPES)
def test_index_put(dtype):
    def fn(x, rows, columns, values):
        results = {name: x.clone() for name in ("rows", "columns", "pairs", "scalar")}
        results["rows"][rows] = values
        results["columns"][:, columns] = values[0, :3]
        results["pairs"][rows, columns] = values[:, 0]
        results["scalar"][rows[:, None], columns] = 1
        return results | {"functional": x.index_put((rows,), values[0])}

    rows, columns = torch.tensor([4, -5, 2]), torch.tensor([1, -1, 2])
    check_exact(fn, sample(5, 7, dtype=dtype), rows, columns, sample(3, 7, dtype=dtype))


@each_dtype(DTYPES)
def test_cache_update_in_place(dtype):
    def fn(keys, values, position, new):
        keys[:, :, position] = new
        values.index_copy_(2, position, new)
        return keys * values

    keys, values = sample(2, 3, 9, 5, dtype=dtype), whole(2, 3, 9, 5, dtype=dtype)
    check_exact(fn, keys, values, torch.tensor([7, 2]), whole(2, 3, 2, 5, dtype=dtype))


@each_dtype([torch.float16, torch.bool])
def test_neighbours_in_one_word_are_written_independently(dtype):
    def fn(x, index, values):
        x[index] = values

    index = torch.randperm(5001)[:4000]
    check_exact(fn, sample(5001, dtype=dtype), index, sample(4000, dtype=dtype))


def test_assignment_under_a_mask():
    def fn(x):
        y = x + 1
        y[x < 0] = 9
        return y

    check_exact(fn, whole(5, 7))


def test_a_write_does_not_disturb_earlier_reads():
    def fn(x, order):
        before = x * 2
        x[order] = x + 1
        x[1:] = x[:-1].clone()
        return before, x * 3

    check_exact(fn, whole(1001, bound=500), torch.randperm(1001))


OUT_OF_RANGE = {
    "index": (lambda x, i: x[i], [5, -6]),
    "index of a column": (lambda x, i: x[:, i], [7, -8]),
    "index_select": (lambda x, i: x.index_select(0, i), [5, -1]),
    "gather": (lambda x, i: x.gather(1, i[None]), [7, -1]),
    "embedding": (lambda x, i: F.embedding(i, x), [5, -1]),
    "embedding, reduced": (lambda x, i: F.embedding(i, x).sum(), [5, -1]),
    "index_put": (lambda x, i: x.index_put((i,), x[0]), [5, -6]),
}


@pytest.mark.parametrize(("fn", "nearest"), OUT_OF_RANGE.values(), ids=OUT_OF_RANGE)
def test_an_index_out_of_range_raises(fn, nearest):
    compiled, x = compile_whole(fn), whole(5, 7)
    # 2**32 + 1 would pass for 1 if only its low word were read.
    for bad in [*nearest, 2**31, 2**32 + 1, -(2**63)]:
        with torch.no_grad(), pytest.raises(IndexError):
            compiled(x, torch.tensor([0, bad, 2]))
    check_call(compiled, fn, x, torch.tensor([0, 4, 2]), ulps=0)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, ids: x.index_add(0, ids, x[:1]),
        lambda x, ids: x.index_copy(0, ids, x[:1]),
        lambda x, ids: x.masked_scatter(x > 0, x[:1]),
    ],
)
def test_writes_that_eager_refuses(fn):
    with pytest.raises(IndexError, match="Fix:"):
        torch.compile(fn, backend="webgpu", fullgraph=True)(torch.ones(3), torch.tensor([-1]))


SELECTS = {
    "select": lambda x, at: x.select(0, at) + 1,
    "select_scatter": lambda x, at: x.select_scatter(x[0] * 2, 0, at),
    "write through select": lambda x, at: (y := x + 1, y.select(0, at).zero_())[0],
}


@pytest.mark.parametrize("position", [3, -4])
@pytest.mark.parametrize("fn", SELECTS.values(), ids=SELECTS)
def test_a_position_that_a_smaller_tensor_lacks_raises(fn, position):
    def at_position(x):
        return fn(x, position)

    compiled = compile_whole(at_position, dynamic=True)
    check_call(compiled, at_position, whole(7, 5), ulps=0)
    with pytest.raises((IndexError, RuntimeError), match=r"out of range|invalid storage offset"):
        compiled(whole(3, 5))


@pytest.mark.parametrize("fn", SELECTS.values(), ids=SELECTS)
def test_a_position_read_from_a_tensor_is_checked(fn):
    def at_item(x, at):
        return fn(x, at.sum().item())

    compiled, x = compile_whole(at_item), whole(3, 5)
    for good in 2, -3:
        check_call(compiled, at_item, x, torch.tensor([good, 0]), ulps=0)
    for bad in 3, -4:
        with pytest.raises(IndexError, match="Fix:"):
            compiled(x, torch.tensor([bad, 0]))
