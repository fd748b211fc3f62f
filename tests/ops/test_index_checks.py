"""An index raises just where eager's does, also if the result would not depend on its value."""

import pytest
import torch
import torch.nn.functional as F

from support.helpers import check_call, compile_whole, whole

pytestmark = pytest.mark.slice

READS = {
    "computed": lambda x, ids: (x + 1)[ids],
    "constant": lambda x, ids: torch.ones_like(x)[ids],
    "expanded": lambda x, ids: x[:1].expand_as(x).index_select(0, ids),
    "embedding": lambda x, ids: F.embedding(ids, x * 2),
    "take": lambda x, ids: x[:, 0].take(ids),
    "cross_entropy": lambda x, ids: F.cross_entropy(x.t(), ids, reduction="sum").exp(),
    "ignore_index": lambda x, ids: F.nll_loss(x.t(), ids, ignore_index=-1),
    "multi_margin": lambda x, ids: F.multi_margin_loss(x.t(), ids),
    "bag": lambda x, ids: F.embedding_bag(ids[None], x + 1),
}
WRITES = {
    "put": lambda x, ids: x[:, 0].clone().put(ids, x[0], accumulate=True),
    "index_fill": lambda x, ids: x.index_fill(0, ids, 7),
    "index_fill_": lambda x, ids: x.clone().index_fill_(0, ids, x[0, 0]),
    "index_add": lambda x, ids: x.index_add(0, ids, x.new_ones(2, 2)),
    "unpool": lambda x, ids: torch.ops.aten.max_unpool2d(
        x[0].view(2, 1, 1), ids.flip(0).view(2, 1, 1), [1, x.shape[0]]
    ),
}


def assert_raises_as_eager(function, calls):
    compiled, refusals = compile_whole(function), 0
    for args in calls:
        try:
            function(*args)
        except (IndexError, RuntimeError):
            refusals += 1
            with pytest.raises(IndexError, match="Fix:"):
                compiled(*args)
        else:
            check_call(compiled, function, *args, ulps=32)
    assert 0 < refusals < len(calls)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("name", READS | WRITES)
def test_the_range_is_eagers(name, size):
    x, tried = whole(size, 2), (size - 1, size, -1, -size, -size - 1, 2**32)
    assert_raises_as_eager((READS | WRITES)[name], [(x, torch.tensor([0, i])) for i in tried])


def test_an_input_that_comes_expanded():
    x = whole(1, 2).expand(3, 2)
    assert_raises_as_eager(lambda x, ids: x[ids], [(x, torch.tensor([i])) for i in (2, 3)])


@pytest.mark.parametrize(
    "function", [READS["embedding"], lambda x, ids: x.put(ids, ids.float())], ids=["read", "write"]
)
def test_nothing_is_in_range_of_an_empty_tensor(function):
    with pytest.raises((IndexError, RuntimeError), match="index is out of range"):
        compile_whole(function)(whole(0, 2), torch.tensor([0, 0]))


@pytest.mark.parametrize("has_last", [False, True])
def test_the_offsets_of_bags(has_last):
    def bags(table, ids, offsets):
        return F.embedding_bag(ids, table, offsets, mode="sum", include_last_offset=has_last)

    compiled, args = compile_whole(bags), (whole(3, 2), torch.tensor([0, 1, 2, 1]))
    for offsets in [0, 2, 4], [0, 0, 4], [0, 4, 4]:
        check_call(compiled, bags, *args, torch.tensor(offsets))
    for offsets in [0, 2, 5], [1, 2, 4], [-1, 2, 4], [0, -1, 4], [0, 3, 2], [0, 9, 4]:
        with pytest.raises(IndexError):
            compiled(*args, torch.tensor(offsets))


def test_the_classes_of_one_hot():
    compiled = compile_whole(lambda ids: F.one_hot(ids, num_classes=3))
    check_call(compiled, lambda ids: F.one_hot(ids, 3), torch.tensor([0, 2]))
    for bad in 3, -1:
        with pytest.raises(RuntimeError, match="one_hot"):
            compiled(torch.tensor([0, bad]))
