"""What the patches of several libraries ask of the device."""

from pathlib import Path
from typing import Any

import torch

from .._torch.layout import DEVICE_TYPE


def gpu() -> Any:
    """`torch.webgpu`."""
    return torch.get_device_module(DEVICE_TYPE)


def the_device() -> torch.device:
    return torch.device(DEVICE_TYPE, 0)


def is_ours(place: Any) -> bool:
    """Whether it names the device. PyTorch takes a bare index to mean the accelerator."""
    if isinstance(place, int):
        return place >= 0
    return str(place).partition(":")[0] == DEVICE_TYPE


def default_device_type(original: Any) -> Any:
    """For a function that names the kind of device to use."""
    return DEVICE_TYPE if gpu().is_available() else original()


def default_device_map(original: Any, quantizer: Any, device_map: Any) -> Any:
    """For a quantizer's `update_device_map`."""
    if device_map is None and gpu().is_available():
        device_map = {"": the_device()}
    return original(quantizer, device_map)


def save_random_state(folder: Any, process: int) -> None:
    """In a file of its own, so that a checkpoint still opens where the device is unknown."""
    torch.save(gpu().get_rng_state(), _random_state_file(folder, process))


def load_random_state(folder: Any, process: int) -> None:
    if (file := _random_state_file(folder, process)).is_file():
        gpu().set_rng_state(torch.load(file, weights_only=True))


def _random_state_file(folder: Any, process: int) -> Path:
    return Path(folder, f"{DEVICE_TYPE}_rng_state_{process}.pth")
