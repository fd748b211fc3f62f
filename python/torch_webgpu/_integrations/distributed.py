"""`torch.distributed`: a collective copies device tensors to the host, where gloo carries them."""

from __future__ import annotations

import contextlib
import functools
import warnings
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.library import Library

from .._torch import dispatch as private
from .._torch.arguments import map_leaves
from .._torch.collectives import (
    collectives,
    deferred_work,
    finished_work,
    usage_map_on_host,
    wait_for,
)
from .._torch.layout import DEVICE_TYPE, is_on_device
from .._torch.private import OpOverload
from .common import is_ours
from .patching import around, bound

_DDP = "torch.nn.parallel.distributed"
#: A registration lasts as long as its library.
_libraries: list[Library] = []


def register_backend() -> None:
    """Makes `"gloo"` the device's default backend, and `"webgpu"` another name for it."""
    dist.Backend.register_backend(DEVICE_TYPE, _new_gloo, devices=["cpu", DEVICE_TYPE])
    dist.Backend.backend_capability[dist.Backend.GLOO].append(DEVICE_TYPE)
    # Libraries know by this name what the backend can do.
    dist.Backend.default_device_backend_map[DEVICE_TYPE] = dist.Backend.GLOO
    _libraries.append(library := Library("c10d", "IMPL"))
    with warnings.catch_warnings():
        # PyTorch's own kernels would hand gloo the device's addresses.
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for op in collectives():
            kernel = functools.partial(private.hide_from_dynamo(_through_host), op)
            library.impl(op, kernel, private.BACKEND_KEY, allow_override=True)


def _new_gloo(store: Any, rank: int, size: int, timeout: Any) -> Any:
    return dist.ProcessGroupGloo(store, rank, size, timeout)


def _through_host(op: OpOverload, *args: Any, **options: Any) -> Any:
    """Each of these ops takes first what it writes to, and returns its `Work` last."""
    name = private.names_of(op)[1]
    staged = map_leaves(args, _on_host)
    results = _run_on_host(op, staged, options)
    boxed = results[-1] if isinstance(results, tuple) else results
    if name in ("send", "barrier"):
        return boxed
    targets = _tensors(args[0])
    finish = functools.partial(_copy_back, targets, _tensors(staged[0]))
    if name.startswith("recv"):
        # Two processes may each post a receive before they send.
        return deferred_work(boxed, finish)
    wait_for(boxed)
    finish()
    done = finished_work(targets)
    return (args[0], done) if isinstance(results, tuple) else done


def _run_on_host(op: OpOverload, args: Any, options: Any) -> Any:
    try:
        return op(*args, **options)
    except RuntimeError as error:
        if "No backend type associated with device type cpu" not in str(error):
            raise
        raise RuntimeError(
            "This process group cannot carry webgpu tensors, which travel through the host. "
            'Fix: create it with backend="webgpu" or "gloo".'
        ) from None


def _on_host(value: Any) -> Any:
    is_staged = isinstance(value, Tensor) and is_on_device(value)
    return value.detach().to("cpu", memory_format=torch.contiguous_format) if is_staged else value


def _tensors(nested: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_leaves(nested, found.append)
    return found


def _copy_back(targets: list[Tensor], sources: list[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.data.copy_(source)


@around(
    "torch.distributed.distributed_c10d", "BackendConfig.__init__", expects="device_backend_map"
)
def _add_host(original: Any, config: Any, backend: Any) -> None:
    """A group that names no backend gets one for the accelerator alone."""
    original(config, backend)
    if DEVICE_TYPE in config.device_backend_map:
        config.device_backend_map.setdefault("cpu", config.device_backend_map[DEVICE_TYPE])


@around(
    _DDP,
    "DistributedDataParallel.__init__",
    expects="module device_ids output_device",
)
def _one_gpu_a_process(original: Any, *args: Any, **options: Any) -> None:
    """Scripts name the GPU by the local rank, and to PyTorch ours is always the first."""
    call = bound(original, args, options)
    weights = call.arguments["module"].parameters()
    if len(call.arguments["device_ids"] or ()) == 1 and any(is_ours(x.device) for x in weights):
        call.arguments.update(device_ids=[0], output_device=0)
    original(*call.args, **call.kwargs)


def _map_usage_on_host(original: Any, parallel: Any, *args: Any, **options: Any) -> Any:
    with usage_map_on_host() if is_ours(parallel.device_type) else contextlib.nullcontext():
        return original(parallel, *args, **options)


for _method in ("_ddp_init_helper", "_set_static_graph"):
    around(_DDP, f"DistributedDataParallel.{_method}", expects="reducer")(_map_usage_on_host)
