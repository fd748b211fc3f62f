"""The fixed sets of names that the High IR and the Low IR share."""

from enum import Enum, IntEnum
from typing import Literal

# The scalar ops. `rust/src/ir/op.rs` holds the matching table, and says what each does.
Op = Literal[
    "add", "sub", "mul", "add_product", "div", "rem", "neg", "abs", "min", "max", "pow",
    "eq", "lt", "le", "is_nan", "and", "or", "xor", "not", "shl", "shr",
    "floor", "ceil", "trunc", "round", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p",
    "sin", "cos", "atan2", "tanh", "erf", "erfc", "rough_exp", "rough_sigmoid",
    "rough_normal_cdf", "random",
]  # fmt: skip
PREDICATES = frozenset({"eq", "lt", "le", "is_nan"})

#: What a reduction, a scan or an atomic store applies.
ReduceOp = Literal["add", "mul", "min", "max"]
#: What the operands of a contraction may be rounded to.
Precision = Literal["exact", "tf32", "f16", "bf16"]


class Over(IntEnum):
    """The axis of its kernel that a contraction sums over."""

    K = 3
    DEPTH = 3
    KEY = 4


class Role(str, Enum):
    INPUT = "input"
    WEIGHT = "weight"
    STATE = "state"
    OUTPUT = "output"
    TEMPORARY = "temporary"


class Family(str, Enum):
    MAP = "map"
    REDUCE = "reduce"
    GEMM = "gemm"
    ATTENTION = "attention"
    SCAN = "scan"
    SORT = "sort"
    FOURIER = "fourier"
    #: The kernel has no body.
    ROUTINE = "routine"
