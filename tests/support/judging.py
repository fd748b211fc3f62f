"""What the sweeps share: moving a call to the device, observing it, and judging what it showed."""

import copy

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

import torch_webgpu
from support.sweeping import PASSED, Status, summary

DEVICE = "webgpu"


def duplicated(tree, device="cpu"):
    """The same views of copies of their storages, so that gaps and aliasing are kept."""
    storages, copies = {}, {}

    def duplicate(x):
        if x.layout != torch.strided or x.is_quantized:
            return x.detach().to(device, copy=True)
        storage = x.untyped_storage()
        if storage._cdata not in storages:
            own = copy.deepcopy(storage) if device == "cpu" else storage.to(device=device)
            storages[storage._cdata] = own
        own = torch.empty(0, dtype=x.dtype, device=device)
        own.set_(storages[storage._cdata], x.storage_offset(), x.shape, x.stride())
        own = own.conj() if x.is_conj() else own
        return own._neg_view() if x.is_neg() else own

    def visit(leaf):
        if isinstance(leaf, Tensor):
            if id(leaf) not in copies:
                copies[id(leaf)] = duplicate(leaf).requires_grad_(leaf.requires_grad)
            return copies[id(leaf)]
        return device if isinstance(leaf, str | torch.device) and str(leaf) == "cpu" else leaf

    return pytree.tree_map(visit, tree, is_leaf=lambda each: isinstance(each, torch.Size))


def tensors_in(tree):
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def gradients(results, inputs):
    """Of a fixed, uneven sum of the results."""
    heads = [y for y in tensors_in(results) if y.requires_grad]
    leaves = [x for x in inputs if x.requires_grad]
    if not (heads and leaves):
        return ()
    return torch.autograd.grad(heads, leaves, list(map(_seed, heads)), materialize_grads=True)


def _seed(y):
    angles = torch.arange(1, y.numel() + 1).reshape(y.shape)
    seed = ((1j * angles).exp() if y.is_complex() else angles.sin()).to(y.dtype)
    return (seed.sparse_mask(y.detach().cpu().coalesce()) if y.is_sparse else seed).to(y.device)


def steps(x):
    """A stride says nothing along a dimension of one element, or in an empty tensor."""
    if x.layout != torch.strided or not x.numel():
        return str(x.layout)
    return [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]


def fetched(tree):
    return pytree.tree_map_only(Tensor, lambda x: x.detach().cpu(), tree)


def attempt(observe, compare):
    """The status and its detail. `compare` takes what `observe` returns, and asserts."""
    fallbacks = torch_webgpu.stats()["cpu_fallbacks"]
    try:
        actual = fetched(observe())
    except Exception as error:
        return Status.REFUSED if "Fix:" in str(error) else Status.CRASHED, summary(error)
    if torch_webgpu.stats()["cpu_fallbacks"] != fallbacks:
        return Status.CRASHED, "it ran on the CPU"
    try:
        compare(actual)
    except Exception as error:
        return Status.WRONG, summary(error)
    return PASSED


def against_cpu(job, tolerance):
    """Judges `job`, which maps a device to named values. None if the CPU cannot run it."""
    state = torch.get_rng_state()
    try:
        expected = fetched(job("cpu"))
    except Exception:
        return None
    shown = dict if torch.equal(state, torch.get_rng_state()) else without_values
    return attempt(
        lambda: job(DEVICE),
        lambda actual: assert_alike(shown(actual), shown(expected), tolerance, is_normwise=True),
    )


def without_values(seen):
    """What can be compared of results that are random or uninitialised."""
    return {k: (x.dtype, x.shape) if isinstance(x, Tensor) else x for k, x in seen.items()}


def assert_alike(actual, expected, tolerance, is_normwise=False):
    """Both map a name to a value. Only floats have the tolerance.

    `is_normwise` scales it by a tensor's largest element, for results of long chains of sums.
    """
    assert actual.keys() == expected.keys(), f"got {list(actual)}, not {list(expected)}"
    for name, wanted in expected.items():
        got = actual[name]
        if not isinstance(wanted, Tensor | float | complex):
            assert got == wanted, f"{name}: got {got}, not {wanted}"
            continue
        is_exact = isinstance(wanted, Tensor) and not wanted.dtype.to_real().is_floating_point
        relative = absolute = 0 if is_exact else tolerance
        if isinstance(wanted, Tensor) and wanted.layout != torch.strided:
            got, wanted = (x.coalesce() if x.is_sparse else x for x in (got, wanted))
        elif is_normwise and absolute and torch.as_tensor(wanted).numel():
            absolute *= max(torch.as_tensor(wanted).abs().nan_to_num(0, 0).max().item(), 1)
        torch.testing.assert_close(
            got,
            wanted,
            rtol=relative,
            atol=absolute,
            equal_nan=True,
            msg=lambda text, name=name: f"{name}: {text}",
        )


def named(prefix, tree):
    return {f"{prefix} {n}": leaf for n, leaf in enumerate(pytree.tree_leaves(tree))}
