"""Judges one op of PyTorch's OpInfo database: its compiled samples against eager."""

import copy
import enum
import functools
import random
import warnings
from dataclasses import dataclass
from unittest import mock

import factors
import torch
from torch.utils import _pytree as pytree

import torch_webgpu


@dataclass(frozen=True)
class Mode:
    dtype: torch.dtype = torch.float32
    dynamic: bool = False
    grad: bool = False


MODES = {
    "float32": Mode(),
    "dynamic": Mode(dynamic=True),
    "grad": Mode(grad=True),
    "int64": Mode(torch.int64),
    "float16": Mode(torch.float16),
}


class Status(str, enum.Enum):
    """From best to worst. An op gets the worst among its samples."""

    #: No sample has one right answer that `aot_eager` also gives.
    UNTESTED = "untested"
    PASS = "pass"
    REFUSED = "refused"
    CRASHED = "crashed"
    WRONG = "wrong"


#: Which of several equal elements these name is not defined, so their indices are not compared.
_FREE_TIES = {"topk", "kthvalue", "mode"}


@functools.cache
def database():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal import common_methods_invocations
    return common_methods_invocations


def ops_in(mode):
    ops = (op for op in database().op_db if mode.dtype in op.supported_dtypes("cpu"))
    return {op.full_name: op for op in ops if op.supports_autograd or not mode.grad}


def judge(op, mode, samples, seed):
    """The op's status and what explains it, on up to `samples` samples that `seed` picks."""
    found = {Status.UNTESTED: ""}
    # Dynamo cannot trace the wrapper with which the database reseeds attention and dropout.
    unseeded = mock.patch.object(database(), "wrapper_set_seed", lambda f, *a, **k: f(*a, **k))
    with unseeded, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for number, sample, expected in _picked(op, mode, samples, seed):
            status, detail = _compare(op, mode, sample, expected, "webgpu")
            if status is Status.WRONG and mode.dtype == torch.float16:
                # Some of eager's kernels sum in float16. Their float32 answer is as right.
                status, detail = _compare(op, mode, sample, _in_float32(op, sample), "webgpu")
            if status is Status.PASS or _compare(op, mode, sample, expected, "aot_eager")[1] == "":
                found.setdefault(status, detail and f"sample {number}: {detail}")
    worst = max(found, key=list(Status).index)
    return worst, found[worst]


def _picked(op, mode, count, seed):
    """Samples that eager answers without chance or uninitialised memory."""
    is_undefined = getattr(op, "has_nondeterministic_output", False)  # Not in PyTorch 2.11.
    if is_undefined or "empty" in op.name or op.name.startswith("resize_"):
        return
    torch.manual_seed(seed)
    samples = list(enumerate(op.sample_inputs("cpu", mode.dtype, requires_grad=mode.grad)))
    for number, sample in random.Random(f"{op.full_name} {seed}").sample(samples, len(samples)):
        state = torch.get_rng_state()
        try:
            expected = _observe(factors.judged(op.name, op.op), sample)
        except Exception:
            continue
        if torch.equal(state, torch.get_rng_state()):
            yield number, sample, expected
            if (count := count - 1) == 0:
                return


def _observe(function, sample):
    """All that a call on a copy of the sample shows: results, inputs afterwards, and gradients."""

    def duplicate(x):
        own = copy.deepcopy(x.detach()) if x.layout == torch.strided else x.detach().clone()
        return own.requires_grad_(x.requires_grad)

    given = ((sample.input, *sample.args), sample.kwargs)
    args, kwargs = pytree.tree_map_only(torch.Tensor, duplicate, given)
    results = pytree.tree_leaves(function(*args, **kwargs))
    inputs = [x for x in pytree.tree_leaves((args, kwargs)) if torch.is_tensor(x)]
    gradients = ()
    if leaves := [x for x in inputs if x.requires_grad]:
        heads = [y for y in results if torch.is_tensor(y) and y.requires_grad]
        seeds = list(map(_seed, heads))
        gradients = torch.autograd.grad(heads, leaves, seeds, materialize_grads=True)
    return [*results, *inputs, *gradients]


def _seed(y):
    angles = torch.arange(1, y.numel() + 1).reshape(y.shape)
    return ((1j * angles).exp() if y.is_complex() else angles.sin()).to(y.dtype)


def _in_float32(op, sample):
    def converted(old, new, tree):
        return pytree.tree_map_only(
            torch.Tensor, lambda x: x.to(new) if x.dtype == old else x, tree
        )

    def call(*args, **kwargs):
        args, kwargs = converted(torch.float16, torch.float32, (args, kwargs))
        return converted(torch.float32, torch.float16, op.op(*args, **kwargs))

    return _observe(call, sample)


def _compare(op, mode, sample, expected, backend):
    function = op.op
    torch.compiler.reset()
    compiled = torch.compile(
        lambda *args, **kwargs: function(*args, **kwargs),
        backend=backend,
        fullgraph=True,
        dynamic=mode.dynamic,
    )
    fallbacks = torch_webgpu.stats()["cpu_fallbacks"]
    try:
        actual = _observe(factors.judged(op.name, compiled), sample)
    except Exception as error:
        return Status.REFUSED if "Fix:" in str(error) else Status.CRASHED, _summary(error)
    if torch_webgpu.stats()["cpu_fallbacks"] != fallbacks:
        return Status.CRASHED, "it ran on the CPU"
    # Samples sum a few hundred terms, in another order than eager. Eager also rounds each step of
    # a composite op to float16, where a fused kernel need not.
    tolerance = (10 if mode.dtype == torch.float16 else 800) * torch.finfo(_float(mode.dtype)).eps
    try:
        for place, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            is_exact = torch.is_tensor(wanted) and not wanted.dtype.to_real().is_floating_point
            allowed = 0 if is_exact else tolerance
            if not (op.name in _FREE_TIES and place == 1):
                torch.testing.assert_close(got, wanted, rtol=allowed, atol=allowed, equal_nan=True)
    except Exception as error:
        return Status.WRONG, _summary(error)
    return Status.PASS, ""


def _float(dtype):
    return dtype if dtype.is_floating_point else torch.float32


def _summary(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:260]}"
