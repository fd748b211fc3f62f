"""Judges one op of PyTorch's OpInfo database, compiled or on the device, against the CPU."""

import functools
import random
import re
import warnings
from unittest import mock

import known_failures
import torch
from modes import MODES, with_out
from torch import Tensor
from torch.utils import _pytree as pytree

import torch_webgpu
from support import judging
from support.judging import DEVICE, duplicated, named, tensors_in
from support.sweeping import PASSED, Status, Verdict, summary, worst

#: Which of several equal elements these take is not defined, so their indices are not compared.
_FREE_TIES = {"topk", "kthvalue", "mode", "msort"}
#: The CPU's strides come from its algorithm: a slice of LAPACK's workspace, or a kernel without
#: the channels-last form that its other convolutions have.
_FREE_STRIDES = {"linalg.lstsq", "nn.functional.conv3d", "nn.functional.conv_transpose3d"}
#: Beside halves, a GPU keeps the statistics of these in float32.
_WIDE_STATISTICS = re.compile("native_layer_norm|.*batch_norm.*")
_HALVES = (torch.float16, torch.bfloat16)
#: In a half type eager rounds each tap's share of these, so its error goes with the largest value.
_SUMMED_IN_HALVES = {"grid_sampler_2d", "grid_sampler_3d", "nn.functional.grid_sample"}
#: Its gradient starts from a result that was rounded to halves, so the CPU's errs in the same way.
_SUMMED_IN_HALVES |= {"torch.ops.aten._scaled_dot_product_flash_attention_for_cpu"}
#: Past this many samples that eager refuses, the rest are taken to be alike.
_MOST_REFUSED = 40


@functools.cache
def database():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal import common_methods_invocations
    return common_methods_invocations


@functools.cache
def ops_in(mode_name):
    mode = MODES[mode_name]
    ops = (op for op in database().op_db if mode.dtype in op.supported_dtypes("cpu"))
    return {op.full_name: op for op in ops if mode.takes(op)}


def judge(name, mode_name, samples, seed):
    """The op's status and what explains it, on up to `samples` samples that `seed` picks."""
    op, mode = ops_in(mode_name)[name], MODES[mode_name]
    if mode.is_eager:
        torch_webgpu.enable_device()
    # Dynamo cannot trace the wrapper with which the database reseeds attention and dropout.
    unseeded = mock.patch.object(database(), "wrapper_set_seed", lambda f, *a, **k: f(*a, **k))
    with unseeded, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.manual_seed(seed)
        findings = _of_samples(op, mode, samples, seed) if mode.calls else _of_errors(op)
        return worst((status, why and f"sample {n}: {why}") for n, (status, why) in findings)


def surprises_in_slice(mode_name, count):
    names = random.Random(mode_name).sample(sorted(ops_in(mode_name)), count)
    verdicts = (Verdict(name, mode_name, *judge(name, mode_name, 1, 0)) for name in names)
    return list(filter(known_failures.is_surprise, verdicts))


def _of_samples(op, mode, count, seed):
    for number, call, expected, is_defined in _picked(op, mode, count, seed):
        compare = functools.partial(_compare, op, mode, call, is_defined=is_defined)
        finding = compare(expected)
        if finding[0] is Status.WRONG and mode.dtype in _HALVES and is_defined:
            # Some of eager's kernels sum in a half type. Their float32 answer is as right.
            wide = _observe(op, mode, _in_float32(call, mode.dtype))
            # A result such as attention's logsumexp is float32 beside halves.
            finding = compare(
                {k: x.to(expected[k].dtype) if torch.is_tensor(x) else x for k, x in wide.items()}
            )
        if finding[0] is Status.WRONG and call.plain:
            # Some of the CPU's kernels take no notice of strides, and so contradict themselves.
            plain = _observe(op, mode, call.plain)
            finding = compare(expected | {k: plain[k] for k in plain if k.startswith("result")})
        if finding == PASSED or mode.is_eager or compare(expected, backend="aot_eager") == PASSED:
            yield number, finding


def _picked(op, mode, count, seed):
    """Calls that the CPU answers. Compiled, it must do so without chance or undefined memory."""
    is_undefined = getattr(op, "has_nondeterministic_output", False)  # Not in PyTorch 2.11.
    is_undefined |= "empty" in op.name or op.name.startswith("resize_")
    if is_undefined and not mode.is_eager:
        return
    if "linear_cross_entropy.chunked" in op.full_name and mode.dtype in _HALVES and mode.is_eager:
        return  # PyTorch's Python sums in float32 on the CPU, and in the half type elsewhere.
    grad = mode.has_gradients(op)
    samples = list(enumerate(op.sample_inputs("cpu", mode.dtype, requires_grad=grad)))
    random.Random(f"{op.full_name} {seed}").shuffle(samples)
    for number, sample in samples[: count + _MOST_REFUSED]:
        is_used = False
        for call in mode.calls(op, (sample.input, *sample.args), sample.kwargs):
            state = torch.get_rng_state()
            try:
                expected = _observe(op, mode, call)
            except Exception:
                continue
            is_defined = not is_undefined and torch.equal(state, torch.get_rng_state())
            if is_defined or mode.is_eager:
                is_used = True
                yield number, call, expected, is_defined
        if (count := count - is_used) == 0:
            return


