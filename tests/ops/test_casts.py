"""Conversions between dtypes."""

import pytest
import torch

from support.helpers import (
    DTYPES,
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    check_exact,
    each_dtype,
    layouts,
    sample,
    wide_integers,
)

pytestmark = pytest.mark.slice


def to_every_dtype(x):
    return {
        "float": x.float(),
        "half": x.half(),
        "int": x.int(),
        "long": x.long(),
        "bool": x.bool(),
    }


@each_dtype(DTYPES)
def test_every_pair(dtype):
    check_exact(to_every_dtype, (20 * sample(9, 11)).to(dtype))


@each_dtype(DTYPES)
def test_strided_sources(dtype):
    def fn(inputs):
        return [x.to(to, copy=True) for x, to in zip(inputs, DTYPES, strict=True)]

    check_exact(fn, list(layouts(5, 7, dtype).values()))


def test_spellings_of_to():
    def fn(x, like):
        return {
            "tensor": x.to(like),
            "device and dtype": x.to("cpu", torch.int64),
            "type_as": x.type_as(like),
            "memory format": x.to(memory_format=torch.channels_last),
            "0-d": x[0, 0, 0, 0].half(),
            "no elements": x[:0].int(),
        }

    check_exact(fn, 5 * sample(2, 3, 4, 5), sample(1, dtype=torch.float16))


@each_dtype(INTEGERS)
def test_from_integers_over_the_whole_range(dtype):
    check_exact(to_every_dtype, wide_integers(2000, dtype))


def test_int64_to_float_rounds_once():
    ties = [2**bit + 2 ** (bit - 24) * odd for bit in (30, 40, 55, 62) for odd in (1, 3)]
    x = torch.tensor([sign * tie + step for tie in ties for sign in (1, -1) for step in (-1, 0, 1)])
    check_exact(lambda x: x.float(), x)


@each_dtype(INTEGERS)
def test_floats_truncate_over_the_whole_range(dtype):
    x = wide_integers(2000, dtype).float() * 0.99
    check_exact(lambda x: x.to(dtype), torch.cat([x, torch.linspace(-3, 3, 25)]))


@each_dtype(FLOATS)
def test_nan_and_infinity(dtype):
    x = torch.tensor([NAN, INF, -INF, 0.0, -0.0, 1e-7, 65504, 65519, 65520, -1e30]).to(dtype)
    check_exact(lambda x: (x.float(), x.half(), x.bool()), x)


def test_float16_rounds_ties_to_even():
    halves = torch.arange(0x7C00).to(torch.int16).view(torch.float16)
    ties = (halves[:-1].float() + halves[1:].float()) / 2
    x = torch.stack([ties, -ties, ties * (1 + 2**-20), ties * (1 - 2**-20)])
    check_exact(lambda x, halves: (x.half(), halves.float()), x, halves)


def test_a_cast_inside_a_fused_chain_still_rounds():
    def fn(x, n):
        return {
            "half": x.half().float() - x,
            "int": x.int().float() - x,
            "bool": x.bool().float() + 1,
            "narrowed": n.int().long() - n,
        }

    check_exact(fn, 30 * sample(101), wide_integers(60))
