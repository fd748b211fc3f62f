"""add, sub, mul, div, neg, abs and pow, with broadcasting, promotion and any strides."""

import pytest
import torch

from support.helpers import (
    DTYPES,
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


@each_dtype(DTYPES)
def test_between_tensors(dtype):
    def fn(a, b):
        results = {"add": a + b, "mul": a * b, "div": a / b}
        if dtype != torch.bool:
            results |= {"sub": a - b, "neg": -a, "abs": a.abs()}
        return results

    check(fn, sample(13, 79, dtype=dtype), sample(13, 79, dtype=dtype))


@each_dtype(DTYPES)
def test_with_python_scalars(dtype):
    def fn(x):
        results = {"+ int": x + 3, "+ float": x + 0.5, "* bool": x * True, "* float": -1.5 * x}
        results |= {"/ int": x / 3, "float /": 2.0 / x, "* int": x * -7}
        if dtype != torch.bool:
            results |= {"- int": x - 2, "int -": 1 - x}
        return results

    check(fn, sample(5, 7, dtype=dtype))


@each_dtype(NUMBERS)
def test_alpha(dtype):
    def fn(a, b):
        return torch.add(a, b, alpha=3), torch.sub(a, b, alpha=-2), torch.rsub(a, b, alpha=2)

    check_exact(fn, whole(5, 7, dtype=dtype), whole(7, dtype=dtype))


@each_dtype(DTYPES)
def test_broadcasting(dtype):
    pairs = [
        ((5, 7), (7,)),
        ((5, 1), (1, 7)),
        ((), (3, 3)),
        ((2, 1, 3, 1), (5, 1, 4)),
        ((2, 1, 2, 1, 3, 1, 2), (3, 1, 2, 1, 3, 1)),
    ]
    inputs = [[whole(*shape, dtype=dtype) for shape in pair] for pair in pairs]
    check_exact(lambda inputs: [a * b + a for a, b in inputs], inputs)


@each_dtype(DTYPES)
def test_type_promotion(dtype):
    def fn(x, others, scalars):
        return {
            "add": [x + other for other in others],
            "mul by a 0-d tensor": [x * scalar for scalar in scalars],
        }

    others = [whole(3, 5, dtype=other) for other in DTYPES]
    scalars = [torch.tensor(3).to(other) for other in DTYPES]
    check_exact(fn, whole(3, 5, dtype=dtype), others, scalars)


@each_dtype(DTYPES)
def test_strided_inputs(dtype):
    def fn(inputs, dense):
        return {name: x * dense + x for name, x in inputs.items()}

    check_exact(fn, layouts(7, 9, dtype, whole), whole(7, 9, dtype=dtype))


@each_dtype(DTYPES)
def test_sizes_around_words_vectors_and_workgroups(dtype):
    shapes = [(), (0,), (3, 0, 2), (1,), (2,), (3,), (5,), (255,), (256,), (1027,)]
    inputs = [whole(*shape, dtype=dtype) for shape in shapes]
    check_exact(lambda inputs: [x * x + x for x in inputs], inputs)


def test_a_graph_with_no_elements_at_all():
    check_exact(lambda a, b: a + b, whole(0, 3), whole(3), dispatches=False)


def test_channels_last_stays_channels_last():
    x = whole(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    check_exact(lambda x, bias: x * 2 + bias, x, whole(3, 1, 1))


def test_overlapping_and_repeated_inputs():
    base = whole(40)
    windows = base.unfold(0, 8, 4)
    check_exact(lambda a, b, c, d: a * b + c - d, windows, base[1:9], base[5:13], windows)


@each_dtype(FLOATS)
def test_nan_and_infinity(dtype):
    def fn(a, b):
        return {
            "add": a + b,
            "sub": a - b,
            "mul": a * b,
            "div": a / b,
            "neg": -a,
            "abs": a.abs(),
            "times zero": a * 0.0,
            "minus itself": a - a,
            "over itself": a / a,
            "over zero": a / 0.0,
            "plus infinity": a + INF,
        }

    values = torch.tensor([NAN, INF, -INF, 0.0, -0.0, 1.0, -2.5, 60000.0], dtype=dtype)
    check(fn, values[:, None].clone(), values)


@each_dtype(INTEGERS)
def test_integers_are_exact_and_wrap(dtype):
    def fn(a, b):
        return {"add": a + b, "sub": a - b, "mul": a * b, "neg": -a, "abs": a.abs()}

    check(fn, wide_integers(60, dtype)[:, None], wide_integers(60, dtype))


def test_int64_scalars_keep_every_bit():
    check(lambda x: (x + (2**53 + 1), x * -(2**32 + 3), (2**63 - 1) - x), wide_integers(60))


@each_dtype(INTEGERS)
def test_integer_division_over_the_whole_range(dtype):
    def fn(a, b):
        return {
            "true": a / b,
            "floor": torch.div(a, b, rounding_mode="floor"),
            "trunc": torch.div(a, b, rounding_mode="trunc"),
            "by a scalar": a // -7,
        }

    a, b = wide_integers(60, dtype), wide_integers(60, dtype)
    # The smallest integer over -1 overflows, which traps in eager.
    check(fn, a[a != torch.iinfo(dtype).min][:, None], b[b != 0])


@each_dtype(FLOATS)
def test_rounded_division_of_floats(dtype):
    def fn(a, b):
        return [torch.div(a, b, rounding_mode=mode) for mode in ("floor", "trunc")]

    divisors = torch.tensor([-7, -3, -0.5, 0.25, 1, 3, 7], dtype=dtype)
    check_exact(fn, torch.arange(-50, 50, dtype=dtype)[:, None], divisors)


def test_rounded_division_happens_in_the_promoted_dtype():
    def fn(small, half, single):
        pairs = [(small.int(), -2), (small, single), (half, single), (half.float(), 0.7)]
        pairs += [(half, 0.3), (half, single[0]), (half, single.half()), (small, half)]
        return [torch.div(a, b, rounding_mode="trunc") for a, b in pairs]

    small, half = torch.tensor([200, 255, 7]).byte(), torch.tensor([1000, 60000, 3]).half()
    check_exact(fn, small, half, torch.tensor([0.3, 0.5, -1.0001]))


@each_dtype(FLOATS)
def test_pow_with_a_scalar(dtype):
    def fn(x):
        powers = {f"x ** {e}": x**e for e in (0, 1, 2, 3, 5, -1, -2, 0.5, -0.5, 1.7)}
        return powers | {"2 ** x": 2**x, "0.3 ** x": 0.3**x}

    check(fn, torch.linspace(-4, 4, 65, dtype=dtype), ulps=16 if dtype == torch.float32 else 4)


@each_dtype(FLOATS)
def test_pow_of_signs_zeros_and_infinities(dtype):
    bases = torch.tensor([NAN, INF, -INF, 0, -0.0, 1, -1, 2, -2, 0.5, -0.5], dtype=dtype)
    exponents = torch.tensor([NAN, INF, -INF, 0, 1, -1, 2, -2, 3, -3, 0.5, -1.5], dtype=dtype)
    check(torch.pow, bases[:, None], exponents, ulps=8)


@each_dtype(INTEGERS)
def test_pow_of_integers(dtype):
    def fn(base, exponent):
        return base**exponent, base**3, base**0, 2 ** exponent.abs(), base.abs() ** 0.5

    check(fn, torch.arange(-7, 8, dtype=dtype)[:, None], torch.arange(-2, 30, dtype=dtype))


def test_float16_rounds_to_nearest_and_keeps_subnormals():
    every_value = torch.arange(-(2**15), 2**15).to(torch.int16).view(torch.float16)
    check_exact(lambda a, b: (a + b, a * b), every_value, every_value[torch.randperm(2**16)])


@pytest.mark.parametrize("layout", ["transposed", "offset", "padded", "stepped"])
def test_in_place_writes_only_the_elements_of_its_view(layout):
    def fn(targets, other):
        for target in targets:
            target.add_(other.to(target.dtype)).mul_(other.flatten()[:7].to(target.dtype))

    check_exact(fn, [layouts(5, 7, dtype, whole)[layout] for dtype in DTYPES], whole(5, 7))


def test_sums_and_products_keep_their_grouping():
    """Regrouped, these overflow, lose the small term, or round once instead of twice."""

    def fn(large, small, x, y):
        return {
            "product": ((small * large) * large, large * large),
            "sum": ((large + -large) + small, (small + large) + -large),
            "multiply-add": x * y + -(x * y).abs(),
        }

    check_exact(fn, torch.full((8,), 1e25), torch.full((8,), 1e-25), sample(999), sample(999))


@each_dtype([torch.float32, torch.float64])
def test_differences_keep_their_order(dtype):
    """A driver would rather add up first what is the same for a whole row."""

    def fn(x, large, small):
        return (x - large) - small, (x - large) + small, small - (x - large)

    large = torch.full((3, 1), -1e30, dtype=dtype)
    check_exact(fn, large.repeat(1, 64), large, sample(3, 1, dtype=dtype))
