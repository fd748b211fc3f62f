"""Views and copies. A view alone dispatches nothing, so a copy or some arithmetic follows each."""

import pytest
import torch

from support.helpers import DTYPES, check_exact, compile_whole, each_dtype, layouts, sample, whole


def materialized(views):
    return {name: view.clone(memory_format=torch.contiguous_format) for name, view in views.items()}


@each_dtype(DTYPES)
def test_reshaping(dtype):
    def fn(x):
        views = {
            "view": x.view(15, 7),
            "inferred": x.view(-1, 5, 1),
            "reshape": x.reshape(7, 3, 5),
            "flatten": x.flatten(1),
            "squeeze": x.squeeze(),
            "squeeze a long dimension": x.squeeze(0),
            "squeeze several": x[:1].squeeze((0, 1)),
            "unsqueeze": x.unsqueeze(-1).unsqueeze(0),
        }
        return {name: view * view for name, view in views.items()}

    check_exact(fn, whole(3, 1, 5, 7, dtype=dtype))


@each_dtype(DTYPES)
def test_reordering_and_expanding(dtype):
    def fn(x):
        views = {
            "transpose": x.transpose(0, -1),
            "t": x[0].t(),
            "mT": x.mT,
            "permute": x.permute(1, 2, 0),
            "expand": x[:, :1].expand(2, -1, 4, -1),
            "expand_as": x[0, 0].expand_as(x),
        }
        return materialized(views)

    check_exact(fn, sample(3, 5, 7, dtype=dtype))


@each_dtype(DTYPES)
def test_reshapes_that_no_strides_can_express(dtype):
    def fn(x):
        return {
            "after permute": x.permute(2, 0, 1).reshape(6, 15),
            "after slice": x[:, 1:, ::2].reshape(-1),
            "after expand": x[:, None].expand(3, 2, 5, 6).reshape(6, 30),
            "twice": x.transpose(0, 2).reshape(9, 10).t().reshape(2, 45),
            "then sliced": x.transpose(0, 1).reshape(10, 9)[1::3, 2:].clone(),
        }

    check_exact(fn, sample(3, 5, 6, dtype=dtype))


@each_dtype(DTYPES)
def test_contiguous_and_clone(dtype):
    def fn(inputs):
        return {name: (x.contiguous(), x.clone()) for name, x in inputs.items()}

    check_exact(fn, layouts(9, 7, dtype))


@each_dtype(DTYPES)
def test_slicing(dtype):
    def fn(x):
        views = {
            "range": x[1:4],
            "step": x[:, 1::3],
            "negative": x[..., -5:-1],
            "beyond the end": x[2:100, -100:3],
            "select": x[2, :, -1],
            "element": x[1, 2, 3],
            "new axis": x[None, :, None, 0],
            "no elements": x[3:3],
            "of a slice": x[1:, ::2][::2, 1:],
            "narrow": x.narrow(2, 3, 5),
        }
        return materialized(views)

    check_exact(fn, sample(5, 7, 9, dtype=dtype))


def test_split_chunk_and_unbind():
    def fn(x):
        pieces = [*x.split(4, -1), *x.split([1, 2]), *(x + 1).chunk(2, 1), *x.unbind()]
        return [piece * 2 for piece in pieces]

    check_exact(fn, whole(3, 10))


@each_dtype(DTYPES)
def test_cat(dtype):
    def fn(a, b, c):
        return {
            "rows": torch.cat([a, b]),
            "columns": torch.cat([a, c, a], dim=-1),
            "one": torch.cat([a]),
            "with an empty part": torch.cat([a[:0], b, a[:0]]),
            "strided": torch.cat([a.t(), b.t()[:, ::2]], dim=1),
            "of computed parts": torch.cat([a * a, b + b]) * b[0],
            "stack": torch.stack([a, b[:3]], dim=1),
        }

    check_exact(fn, whole(3, 5, dtype=dtype), whole(4, 5, dtype=dtype), whole(3, 1, dtype=dtype))


def test_cat_promotes():
    check_exact(lambda xs: (torch.cat(xs), torch.cat(xs[2:])), [whole(3, dtype=d) for d in DTYPES])


def test_cat_skips_a_one_dimensional_empty_tensor():
    check_exact(lambda cache, x: torch.cat([cache, x], dim=-2), torch.empty(0), sample(2, 3, 4))


def test_rotate_half():
    def fn(x, cos, sin):
        return x * cos + torch.cat([-x[..., 4:], x[..., :4]], dim=-1) * sin

    check_exact(fn, whole(2, 5, 3, 8).transpose(1, 2), whole(5, 8), whole(5, 8))


@pytest.mark.parametrize("shape", [(64, 128), (67, 131), (3, 1001), (2, 33, 65)], ids=str)
def test_transposed_copies_across_tiles(shape):
    inputs = [sample(*shape, dtype=dtype) for dtype in DTYPES]
    check_exact(lambda inputs: [x.mT.contiguous() for x in inputs], inputs)


def test_views_of_a_result_keep_their_strides():
    def fn(x):
        y = x + 1
        return y.t(), y[1:, ::2], y[2], y[:, :1].expand(4, 3), (x * 2).t()[1:]

    check_exact(fn, whole(4, 6))


def test_outputs_alias_as_in_eager():
    def fn(x):
        y = x + 1
        return x[1:], x.clone(), y, y.t(), x + 1

    x = torch.zeros(3, 3)
    view, clone, result, transposed, twin = compile_whole(fn)(x)
    x.fill_(5)
    result.fill_(7)
    assert [t.unique().tolist() for t in (view, clone, transposed, twin)] == [[5], [0], [7], [1]]
