"""Test data, and the comparison of a compiled function with eager PyTorch."""

import contextlib
import copy
import math

import pytest
import torch
from torch.utils import _pytree as pytree

import torch_webgpu
from support.processes import run_python as run_python
from support.processes import succeeds as succeeds

FLOATS = [torch.float32, torch.float16]
INTEGERS = [torch.int32, torch.int64]
NUMBERS = FLOATS + INTEGERS
DTYPES = [*NUMBERS, torch.bool]

EPS = torch.finfo(torch.float32).eps
INF = math.inf
NAN = math.nan

# A call may move this much besides its tensors: padding, sizes, scalars and the error flag.
BOOKKEEPING_BYTES = 1024


def each_dtype(dtypes, name="dtype"):
    return pytest.mark.parametrize(name, dtypes, ids=lambda d: str(d).removeprefix("torch."))


def whole(*shape, dtype=torch.float32, bound=3):
    """Whole numbers in [-bound, bound], whose sums and products are exact in any order."""
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    return torch.randint(-bound, bound + 1, shape, dtype=dtype)


def sample(*shape, dtype=torch.float32):
    """Ordinary values of `dtype`: normally distributed floats, or small integers."""
    if dtype.is_floating_point:
        return torch.randn(shape).to(dtype)
    return whole(*shape, dtype=dtype, bound=99)


def wide_integers(count, dtype=torch.int64):
    """The edges of `dtype` and of its 32-bit words, then `count` values of every magnitude."""
    info = torch.iinfo(dtype)
    near_powers = [2**bit + step for bit in (0, 16, 24, 31, 32, 53, 62) for step in (-1, 0, 1)]
    edges = [sign * value for value in near_powers if value < info.max for sign in (1, -1)]
    spread = torch.randint(info.min, info.max, (count,), dtype=dtype)
    spread >>= torch.randint(info.bits - 1, (count,), dtype=dtype)
    return torch.cat([torch.tensor([info.min, info.max, *edges], dtype=dtype), spread])


def layouts(rows, columns, dtype=torch.float32, values=sample):
    """One `rows` x `columns` tensor in each kind of memory layout."""
    return {
        "transposed": values(columns, rows, dtype=dtype).t(),
        "offset": values(rows * columns + 3, dtype=dtype)[3:].view(rows, columns),
        "padded": values(rows + 1, columns + 2, dtype=dtype)[1:, 1:-1],
        "stepped": values(2 * rows, 3 * columns, dtype=dtype)[1::2, 2::3],
        "expanded": values(1, columns, dtype=dtype).expand(rows, columns),
    }


def compile_whole(fn, **options):
    """Compiles `fn` as one graph, so that Dynamo cannot run any of it on the CPU."""
    return torch.compile(fn, backend="webgpu", fullgraph=True, **options)


@contextlib.contextmanager
def counted():
    """Yields a dict that, after the block, holds how much each of `stats()` rose in it."""
    rise = {}
    before = torch_webgpu.stats()
    yield rise
    rise.update({key: value - before[key] for key, value in torch_webgpu.stats().items()})


@contextlib.contextmanager
def matmul_precision(setting):
    torch.set_float32_matmul_precision(setting)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


def check(fn, *args, dynamic=False, **options):
    """Compiles `fn` and compares one call with eager. `check_call` explains the options."""
    torch.compiler.reset()
    return check_call(compile_whole(fn, dynamic=dynamic), fn, *args, **options)


def check_exact(fn, *args, **options):
    """`check` for work that involves no rounding."""
    return check(fn, *args, ulps=0, **options)


