"""Matrix products. Whole numbers make every order of summation give the same answer."""

import pytest
import torch
import torch.nn.functional as F

from support.helpers import (
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    NUMBERS,
    check,
    check_exact,
    each_dtype,
    layouts,
    sample,
    whole,
    wide_integers,
)

SIZES = [
    (1, 1, 1),
    (2, 3, 4),
    (17, 1, 19),
    (31, 33, 35),
    (64, 64, 64),
    (128, 32, 256),
    (129, 67, 131),
    (260, 132, 516),
    (1, 256, 512),
    (1, 301, 67),
    (515, 128, 1),
    (67, 301, 1),
    (3, 130, 257),
    (8, 896, 130),
    (300, 20, 3),
    (33, 4099, 35),
    (1, 70_001, 1),
    (1, 70_001, 5),
    (18, 70_001, 17),
]


def transposed_in_memory(x):
    return x.mT.contiguous().mT


@pytest.mark.parametrize(("m", "k", "n"), SIZES)
def test_sizes_with_either_operand_transposed(m, k, n):
    def fn(a, b, at, bt):
        return {"nn": a @ b, "nt": a @ bt, "tn": at @ b, "tt": at @ bt}

    a, b = whole(m, k), whole(k, n)
    check_exact(fn, a, b, transposed_in_memory(a), transposed_in_memory(b))


@pytest.mark.parametrize(("m", "k", "n"), [(1, 67, 33), (33, 67, 1), (37, 41, 43), (64, 128, 96)])
@each_dtype([torch.float16, *INTEGERS])
def test_other_dtypes(dtype, m, k, n):
    a, b = whole(m, k, dtype=dtype), whole(k, n, dtype=dtype)
    check_exact(lambda a, b, bt: (a @ b, a @ bt), a, b, transposed_in_memory(b))


@each_dtype(NUMBERS)
def test_ranks_and_batches(dtype):
    def fn(vector, matrix, batch, other):
        return {
            "dot": vector @ vector,
            "matrix @ vector": matrix.t() @ vector,
            "vector @ matrix": vector @ matrix,
            "batch @ vector": batch @ vector,
            "batch @ matrix": batch @ matrix,
            "mm": torch.mm(batch[1], matrix),
            "bmm": torch.bmm(batch, batch.mT),
            "broadcast batches": torch.matmul(batch, other),
        }

    shapes = [(7,), (7, 9), (3, 5, 7), (2, 1, 7, 3)]
    check_exact(fn, *(whole(*shape, dtype=dtype) for shape in shapes))


@pytest.mark.parametrize(
    ("batch", "m", "k", "n"), [(3, 65, 33, 67), (12, 1, 64, 130), (999, 2, 3, 2)]
)
def test_batched_sizes(batch, m, k, n):
    check_exact(torch.bmm, whole(batch, m, k), whole(batch, k, n))


def test_heads_split_from_one_projection():
    def fn(x):
        q, k, v = x.view(2, 9, 3, 4, 8).permute(2, 0, 3, 1, 4)
        return (q @ k.mT @ v).transpose(1, 2).reshape(2, 9, 32)

    check_exact(fn, whole(2, 9, 96))


@each_dtype(FLOATS)
def test_strided_operands(dtype):
    def fn(lefts, rights):
        return {name: lefts[name] @ rights[name] for name in lefts}

    check_exact(fn, layouts(20, 24, dtype, whole), layouts(24, 36, dtype, whole))


@each_dtype(NUMBERS)
def test_linear(dtype):
    def fn(x, weight, bias):
        return {
            "batch": F.linear(x, weight, bias),
            "no bias": F.linear(x[0], weight),
            "vector": F.linear(x[0, 0], weight, bias),
            "strided batch": F.linear(x.transpose(0, 1), weight, bias),
            "addmm": torch.addmm(bias, x[0], weight.t(), beta=2, alpha=-3),
        }

    check_exact(fn, *(whole(*shape, dtype=dtype) for shape in [(2, 5, 19), (11, 19), (11,)]))


@pytest.mark.parametrize("rows", [1, 37])
def test_work_before_and_after(rows):
    def fn(x, w, other, residual):
        y = F.linear(x, w)
        return {
            "activation and residual": y.relu() + residual,
            "the product too": y,
            "gated": F.linear(x, w + 1).relu() * F.linear(x, other),
            "computed operand": (x * 2 - 1) @ other.t(),
            "to a mask": (x @ w.abs().t()) > 0,
            "to float16, transposed": (x.abs() @ w.t()).t().contiguous().half(),
            "reduced": (x.neg() @ w.t()).amax(1),
        }

    check_exact(fn, whole(rows, 40), whole(35, 40), whole(35, 40), whole(rows, 35))


@each_dtype(FLOATS)
@pytest.mark.parametrize(("m", "k", "n"), [(1, 896, 130), (128, 768, 128)])
def test_ordinary_floats_keep_their_precision(dtype, m, k, n):
    a, b = sample(m, k, dtype=dtype), sample(k, n, dtype=dtype)
    check(torch.mm, a, b, in_float64=True, terms=k, ulps=1)


def test_float16_accumulates_in_float32():
    ones = torch.ones(32, 8192, dtype=torch.float16)
    check(lambda x: (x @ x.t(), x @ x[0]), ones, in_float64=True, ulps=0)


@each_dtype(INTEGERS)
def test_integers_wrap(dtype):
    a, b = (wide_integers(400, dtype)[:400].view(20, 20) for _ in range(2))
    check_exact(torch.mm, a, b)


def test_nan_and_infinity_stay_in_their_row_and_column():
    a, b = whole(35, 37).abs() + 1, whole(37, 33).abs() + 1
    a[1, 0], a[34, 36], b[0, 5] = NAN, INF, -INF
    check_exact(lambda a, b: (a @ b, a @ b[:, 0], a[0] @ b), a, b)


def test_addmm_with_beta_zero_ignores_its_input():
    def fn(c, a, b):
        return torch.addmm(c, a, b, beta=0)

    check_exact(fn, torch.full((3, 5), NAN), whole(3, 4), whole(4, 5))


def test_a_dynamic_beta_of_zero_ignores_the_input_too():
    def fn(c, a, b, beta):
        return torch.baddbmm(c, a, b, beta=beta)

    for beta in (0, 2):
        check_exact(fn, torch.full((3, 5), NAN), whole(2, 3, 4), whole(2, 4, 5), beta, dynamic=True)


def test_empty_operands():
    def fn(a, b, bias):
        return a[:0] @ b, a @ b[:, :0], a[:, :0] @ b[:0], torch.addmm(bias, a[:, :0], b[:0])

    check_exact(fn, whole(3, 4), whole(4, 5), whole(5))
