"""Lightning and Fabric, each under both of its package names."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import torch

from .._torch.layout import DEVICE_TYPE
from .common import default_device_type, gpu, is_ours, the_device
from .patching import add_to_list, add_to_registry, around

_TRAINERS = ("lightning.pytorch", "pytorch_lightning")
_FABRICS = ("lightning.fabric", "lightning_fabric")


class _Accelerator:
    """All of an accelerator but its base class, which each package has one of."""

    package: str

    def setup_device(self, device: torch.device) -> None:
        if not is_ours(device):
            raise ValueError(
                f"The webgpu accelerator cannot use {device}. Fix: give the strategy "
                'torch.device("webgpu"), or choose another accelerator.'
            )

    def teardown(self) -> None:
        gpu().empty_cache()

    def get_device_stats(self, device: Any) -> dict[str, Any]:
        names = ("memory_allocated", "max_memory_allocated", "memory_reserved")
        return {name: getattr(gpu(), name)() for name in names}

    @staticmethod
    def parse_devices(devices: Any) -> int:
        """The number of processes. Each has one GPU, so a list of GPUs cannot choose among them."""
        if devices in (-1, "-1", [0], (0,), "0,"):
            return 1
        if isinstance(devices, int | str) and str(devices).isdigit() and int(devices) > 0:
            return int(devices)
        if isinstance(devices, list | tuple) and list(devices) == list(range(len(devices) or 1)):
            return len(devices)
        raise ValueError(
            f"The webgpu accelerator cannot use devices={devices!r}. Fix: give the number of "
            "processes, and choose the GPUs with TORCH_WEBGPU_ADAPTER."
        )

    @staticmethod
    def get_parallel_devices(devices: Any) -> list[torch.device]:
        return [the_device()] * _Accelerator.parse_devices(devices)

    @staticmethod
    def auto_device_count() -> int:
        return 1

    @staticmethod
    def is_available() -> bool:
        return bool(gpu().is_available())

    @staticmethod
    def name() -> str:
        return DEVICE_TYPE

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.package,)


@functools.cache
def _accelerator_class(package: str) -> type:
    base = importlib.import_module(f"{package}.accelerators.accelerator").Accelerator
    return type("WebGPUAccelerator", (_Accelerator, base), {"package": package})


def _unpickled(package: str) -> Any:
    """A spawned process gets the trainer before it has run any of the user's `main`."""
    from . import enable_device

    enable_device()
    return _accelerator_class(package)()


def _register(package: str, registry: Any) -> None:
    registry.register(DEVICE_TYPE, _accelerator_class(package), description="WebGPU")


def _place_strategy(original: Any, connector: Any) -> Any:
    """With one device of a kind that it does not know, Lightning trains on the CPU."""
    strategy = original(connector)
    is_single = type(strategy).__name__ == "SingleDeviceStrategy"
    if is_single and isinstance(connector.accelerator, _Accelerator):
        return type(strategy)(device=the_device())
    return strategy


def _ddp_device_ids(original: Any, strategy: Any) -> Any:
    """With any, the strategy would make a CUDA stream."""
    return None if is_ours(strategy.root_device) else original(strategy)


def _log_devices(package: str, original: Any, trainer: Any) -> None:
    if not isinstance(trainer.accelerator, _Accelerator):
        original(trainer)
        return
    log = importlib.import_module(f"{package}.utilities").rank_zero_info
    log(f"GPU available: True ({DEVICE_TYPE}), used: True")


def _collect_random_states(original: Any, include_cuda: bool = True) -> Any:
    states = original(include_cuda)
    return states | {f"torch.{DEVICE_TYPE}": gpu().get_rng_state()} if include_cuda else states


def _set_random_states(original: Any, rng_state_dict: dict[str, Any]) -> None:
    original(rng_state_dict)
    if (state := rng_state_dict.get(f"torch.{DEVICE_TYPE}")) is not None:
        gpu().set_rng_state(state)


def _patch(package: str, registry: str, module: str, connector: str, device_ids: str) -> None:
    add_to_registry(f"{package}.accelerators", registry, functools.partial(_register, package))
    module = f"{package}.{module}"
    around(module, f"{connector}._choose_auto_accelerator", expects="")(default_device_type)
    around(module, f"{connector}._choose_gpu_accelerator_backend", expects="cuda mps")(
        default_device_type
    )
    around(module, f"{connector}._choose_strategy", expects="SingleDeviceStrategy cpu")(
        _place_strategy
    )
    add_to_list(module, f"{connector}._check_and_init_precision", beside="cpu mps")
    around(f"{package}.strategies.ddp", f"DDPStrategy.{device_ids}", expects="root_device")(
        _ddp_device_ids
    )


for _package in _TRAINERS:
    _patch(
        _package,
        "AcceleratorRegistry",
        "trainer.connectors.accelerator_connector",
        "_AcceleratorConnector",
        "determine_ddp_device_ids",
    )
    around(f"{_package}.trainer.setup", "_log_device_info", expects="trainer gpu_used")(
        functools.partial(_log_devices, _package)
    )
for _package in _FABRICS:
    _patch(_package, "ACCELERATOR_REGISTRY", "connector", "_Connector", "_determine_ddp_device_ids")
    _seed = f"{_package}.utilities.seed"
    around(_seed, "_collect_rng_states", expects="include_cuda torch.cuda")(_collect_random_states)
    around(_seed, "_set_rng_states", expects="rng_state_dict torch.cuda")(_set_random_states)