def check_call(compiled, fn, *args, in_float64=False, dispatches=True, **tolerance):
    """Calls `compiled`, compares it with `fn` on copies, and returns the rise of `stats()`.

    Outputs must agree in dtype, shape, strides and values; return a dict to have them named in
    the report. So must the whole storage of each input, and the state of a module.

    `in_float64` takes the expected values from a run in float64, where eager's own rounding would
    blur the comparison. `dispatches=False` admits a call that gives the GPU nothing to do.
    `mismatch` explains the tolerance.
    """
    eager_fn, eager_args = copy.deepcopy((fn, args))
    with torch.no_grad():
        precise = _run_in_float64(fn, args) if in_float64 else None
        expected = eager_fn(*eager_args)
        with counted() as rise:
            actual = compiled(*args)

    assert pytree.tree_structure(actual) == pytree.tree_structure(expected)
    outputs, wanted = _named("output", actual), _named("output", expected)
    problems = {name: _layout_mismatch(outputs[name], wanted[name]) for name in wanted}
    if in_float64:
        wanted = _named("output", precise)
    outputs |= _state(fn, args)
    wanted |= _state(eager_fn, eager_args)
    for name in wanted:
        problems[name] = problems.get(name) or mismatch(outputs[name], wanted[name], **tolerance)

    report = [f"{name}: {problem}" for name, problem in problems.items() if problem]
    assert not report, "differs from eager\n" + "\n".join(report)
    assert rise["cpu_fallbacks"] == 0, "an op ran on the CPU"
    assert rise["dispatches"] > 0 or not dispatches, "nothing ran on the GPU"
    return rise


def assert_close(actual, expected, **tolerance):
    problem = _layout_mismatch(actual, expected) or mismatch(actual, expected, **tolerance)
    assert not problem, problem


def mismatch(actual, expected, ulps=4, terms=0, absolute=0.0):
    """Describes where the values differ, or returns None.

    Integers, bools, NaNs and infinities must be equal. A finite float may be off by

    - `ulps` (a number, or one for each element) times its dtype's epsilon times its own size;
    - where it is a sum of `terms` rounded terms, which may cancel, also by `ulps` roundings of the
      tensor's largest element, growing as sqrt(terms) in the float32 accumulator;
    - `absolute`.
    """
    if actual.dtype == expected.dtype and torch.equal(actual, expected):
        return None
    if actual.is_floating_point():
        info = torch.finfo(actual.dtype)
        rounded = expected.to(actual.dtype)
        got, wanted = actual.double(), expected.double()
        size = wanted.abs().nan_to_num(0, 0)
        # GPUs may flush float32 subnormals. Those of float16 are normal numbers in float32.
        underflow = max(info.tiny * info.eps, torch.finfo(torch.float32).tiny)
        allowed = ulps * (info.eps * size + underflow) + absolute
        if terms and size.numel():
            allowed = allowed + ulps * max(info.eps, EPS * math.sqrt(terms)) * size.max()
        close = (got - wanted).abs() <= allowed
        wrong = ~(close | (actual == rounded) | (actual.isnan() & rounded.isnan()))
    else:
        wrong = actual != expected
    if not wrong.any():
        return None
    examples = "; ".join(
        f"at {index} got {actual[tuple(index)].item()}, not {expected[tuple(index)].item()}"
        for index in wrong.nonzero()[:3].tolist()
    )
    return f"{int(wrong.sum())} of {wrong.numel()} {actual.dtype} values differ: {examples}"


def _layout_mismatch(actual, expected):
    def layout(tensor):
        # A stride says nothing along a dimension of one element, or in an empty tensor.
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        strides = [stride if size > 1 and tensor.numel() else None for size, stride in steps]
        return f"{tensor.device} {tensor.dtype} {list(tensor.shape)} with strides {strides}"

    if layout(actual) != layout(expected):
        return f"got {layout(actual)}, not {layout(expected)}"
    return None


def _named(prefix, tree):
    leaves, _ = pytree.tree_flatten_with_path(tree)
    named = {prefix + pytree.keystr(path): leaf for path, leaf in leaves}
    return {name: torch.as_tensor(leaf) for name, leaf in named.items() if leaf is not None}


def _state(fn, args):
    """All that a call could have written to, the gaps between strided elements included."""

    def storage(tensor):
        count = tensor.untyped_storage().nbytes() // tensor.element_size()
        return tensor.detach().as_strided((count,), (1,), 0)

    state = _named("storage of input", pytree.tree_map_only(torch.Tensor, storage, args))
    if isinstance(fn, torch.nn.Module):
        state |= _named("state", dict(fn.state_dict()))
    return state


def _run_in_float64(fn, args):
    def widen(tensor):
        return tensor.to(torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)

    if isinstance(fn, torch.nn.Module):
        fn = copy.deepcopy(fn).double()
    return fn(*pytree.tree_map_only(torch.Tensor, widen, args))
