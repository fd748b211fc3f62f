"""Simplifying an index or a size never changes its value."""

import itertools
import math

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torch_webgpu._compiler.ir import index, sizes

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
N = sizes.of(sizes.Symbol("n", 2, 4))


def value_of(at, coordinates, symbols):
    def of_term(term):
        if isinstance(term, index.Axis):
            return coordinates[term.number]
        inner, size = value_of(term.index, coordinates, symbols), sizes.evaluate(term.size, symbols)
        assert inner >= 0
        return inner // size if isinstance(term, index.Div) else inner % size

    terms = (sizes.evaluate(stride, symbols) * of_term(term) for term, stride in at.terms)
    return sizes.evaluate(at.offset, symbols) + sum(terms)


@st.composite
def regrouped(draw, factors):
    """A shape whose sizes are products of the factors, in some order."""
    order = draw(st.permutations(factors))
    cuts = sorted(draw(st.sets(st.integers(0, len(order)), max_size=3)) | {0, len(order)})
    return [sizes.product(order[start:end]) for start, end in itertools.pairwise(cuts)]


@seeded
@given(
    st.data(),
    st.lists(st.sampled_from([1, 2, 3, 4, N, N + 1]), min_size=1, max_size=4),
    st.integers(2, 3),
)
def test_chains_of_views_address_what_pytorch_does(data, factors, n):
    symbols = {"n": n}

    def concrete(shape):
        return [sizes.evaluate(size, symbols) for size in shape]

    expected = torch.arange(math.prod(concrete(factors)))
    steps, shape = [], None
    for _ in range(3):
        reshaped = data.draw(regrouped(factors))
        order = data.draw(st.permutations(range(len(reshaped))))
        flips = data.draw(st.booleans())
        expected = expected.reshape(concrete(reshaped)).permute(order)
        expected = expected.flip(0) if flips else expected
        shape = [reshaped[dim] for dim in order]
        steps.append((reshaped, order, flips))

    position = index.flatten(index.axes(shape), shape)
    for reshaped, order, flips in reversed(steps):
        permuted = [reshaped[dim] for dim in order]
        at = list(index.unflatten(position, permuted))
        at[0] = permuted[0] - 1 - at[0] if flips else at[0]
        position = index.flatten([at[order.index(dim)] for dim in range(len(order))], reshaped)

    points = itertools.product(*map(range, concrete(shape)))
    assert [value_of(position, point, symbols) for point in points] == expected.flatten().tolist()


@seeded
@given(regrouped([2, 3, 4, N]))
def test_a_reshape_there_and_back_leaves_no_division(shape):
    (position,) = index.axes([24 * N])
    assert index.flatten(index.unflatten(position, shape), shape) is position


polynomials = st.recursive(
    st.integers(-4, 6) | st.just(N),
    lambda parts: st.builds(
        lambda a, b, adds: a + b if adds else a * b, parts, parts, st.booleans()
    ),
    max_leaves=5,
)


@seeded
@given(polynomials, polynomials)
def test_what_is_known_of_sizes_holds_for_every_value(left, right):
    quotient = sizes.exact_quotient(left, right)
    assert right == 0 or sizes.exact_quotient(left * right, right) == left
    for n in range(2, 9):
        a, b = (sizes.evaluate(size, {"n": n}) for size in (left, right))
        assert a <= b or not sizes.at_most(left, right)
        assert sizes.evaluate(sizes.minimum(left, right), {"n": n}) == min(a, b)
        assert quotient is None or sizes.evaluate(quotient, {"n": n}) * b == a
