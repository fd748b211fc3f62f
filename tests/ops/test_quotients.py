"""Quotients at and next to whole numbers are eager's, however loosely the adapter divides."""

import os

import pytest
import torch
import torch.nn.functional as F

from support.dtypes import skip_unless_computed
from support.helpers import check_exact, each_dtype, run_python


def near_whole_quotients(dtype):
    """Exact multiples of every size, and rounded ones with both of their neighbours."""
    info, count = torch.finfo(dtype), 1500
    quotients = torch.randint(-255, 256, (count,)).to(dtype)
    scales = torch.logspace(-1, 1, count, base=info.tiny**-0.9, dtype=torch.float64).log2().round()
    small = torch.randint(1, 4096, (count,)).to(dtype)
    edges = torch.tensor([info.tiny * 3, info.max / 512], dtype=dtype).repeat(count // 2)
    exact = torch.cat([small, (small / 4096 * scales.exp2()).to(dtype), edges])
    rough = torch.randn(count, dtype=dtype)
    products = (quotients.abs() + 1) * rough
    neighbours = [products.nextafter(products * side) for side in (0, 1, 2)]
    return torch.cat([quotients.repeat(3) * exact, *neighbours]), torch.cat([exact, *[rough] * 3])


@each_dtype([torch.float32, torch.float64])
def test_rounded_quotients(dtype):
    def fn(a, b):
        return {
            "long": (a / b).long(),
            "floor": (a / b).floor(),
            "ceil": (a / b).ceil(),
            "trunc mode": torch.div(a, b, rounding_mode="trunc"),
            "floor_divide": a // b,
        }

    skip_unless_computed(dtype)
    check_exact(fn, *near_whole_quotients(dtype))


def test_quotients_of_numbers_and_integers():
    def fn(n, number):
        return {
            "constants": torch.stack([(n * by).float() / by for by in (3, 7, 49, 255)]).long(),
            "scalar": (n * number / number).long(),
            "itself": (n / n).long(),
            "remainder": (n * 49.0) % 7,
            "mean": n.float()[:, None].expand(-1, 7).mean(1).long(),
        }

    check_exact(fn, torch.arange(1, 3001), 41, dynamic=True)


def test_places_that_come_from_quotients():
    def fn(x):
        return {
            "histc": torch.histc(x, 49, 0, 343),
            "linspace": torch.linspace(0, 343, 50).floor(),
            "nearest": F.interpolate(x[None, None, :21], 147),
            "shrunk": F.interpolate(x[None, None], 49),
        }

    check_exact(fn, torch.arange(343.0))


@pytest.mark.skipif("_TORCH_WEBGPU_INJECT" in os.environ, reason="this is that process")
def test_all_of_that_where_division_is_two_places_off():
    finished = run_python("-m", "pytest", "-q", __file__, _TORCH_WEBGPU_INJECT="loose-division")
    assert finished.returncode == 0, finished.stdout