def _observe(op, mode, call, device="cpu"):
    """All that a call on copies of its arguments shows: results, inputs after it, and gradients."""
    args, kwargs = duplicated((call.args, call.kwargs), device)
    if device != "cpu" and not tensors_in((args, {**kwargs, "out": None})):
        kwargs = kwargs | {"device": device} if op.is_factory_function else kwargs
    inputs, seen = tensors_in((args, kwargs)), {}

    def function(*args, **kwargs):
        results = call.function(*args, **kwargs)
        if mode.is_eager:
            for name, y in named("result", results).items():
                if isinstance(y, Tensor):
                    seen[f"strides of {name}"] = op.name in _FREE_STRIDES or judging.steps(y)
                    seen[f"inputs under {name}"] = [_is_view(y, x) for x in inputs]
        return results

    results = mode.judged(op, function)(*args, **kwargs)
    if op.name in _FREE_TIES:
        # Rounding to a half type makes ties, and the gradient follows the index.
        results = results if isinstance(results, Tensor) else results[0]
        results = results.detach() if mode.dtype in _HALVES else results
    if mode.is_eager and _WIDE_STATISTICS.fullmatch(op.name) and isinstance(results, tuple):
        results = [each.to(results[0].dtype) for each in results]
    if mode.calls is with_out:
        inputs = tensors_in(args)
    values = named("result", results) | named("input", inputs)
    return values | named("gradient", judging.gradients(results, inputs)) | seen


def _is_view(y, x):
    return y is x or (y.layout == x.layout == torch.strided and torch._C._is_alias_of(y, x))


def _in_float32(call, half):
    def converted(old, new, tree):
        return pytree.tree_map_only(Tensor, lambda x: x.to(new) if x.dtype == old else x, tree)

    def function(*args, **kwargs):
        args, kwargs = converted(half, torch.float32, (args, kwargs))
        return converted(torch.float32, half, call.function(*args, **kwargs))

    return call._replace(function=function)


def _compare(op, mode, call, expected, is_defined, backend="webgpu"):
    if not mode.is_eager:
        function = call.function
        torch.compiler.reset()
        compiled = torch.compile(
            lambda *args, **kwargs: function(*args, **kwargs),
            backend=backend,
            fullgraph=True,
            dynamic=mode.dynamic,
        )
        call = call._replace(function=compiled)
    # Samples sum a few hundred terms, in another order than eager. Eager also rounds each step of
    # a composite op to a half type, where a fused kernel need not.
    roundings, unit = (10, mode.dtype) if mode.dtype in _HALVES else (800, torch.float32)
    shown = dict if is_defined else judging.without_values
    tolerance = roundings * torch.finfo(unit).eps
    is_normwise = mode.dtype in _HALVES and op.name in _SUMMED_IN_HALVES
    return judging.attempt(
        lambda: _observe(op, mode, call, DEVICE if mode.is_eager else "cpu"),
        lambda actual: judging.assert_alike(
            shown(actual), shown(judging.fetched(expected)), tolerance, is_normwise
        ),
    )


def _of_errors(op):
    """Each input that the CPU refuses must raise an error of the same class on the device."""
    for number, each in enumerate(op.error_inputs("cpu")):
        sample = each.sample_input
        given = ((sample.input, *sample.args), sample.kwargs)
        expected = _error_of(op, given, "cpu")
        if not isinstance(expected, each.error_type):
            continue
        actual = _error_of(op, given, DEVICE)
        if actual is None:
            yield number, (Status.WRONG, f"it was accepted, and not {summary(expected)}")
        elif "device cannot run" in str(actual) and not isinstance(expected, NotImplementedError):
            yield number, (Status.REFUSED, f"{summary(actual)[:130]}, not {summary(expected)}")
        elif not (isinstance(actual, each.error_type) or _is_bad_index(actual, expected)):
            yield number, (Status.CRASHED, f"{summary(actual)[:130]}, not {summary(expected)}")
        else:
            yield number, PASSED


def _is_bad_index(actual, expected):
    """The GPU has one error for all of these, where the CPU's class depends on the op."""
    return isinstance(actual, IndexError) and "out of bounds" in str(expected)


def _error_of(op, given, device):
    try:
        args, kwargs = duplicated(given, device)
        judging.fetched(op.op(*args, **kwargs))
        if device == DEVICE:
            torch.webgpu.synchronize()
    except Exception as error:
        return error
    return None
