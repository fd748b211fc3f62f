"""Greatest common divisors and least common multiples."""

import torch

from support.helpers import INTEGERS, check_exact, each_dtype, whole


def both(x, y):
    return torch.gcd(x, y), torch.lcm(x, y)


@each_dtype([*INTEGERS, torch.int16, torch.int8, torch.uint8])
def test_whole_range(dtype):
    info, fibonacci = torch.iinfo(dtype), [0, 1]
    while sum(fibonacci[-2:]) <= info.max:
        fibonacci.append(sum(fibonacci[-2:]))
    edges = torch.tensor([0, 1, 6, info.max, info.min + 2, *fibonacci[-3:]], dtype=dtype)
    x = torch.cat([edges, torch.randint(info.min + 1, info.max, (24,), dtype=dtype)])
    check_exact(both, x[:, None], x)


def test_mixed_dtypes_and_dynamic_sizes():
    check_exact(
        both, whole(5, 7, dtype=torch.int8, bound=99), whole(7, dtype=torch.int32), dynamic=True
    )
